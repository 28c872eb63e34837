/* An MTL, which is what Open MPI calls a transport that matches messages itself. Open MPI's PML
 * "cm" owns the MPI requests, and passes each send and receive on to the functions below. */
#ifndef FCX_OMPI_MTL_H
#define FCX_OMPI_MTL_H

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <ompi/mca/mtl/mtl.h>
#include <ompi/message/message.h>
#include <ompi/proc/proc.h>
#include <opal/datatype/opal_convertor.h>

#include <fabctx.h>

#include <errno.h>
#include <string.h>

#if OMPI_MAJOR_VERSION < 5
#define FCX_MTL_ALL_HOSTS OPAL_PMIX_GLOBAL
#else
#define FCX_MTL_ALL_HOSTS PMIX_GLOBAL
#endif

/* Keeps a function's arguments as they are, so that a fast path reaches it by a jump. */
#ifdef __clang__
#define FCX_MTL_SLOW_PATH __attribute__((noinline))
#else
#define FCX_MTL_SLOW_PATH __attribute__((noipa))
#endif

/* NULL before the component is selected, and from the start of its close. */
extern __attribute__((visibility("hidden"))) struct fabctx_ep *fcx_mtl_ep;
/* The parameter mtl_fabctx_cuda. */
extern __attribute__((visibility("hidden"))) bool fcx_mtl_cuda;
extern mca_mtl_base_component_t mca_mtl_fabctx_component;

/* The PML allocates this at the end of each of its requests, and fills in only `mtl`. */
struct fcx_mtl_request {
    mca_mtl_request_t mtl;
    struct fabctx_req req;
    struct fcx_mtl_request *next; /* in the queue of deferred completions */
                                  /* The fast paths leave the rest unset. */
    bool to_self;                 /* of a send */
    char *packed; /* a contiguous copy of a buffer that is not contiguous, or NULL */
    opal_convertor_t *convertor;
    const struct fcx_mtl_ranks *ranks; /* of a receive from any source, and otherwise NULL */
};

static inline struct fcx_mtl_request *fcx_mtl_request_of(mca_mtl_request_t *mtl)
{
    return fabctx_container_of(mtl, struct fcx_mtl_request, mtl);
}

/* Initialises a request from an idle one. Unlike fabctx_req_init this makes no call, so the fast
 * paths need not save their arguments. */
static inline void fcx_mtl_init_like(struct fabctx_req *req, const struct fabctx_req *idle)
{
    size_t start = offsetof(struct fabctx_req, ops);
    memcpy((char *)req + start, (const char *)idle + start, sizeof(*req) - start);
}

/* ---- Tags: the communicator's id in the high half, and MPI's tag in the low ---- */

static inline uint64_t fcx_mtl_tag(const ompi_communicator_t *comm, int tag)
{
#if OMPI_MAJOR_VERSION < 5
    uint64_t id = comm->c_contextid;
#else
    uint64_t id = comm->c_index;
#endif
    return id << 32 | (uint32_t)tag;
}

/* ---- procs.c ---- */

int fcx_mtl_add_procs(mca_mtl_base_module_t *, size_t count, ompi_proc_t **procs);
int fcx_mtl_del_procs(mca_mtl_base_module_t *, size_t count, ompi_proc_t **procs);
int fcx_mtl_add_comm(mca_mtl_base_module_t *, ompi_communicator_t *comm);
void fcx_mtl_peer_failed(void *arg, fabctx_peer peer, int status);
/* Gives an error class, and prints the cause, if the peer has failed. */
int fcx_mtl_check_alive(fabctx_peer peer);

/* Every process of a communicator is a peer. Any other holds NULL, and gives FABCTX_PEER_ANY. */
static inline fabctx_peer fcx_mtl_peer_of(const ompi_proc_t *proc)
{
    return (uintptr_t)proc->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_MTL] - 1;
}

static inline fabctx_peer fcx_mtl_peer_at(ompi_communicator_t *comm, int rank)
{
    return fcx_mtl_peer_of(ompi_comm_peer_lookup(comm, rank));
}

/* For the fast paths. Open MPI looks a rank's process up at first use, and until then this is NULL.
 */
static inline const ompi_proc_t *fcx_mtl_known_proc(const ompi_communicator_t *comm, int rank)
{
    return ompi_group_peer_lookup_existing(comm->c_remote_group, rank);
}

/* ---- ranks.c ---- */

/* The table from peers to the ranks of `comm`, which is made at first use. NULL without memory. */
const struct fcx_mtl_ranks *fcx_mtl_ranks_of(ompi_communicator_t *comm);
/* MPI_UNDEFINED if the peer is not in the communicator. */
int fcx_mtl_rank_of(const struct fcx_mtl_ranks *ranks, fabctx_peer peer);
int fcx_mtl_del_comm(mca_mtl_base_module_t *, ompi_communicator_t *comm);

