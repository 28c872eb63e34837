/* Sends, in all of MPI's modes but the buffered one. */
#include "mtl.h"

#include <opal/runtime/opal_progress.h>

#include <stdatomic.h>
#include <stdlib.h>

/* ---- Posting ---- */

/* Whether the message is one range that fabctx can take, whose start it then stores. */
static inline bool find_data(const opal_convertor_t *convertor, const char **data)
{
    /* For contiguous data, Open MPI 4.1's early releases fill in a few fields and do not prepare
     * the convertor. They have then added the lower bound themselves. */
    if (!(convertor->flags & CONVERTOR_SEND)) {
        *data = (const char *)convertor->pBaseBuf;
        return true;
    }
    *data = fcx_mtl_data(convertor);
    return !convertor->local_size || !fcx_mtl_needs_packing(convertor);
}

/* Returns the bytes to send, or NULL without memory. */
static char *pack(opal_convertor_t *convertor)
{
    size_t len = convertor->local_size;
    struct iovec piece = {malloc(len), len};
    uint32_t count = 1;
    if (piece.iov_base)
        opal_convertor_pack(convertor, &piece, &count, &len);
    return piece.iov_base;
}

/* Returns one of MPI's error classes. The caller frees `*packed`, at completion if all is well. */
static int post(ompi_communicator_t *comm, int dest, int tag, opal_convertor_t *convertor,
                mca_pml_base_send_mode_t mode, char **packed, struct fabctx_req *req)
{
    const char *data;
    *packed = NULL;
    if (!find_data(convertor, &data)) {
        int error = fcx_mtl_check_packable(convertor);
        if (error)
            return error;
        data = *packed = pack(convertor);
        if (!data)
            return MPI_ERR_NO_MEM;
    }
    int status = (mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? fabctx_send_sync : fabctx_send)(
        fcx_mtl_ep, fcx_mtl_peer_at(comm, dest), fcx_mtl_tag(comm, tag), data,
        convertor->local_size, NULL, req);
    return status ? fcx_mtl_error(status) : MPI_SUCCESS;
}

/* The receiver of a send that the fast paths take, or NULL. */
static inline const ompi_proc_t *plain_receiver(const ompi_communicator_t *comm, int dest,
                                                const opal_convertor_t *convertor,
                                                mca_pml_base_send_mode_t mode, const char **data)
{
    return OPAL_LIKELY(mode == MCA_PML_BASE_SEND_STANDARD && find_data(convertor, data))
               ? fcx_mtl_known_proc(comm, dest)
               : NULL;
}

/* ---- Sends with a request ---- */

static struct fabctx_req plain_isend;
static size_t max_inject;

static void complete_plain_isend(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_mtl_request *request = fabctx_container_of(req, struct fcx_mtl_request, req);
    request->mtl.ompi_req->req_status.MPI_ERROR = MPI_SUCCESS;
    fcx_mtl_complete(request, event->status);
}

static void complete_isend(struct fabctx_req *req, const struct fabctx_event *event)
{
    free(fabctx_container_of(req, struct fcx_mtl_request, req)->packed);
    complete_plain_isend(req, event);
}

static const struct fabctx_req_ops isend_ops = {.name = "MPI_Isend", .complete = complete_isend};

bool fcx_mtl_sends_to_self(const struct fcx_mtl_request *request)
{
    return request->req.ops == &isend_ops && request->to_self;
}

/* Programs expect a short send to their own rank to be complete at once, as it is on Open MPI's own
 * transports. An inject may need later progress, which this rank makes when it receives. */
static bool inject(ompi_communicator_t *comm, int dest, int tag, const opal_convertor_t *convertor)
{
    const char *data;
    return convertor->local_size <= max_inject && find_data(convertor, &data) &&
           !fabctx_inject(fcx_mtl_ep, fcx_mtl_peer_at(comm, dest), fcx_mtl_tag(comm, tag), data,
                          convertor->local_size);
}

