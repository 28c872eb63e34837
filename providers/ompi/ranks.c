/* The rank of a sender. It does not travel with a message, so a communicator on which a receive or
 * probe names no source gets a table from peers to ranks. */
#include "mtl.h"

#include <stdlib.h>

struct member {
    uint32_t peer;
    int rank;
};

struct fcx_mtl_ranks {
    size_t count; /* 0 if each rank is the peer of that number, as in MPI_COMM_WORLD */
    struct member by_peer[];
};

static int compare_peers(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    return (a->peer > b->peer) - (a->peer < b->peer);
}

static struct fcx_mtl_ranks *make_table(ompi_communicator_t *comm)
{
    int size = comm->c_remote_group->grp_proc_count, same = 0;
    while (same < size && fcx_mtl_peer_at(comm, same) == (fabctx_peer)same)
        same++;
    size_t count = same == size ? 0 : (size_t)size;
    struct fcx_mtl_ranks *ranks = malloc(sizeof(*ranks) + count * sizeof(*ranks->by_peer));
    if (!ranks)
        return NULL;
    ranks->count = count;
    for (int rank = 0; rank < (int)count; rank++)
        ranks->by_peer[rank] = (struct member){(uint32_t)fcx_mtl_peer_at(comm, rank), rank};
    qsort(ranks->by_peer, count, sizeof(*ranks->by_peer), compare_peers);
    return ranks;
}

/* The table hangs on `c_pml_comm`, which the PML "cm" clears and does not use. */
const struct fcx_mtl_ranks *fcx_mtl_ranks_of(ompi_communicator_t *comm)
{
    struct mca_pml_comm_t *kept = __atomic_load_n(&comm->c_pml_comm, __ATOMIC_ACQUIRE);
    if (OPAL_LIKELY(kept))
        return (struct fcx_mtl_ranks *)kept;
    struct fcx_mtl_ranks *made = make_table(comm);
    if (__atomic_compare_exchange_n(&comm->c_pml_comm, &kept, (struct mca_pml_comm_t *)made, false,
                                    __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return made;
    free(made);
    return (struct fcx_mtl_ranks *)kept;
}

int fcx_mtl_rank_of(const struct fcx_mtl_ranks *ranks, fabctx_peer peer)
{
    if (!ranks->count)
        return peer == FABCTX_PEER_ANY ? MPI_UNDEFINED : (int)peer;
    struct member key = {.peer = (uint32_t)peer};
    const struct member *found =
        bsearch(&key, ranks->by_peer, ranks->count, sizeof(key), compare_peers);
    return found ? found->rank : MPI_UNDEFINED;
}

int fcx_mtl_del_comm(mca_mtl_base_module_t *module, ompi_communicator_t *comm)
{
    (void)module;
    free(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}
