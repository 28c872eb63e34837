/* Open MPI's processes as peers. A process holds its peer's number, and the peer's data is the
 * process. */
#include "mtl.h"

#include <opal/mca/pmix/base/base.h>

#include <stdio.h>
#include <stdlib.h>

/* A process that has ended, and is still a peer. */
struct ended {
    struct ended *next;
    ompi_proc_t *proc;
    char cause[]; /* as fabctx_last_error gave it */
};

static struct ended *ended;
static opal_mutex_t ended_lock = OPAL_MUTEX_STATIC_INIT;

static void set_peer(ompi_proc_t *proc, fabctx_peer peer)
{
    proc->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_MTL] = (void *)(uintptr_t)(peer + 1);
}

/* That is how every spawned process ends, so it is an error only for an operation that needs it. */
void fcx_mtl_peer_failed(void *arg, fabctx_peer peer, int status)
{
    (void)arg;
    (void)status;
    ompi_proc_t *proc = fcx_mtl_ep ? fabctx_peer_data(fcx_mtl_ep, peer) : NULL;
    const char *cause = fabctx_last_error();
    struct ended *entry = proc ? malloc(sizeof(*entry) + strlen(cause) + 1) : NULL;
    if (!entry)
        return;
    entry->proc = proc;
    memcpy(entry->cause, cause, strlen(cause) + 1);
    OPAL_THREAD_LOCK(&ended_lock);
    entry->next = ended;
    ended = entry;
    OPAL_THREAD_UNLOCK(&ended_lock);
}

int fcx_mtl_check_alive(fabctx_peer peer)
{
    OPAL_THREAD_LOCK(&ended_lock);
    const struct ended *entry = ended;
    while (entry && fcx_mtl_peer_of(entry->proc) != peer)
        entry = entry->next;
    if (entry)
        fcx_mtl_print(entry->cause);
    OPAL_THREAD_UNLOCK(&ended_lock);
    return entry ? MPI_ERR_OTHER : MPI_SUCCESS;
}

/* Open MPI keeps every process until MPI_Finalize, and a provider may have room for only a few
 * hundred peers. While a group has the process, its last messages may still be received. */
static void remove_ended(bool all)
{
    OPAL_THREAD_LOCK(&ended_lock);
    for (struct ended **link = &ended, *entry; (entry = *link);) {
        bool in_a_group = ((opal_object_t *)entry->proc)->obj_reference_count > 1;
        if (in_a_group && !all) {
            link = &entry->next;
            continue;
        }
        fabctx_peer_remove(fcx_mtl_ep, fcx_mtl_peer_of(entry->proc));
        set_peer(entry->proc, FABCTX_PEER_ANY);
        *link = entry->next;
        free(entry);
    }
    OPAL_THREAD_UNLOCK(&ended_lock);
}

/* A failure ends the job, since the other processes would wait for this one. */
static void add(ompi_proc_t *proc)
{
    if (fcx_mtl_peer_of(proc) != FABCTX_PEER_ANY)
        return;
    uint8_t *address;
    size_t len;
    int status;
    OPAL_MODEX_RECV(status, &mca_mtl_fabctx_component.mtl_version, &proc->super.proc_name, &address,
                    &len);
    if (status)
        ompi_rte_abort(1,
                       "fabctx: process %s has published no address (%s); select the component in "
                       "every process",
                       OPAL_NAME_PRINT(proc->super.proc_name), opal_strerror(status));
    fabctx_peer peer;
    status = fabctx_peer_add(fcx_mtl_ep, address, len, &peer);
    free(address);
    /* With -EEXIST, another thread is making a communicator with the same process. */
    if ((status && status != -EEXIST) || fabctx_peer_set_data(fcx_mtl_ep, peer, proc)) {
        char what[128];
        snprintf(what, sizeof(what), "cannot add process %s",
                 OPAL_NAME_PRINT(proc->super.proc_name));
        fcx_mtl_abort(what);
    }
    set_peer(proc, peer);
}

int fcx_mtl_add_procs(mca_mtl_base_module_t *module, size_t count, ompi_proc_t **procs)
{
    (void)module;
    remove_ended(false);
    for (size_t i = 0; i < count; i++)
        add(procs[i]);
    return OMPI_SUCCESS;
}

/* Open MPI 5 does not report all the processes of another job that it comes to know. */
int fcx_mtl_add_comm(mca_mtl_base_module_t *module, ompi_communicator_t *comm)
{
    (void)module;
    for (int rank = 0; rank < comm->c_remote_group->grp_proc_count; rank++)
        add(ompi_comm_peer_lookup(comm, rank));
    return OMPI_SUCCESS;
}

/* This comes only just before the close, which says goodbye to all peers together. */
int fcx_mtl_del_procs(mca_mtl_base_module_t *module, size_t count, ompi_proc_t **procs)
{
    (void)module;
    (void)count;
    (void)procs;
    remove_ended(true);
    return OMPI_SUCCESS;
}