static FCX_MTL_SLOW_PATH int isend_any(mca_mtl_base_module_t *module, ompi_communicator_t *comm,
                                       int dest, int tag, opal_convertor_t *convertor,
                                       mca_pml_base_send_mode_t mode, bool blocking,
                                       mca_mtl_request_t *mtl)
{
    (void)module;
    (void)blocking;
    struct fcx_mtl_request *request = fcx_mtl_request_of(mtl);
    if (mode == MCA_PML_BASE_SEND_BUFFERED)
        return fcx_mtl_bsend(convertor, mtl);
    bool to_self = ompi_comm_peer_lookup(comm, dest) == ompi_proc_local();
    if (to_self && mode == MCA_PML_BASE_SEND_STANDARD && inject(comm, dest, tag, convertor)) {
        mtl->ompi_req->req_status.MPI_ERROR = MPI_SUCCESS;
        mtl->completion_callback(mtl);
        return MPI_SUCCESS;
    }
    fabctx_req_init(&request->req, &isend_ops);
    request->to_self = to_self;
    int error = post(comm, dest, tag, convertor, mode, &request->packed, &request->req);
    if (error)
        free(request->packed);
    return error;
}

int fcx_mtl_isend(mca_mtl_base_module_t *module, ompi_communicator_t *comm, int dest, int tag,
                  opal_convertor_t *convertor, mca_pml_base_send_mode_t mode, bool blocking,
                  mca_mtl_request_t *mtl)
{
    const char *data;
    const ompi_proc_t *proc = plain_receiver(comm, dest, convertor, mode, &data);
    if (OPAL_UNLIKELY(!proc || proc == ompi_proc_local()))
        return isend_any(module, comm, dest, tag, convertor, mode, blocking, mtl);
    struct fabctx_req *req = &fcx_mtl_request_of(mtl)->req;
    fcx_mtl_init_like(req, &plain_isend);

    int status = fabctx_send(fcx_mtl_ep, fcx_mtl_peer_of(proc), fcx_mtl_tag(comm, tag), data,
                             convertor->local_size, NULL, req);
    return OPAL_LIKELY(!status) ? MPI_SUCCESS : fcx_mtl_error(status);
}

/* ---- Blocking sends. An inject would not do for these: it may need later progress, and the rank
 * may now compute for hours. ---- */

#define PENDING (-1)

struct blocking_send {
    struct fabctx_req req;
    atomic_int result; /* PENDING, or one of MPI's error classes */
};

static struct fabctx_req idle_send;

static void complete_send(struct fabctx_req *req, const struct fabctx_event *event)
{
    atomic_store_explicit(&fabctx_container_of(req, struct blocking_send, req)->result,
                          event->status ? fcx_mtl_error(event->status) : MPI_SUCCESS,
                          memory_order_release);
}

static inline void init_send(struct blocking_send *send)
{
    fcx_mtl_init_like(&send->req, &idle_send);
    atomic_init(&send->result, PENDING);
}

static int await(const struct blocking_send *send)
{
    int result;
    /* Most sends have left already, and the rest of Open MPI would only yield the processor. */
    fcx_mtl_progress();
    while ((result = atomic_load_explicit(&send->result, memory_order_acquire)) == PENDING)
        opal_progress();
    return result;
}

static FCX_MTL_SLOW_PATH int send_any(mca_mtl_base_module_t *module, ompi_communicator_t *comm,
                                      int dest, int tag, opal_convertor_t *convertor,
                                      mca_pml_base_send_mode_t mode)
{
    (void)module;
    struct blocking_send send;
    char *packed;
    init_send(&send);
    int error = post(comm, dest, tag, convertor, mode, &packed, &send.req);
    if (!error)
        error = await(&send);
    free(packed);
    return error;
}

int fcx_mtl_send(mca_mtl_base_module_t *module, ompi_communicator_t *comm, int dest, int tag,
                 opal_convertor_t *convertor, mca_pml_base_send_mode_t mode)
{
    const char *data;
    const ompi_proc_t *proc = plain_receiver(comm, dest, convertor, mode, &data);
    if (OPAL_UNLIKELY(!proc))
        return send_any(module, comm, dest, tag, convertor, mode);
    struct blocking_send send;
    init_send(&send);
    int status = fabctx_send(fcx_mtl_ep, fcx_mtl_peer_of(proc), fcx_mtl_tag(comm, tag), data,
                             convertor->local_size, NULL, &send.req);
    return OPAL_LIKELY(!status) ? await(&send) : fcx_mtl_error(status);
}

void fcx_mtl_init_sends(void)
{
    static const struct fabctx_req_ops isend = {.name = "MPI_Isend",
                                                .complete = complete_plain_isend};
    static const struct fabctx_req_ops send = {.name = "MPI_Send", .complete = complete_send};
    struct fabctx_ep_info info = {.size = sizeof(info)};
    fabctx_ep_query(fcx_mtl_ep, &info);
    max_inject = info.max_inject;
    fabctx_req_init(&plain_isend, &isend);
    fabctx_req_init(&idle_send, &send);
}