/* ---- send.c ---- */

void fcx_mtl_init_sends(void);
bool fcx_mtl_sends_to_self(const struct fcx_mtl_request *request);

int fcx_mtl_send(mca_mtl_base_module_t *, ompi_communicator_t *comm, int dest, int tag,
                 opal_convertor_t *convertor, mca_pml_base_send_mode_t mode);
int fcx_mtl_isend(mca_mtl_base_module_t *, ompi_communicator_t *comm, int dest, int tag,
                  opal_convertor_t *convertor, mca_pml_base_send_mode_t mode, bool blocking,
                  mca_mtl_request_t *mtl);

/* ---- bsend.c ---- */

int fcx_mtl_bsend(opal_convertor_t *convertor, mca_mtl_request_t *mtl);

/* ---- receive.c ---- */

void fcx_mtl_init_receives(void);

int fcx_mtl_irecv(mca_mtl_base_module_t *, ompi_communicator_t *comm, int source, int tag,
                  opal_convertor_t *convertor, mca_mtl_request_t *mtl);
int fcx_mtl_iprobe(mca_mtl_base_module_t *, ompi_communicator_t *comm, int source, int tag,
                   int *found, ompi_status_public_t *status);
int fcx_mtl_improbe(mca_mtl_base_module_t *, ompi_communicator_t *comm, int source, int tag,
                    int *found, ompi_message_t **message, ompi_status_public_t *status);
int fcx_mtl_imrecv(mca_mtl_base_module_t *, opal_convertor_t *convertor, ompi_message_t **message,
                   mca_mtl_request_t *mtl);

/* ---- progress.c ---- */

int fcx_mtl_progress(void);
void fcx_mtl_defer(struct fcx_mtl_request *request);
int fcx_mtl_cancel(mca_mtl_base_module_t *, mca_mtl_request_t *mtl, int flag);

void fcx_mtl_print(const char *cause) __attribute__((cold));
/* MPI's error class for a status of fabctx. It prints the cause, which a class cannot carry. */
int fcx_mtl_error(int status) __attribute__((cold));
/* fcx_mtl_complete for a status other than 0, and at the close. */
void fcx_mtl_complete_slowly(struct fcx_mtl_request *request, int status) __attribute__((cold));
/* Prints `what` and fabctx_last_error, and ends the job. */
_Noreturn void fcx_mtl_abort(const char *what);

/* Hands a request back to Open MPI, from its callback.
 *
 * One-sided windows and some collectives hang a callback of their own on a request, which may wait
 * for other requests. Those cannot complete inside a callback of fabctx, so it runs after that. */
static inline void fcx_mtl_hand_back(struct fcx_mtl_request *request)
{
    if (OPAL_UNLIKELY(request->mtl.ompi_req->req_complete_cb))
        fcx_mtl_defer(request);
    else
        request->mtl.completion_callback(&request->mtl);
}

static inline void fcx_mtl_complete(struct fcx_mtl_request *request, int status)
{
    if (OPAL_UNLIKELY(status || !fcx_mtl_ep))
        fcx_mtl_complete_slowly(request, status);
    else
        fcx_mtl_hand_back(request);
}

/* ---- Buffers ---- */

/* Gives MPI_ERR_BUFFER, and prints the cause, for GPU memory that Open MPI cannot pack. */
int fcx_mtl_check_packable(const opal_convertor_t *convertor);

/* The flag of a convertor for which Open MPI has found GPU memory, and can copy that. */
#if OMPI_MAJOR_VERSION < 5
#define FCX_MTL_ON_GPU (OPAL_CUDA_SUPPORT ? CONVERTOR_CUDA | CONVERTOR_CUDA_UNIFIED : 0)
#else
#define FCX_MTL_ON_GPU CONVERTOR_ACCELERATOR
#endif

/* Whether the data of a prepared convertor is anything but one range that fabctx can take. */
static inline bool fcx_mtl_needs_packing(const opal_convertor_t *convertor)
{
    if (OPAL_LIKELY(!(convertor->flags & FCX_MTL_ON_GPU)))
        return opal_convertor_need_buffers(convertor);
    return !fcx_mtl_cuda ||
           !(convertor->flags & OPAL_DATATYPE_FLAG_NO_GAPS ||
             (convertor->count == 1 && convertor->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS));
}

/* The start of that range. */
static inline char *fcx_mtl_data(const opal_convertor_t *convertor)
{
    return (char *)convertor->pBaseBuf + convertor->pDesc->true_lb;
}

#endif
