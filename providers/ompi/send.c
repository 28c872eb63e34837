/* Sends, in all of MPI's modes. */
#include "mtl.h"

#include <opal/runtime/opal_progress.h>

#include <stdatomic.h>
#include <stdlib.h>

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

/* Returns one of MPI's error classes. After a success, the caller frees `*packed` at completion. */
static inline int post(ompi_communicator_t *comm, int dest, int tag, opal_convertor_t *convertor,
                       mca_pml_base_send_mode_t mode, char **packed, struct fabctx_req *req)
{
    size_t len = convertor->local_size;
    const char *data;
    *packed = NULL;
    if (!(convertor->flags & CONVERTOR_SEND) || !len) {
        /* For contiguous data, Open MPI 4.1's early releases fill in a few fields and do not
         * prepare the convertor. They have then added the lower bound themselves. */
        data = (char *)convertor->pBaseBuf;
    } else if (OPAL_LIKELY(!fcx_mtl_needs_packing(convertor))) {
        data = fcx_mtl_data(convertor);
    } else {
        data = *packed = pack(convertor);
        if (!data)
            return MPI_ERR_NO_MEM;
    }
    fabctx_peer to = fcx_mtl_peer_at(comm, dest);
    int status =
        OPAL_UNLIKELY(mode == MCA_PML_BASE_SEND_SYNCHRONOUS)
            ? fabctx_send_sync(fcx_mtl_ep, to, fcx_mtl_tag(comm, tag), data, len, NULL, req)
            : fabctx_send(fcx_mtl_ep, to, fcx_mtl_tag(comm, tag), data, len, NULL, req);
    if (OPAL_LIKELY(!status))
        return MPI_SUCCESS;
    free(*packed);
    return fcx_mtl_error(status);
}

static void complete_isend(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_mtl_request *request = fabctx_container_of(req, struct fcx_mtl_request, req);
    if (OPAL_UNLIKELY(request->packed))
        free(request->packed);
    /* Open MPI has taken its communicators apart before the close. */
    if (OPAL_UNLIKELY(!fcx_mtl_ep))
        return;
    request->mtl.ompi_req->req_status.MPI_ERROR = MPI_SUCCESS;
    if (OPAL_UNLIKELY(event->status))
        fcx_mtl_set_failure(request, event->status);
    fcx_mtl_complete(request);
}

static inline int start(ompi_communicator_t *comm, int dest, int tag, opal_convertor_t *convertor,
                        mca_pml_base_send_mode_t mode, mca_mtl_request_t *mtl)
{
    static const struct fabctx_req_ops ops = {.name = "MPI_Isend", .complete = complete_isend};
    struct fcx_mtl_request *request = fcx_mtl_request_of(mtl);
    fabctx_req_init(&request->req, &ops);
    return post(comm, dest, tag, convertor, mode, &request->packed, &request->req);
}

static __attribute__((noinline)) int start_buffered(ompi_communicator_t *comm, int dest, int tag,
                                                    opal_convertor_t *convertor,
                                                    mca_mtl_request_t *mtl)
{
    int error = mtl->ompi_req->req_persistent
                    ? fcx_mtl_start_bsend(convertor, mtl)
                    : start(comm, dest, tag, convertor, MCA_PML_BASE_SEND_BUFFERED, mtl);
    /* Nobody waits for a buffered send, so its pack must not wait for more messages. */
    fcx_mtl_progress();
    return error;
}

int fcx_mtl_isend(mca_mtl_base_module_t *module, ompi_communicator_t *comm, int dest, int tag,
                  opal_convertor_t *convertor, mca_pml_base_send_mode_t mode, bool blocking,
                  mca_mtl_request_t *mtl)
{
    (void)module;
    (void)blocking;
    return OPAL_UNLIKELY(mode == MCA_PML_BASE_SEND_BUFFERED)
               ? start_buffered(comm, dest, tag, convertor, mtl)
               : start(comm, dest, tag, convertor, mode, mtl);
}

#define PENDING (-1)

struct blocking_send {
    struct fabctx_req req;
    atomic_int result; /* PENDING, or one of MPI's error classes */
};

static void complete_send(struct fabctx_req *req, const struct fabctx_event *event)
{
    atomic_store_explicit(&fabctx_container_of(req, struct blocking_send, req)->result,
                          event->status ? fcx_mtl_error(event->status) : MPI_SUCCESS,
                          memory_order_release);
}

static int result_of(const struct blocking_send *send)
{
    return atomic_load_explicit(&send->result, memory_order_acquire);
}

/* An inject would not do: it may need later progress, and the rank may now compute for hours. */
int fcx_mtl_send(mca_mtl_base_module_t *module, ompi_communicator_t *comm, int dest, int tag,
                 opal_convertor_t *convertor, mca_pml_base_send_mode_t mode)
{
    static const struct fabctx_req_ops ops = {.name = "MPI_Send", .complete = complete_send};
    (void)module;
    struct blocking_send send;
    char *packed;
    fabctx_req_init(&send.req, &ops);
    atomic_init(&send.result, PENDING);
    int error = post(comm, dest, tag, convertor, mode, &packed, &send.req);
    if (OPAL_UNLIKELY(error))
        return error;
    fcx_mtl_progress();
    while (result_of(&send) == PENDING)
        opal_progress();
    if (OPAL_UNLIKELY(packed))
        free(packed);
    return result_of(&send);
}
