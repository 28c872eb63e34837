/* Receives, probes and matched probes. */
#include "mtl.h"

#include <opal/runtime/opal_progress.h>

#include <limits.h>
#include <stdlib.h>

/* What a source and a tag of MPI are to fabctx. */
struct pattern {
    fabctx_peer from;
    uint64_t tag, ignore;
    const struct fcx_mtl_ranks *ranks; /* only with MPI_ANY_SOURCE */
};

/* Returns false without memory. Open MPI's collectives use negative tags, which MPI_ANY_TAG must
 * not match, so it does not ignore the sign. */
static inline bool make_pattern(ompi_communicator_t *comm, int source, int tag,
                                struct pattern *pattern)
{
    bool any_source = source == MPI_ANY_SOURCE, any_tag = tag == MPI_ANY_TAG;
    *pattern = (struct pattern){
        .from = any_source ? FABCTX_PEER_ANY : fcx_mtl_peer_at(comm, source),
        .tag = fcx_mtl_tag(comm, any_tag ? 0 : tag),
        .ignore = any_tag ? INT_MAX : 0,
        .ranks = any_source ? fcx_mtl_ranks_of(comm) : NULL,
    };
    return !any_source || pattern->ranks;
}

/* Leaves MPI_SOURCE alone unless there are `ranks`. */
static inline void describe(ompi_status_public_t *status, const struct fabctx_event *event,
                            const struct fcx_mtl_ranks *ranks)
{
    status->MPI_TAG = (int)(uint32_t)event->tag;
    status->_ucount = event->len;
    if (ranks)
        status->MPI_SOURCE = fcx_mtl_rank_of(ranks, event->source);
}

static void unpack(const struct fcx_mtl_request *request, size_t len)
{
    struct iovec piece = {request->packed, len};
    uint32_t count = 1;
    if (len)
        opal_convertor_unpack(request->convertor, &piece, &count, &len);
}

static void complete_plain(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_mtl_request *request = fabctx_container_of(req, struct fcx_mtl_request, req);
    describe(&request->mtl.ompi_req->req_status, event, NULL);
    fcx_mtl_complete(request, event->status);
}

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_mtl_request *request = fabctx_container_of(req, struct fcx_mtl_request, req);
    /* By the close, the datatype and the table of ranks may be gone. */
    if (fcx_mtl_ep) {
        describe(&request->mtl.ompi_req->req_status, event, request->ranks);
        if (request->packed)
            unpack(request, event->len);
    }
    if (request->packed)
        free(request->packed);
    fcx_mtl_complete(request, event->status);
}

/* Into contiguous memory, from a source that is named. */
static struct fabctx_req plain_receive;

void fcx_mtl_init_receives(void)
{
    static const struct fabctx_req_ops ops = {.name = "MPI_Irecv", .complete = complete_plain};
    fabctx_req_init(&plain_receive, &ops);
}

/* Stores where the bytes are to go, and returns one of MPI's error classes. */
static inline int prepare(struct fcx_mtl_request *request, opal_convertor_t *convertor, int source,
                          char **data)
{
    static const struct fabctx_req_ops ops = {.name = "MPI_Irecv", .complete = complete};
    fabctx_req_init(&request->req, &ops);
    request->mtl.ompi_req->req_status.MPI_SOURCE = source;
    if (OPAL_LIKELY(!convertor->local_size || !fcx_mtl_needs_packing(convertor))) {
        request->packed = NULL;
        *data = fcx_mtl_data(convertor);
        return MPI_SUCCESS;
    }
    int error = fcx_mtl_check_packable(convertor);
    if (error)
        return error;
    request->convertor = convertor;
    *data = request->packed = malloc(convertor->local_size);
    return *data ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

static int refuse(const struct fcx_mtl_request *request, int status)
{
    free(request->packed);
    return fcx_mtl_error(status);
}

static FCX_MTL_SLOW_PATH int irecv_any(mca_mtl_base_module_t *module, ompi_communicator_t *comm,
                                       int source, int tag, opal_convertor_t *convertor,
                                       mca_mtl_request_t *mtl)
{
    (void)module;
    struct fcx_mtl_request *request = fcx_mtl_request_of(mtl);
    struct pattern pattern;
    char *data;
    int error = make_pattern(comm, source, tag, &pattern)
                    ? prepare(request, convertor, source, &data)
                    : MPI_ERR_NO_MEM;
    if (error)
        return error;
    request->ranks = pattern.ranks;
    int status = fabctx_recv(fcx_mtl_ep, pattern.from, pattern.tag, pattern.ignore, data,
                             convertor->local_size, NULL, &request->req);
    return OPAL_LIKELY(!status) ? MPI_SUCCESS : refuse(request, status);
}

int fcx_mtl_irecv(mca_mtl_base_module_t *module, ompi_communicator_t *comm, int source, int tag,
                  opal_convertor_t *convertor, mca_mtl_request_t *mtl)
{
    const ompi_proc_t *proc = source == MPI_ANY_SOURCE ? NULL : fcx_mtl_known_proc(comm, source);
    if (OPAL_UNLIKELY(!proc || tag == MPI_ANY_TAG || fcx_mtl_needs_packing(convertor)))
        return irecv_any(module, comm, source, tag, convertor, mtl);
    struct fabctx_req *req = &fcx_mtl_request_of(mtl)->req;
    fcx_mtl_init_like(req, &plain_receive);
    mtl->ompi_req->req_status.MPI_SOURCE = source;
    int status = fabctx_recv(fcx_mtl_ep, fcx_mtl_peer_of(proc), fcx_mtl_tag(comm, tag), 0,
                             fcx_mtl_data(convertor), convertor->local_size, NULL, req);
    return OPAL_LIKELY(!status) ? MPI_SUCCESS : fcx_mtl_error(status);
}

static int probe(ompi_communicator_t *comm, int source, int tag, int *found,
                 ompi_status_public_t *status, struct fabctx_claim **claim)
{
    struct pattern pattern;
    struct fabctx_event event;
    *found = false;
    if (!make_pattern(comm, source, tag, &pattern))
        return MPI_ERR_NO_MEM;
    /* The program may call nothing else while it waits, so all of Open MPI must advance here. */
    opal_progress();
    int result = fabctx_probe(fcx_mtl_ep, pattern.from, pattern.tag, pattern.ignore, &event, claim);
    if (result == -ENOMSG)
        return source == MPI_ANY_SOURCE ? MPI_SUCCESS : fcx_mtl_check_alive(pattern.from);
    if (result)
        return fcx_mtl_error(result);
    *found = true;
    status->MPI_SOURCE = source;
    status->_cancelled = false;
    describe(status, &event, pattern.ranks);
    return MPI_SUCCESS;
}

int fcx_mtl_iprobe(mca_mtl_base_module_t *module, ompi_communicator_t *comm, int source, int tag,
                   int *found, ompi_status_public_t *status)
{
    (void)module;
    ompi_status_public_t unwanted;
    return probe(comm, source, tag, found, status == MPI_STATUS_IGNORE ? &unwanted : status, NULL);
}

int fcx_mtl_improbe(mca_mtl_base_module_t *module, ompi_communicator_t *comm, int source, int tag,
                    int *found, ompi_message_t **message, ompi_status_public_t *status)
{
    (void)module;
    ompi_status_public_t unwanted;
    struct fabctx_claim *claim;
    if (status == MPI_STATUS_IGNORE)
        status = &unwanted;
    *message = MPI_MESSAGE_NULL;
    /* A claim cannot be given back, so the handle comes first. */
    ompi_message_t *handle = ompi_message_alloc();
    if (!handle)
        return MPI_ERR_NO_MEM;
    int error = probe(comm, source, tag, found, status, &claim);
    if (!*found) {
        ompi_message_return(handle);
        return error;
    }
    /* The program may free the communicator before it receives the message. */
    OBJ_RETAIN(comm);
    handle->comm = comm;
    handle->req_ptr = claim;
    handle->peer = status->MPI_SOURCE;
    handle->count = status->_ucount;
    *message = handle;
    return MPI_SUCCESS;
}

int fcx_mtl_imrecv(mca_mtl_base_module_t *module, opal_convertor_t *convertor,
                   ompi_message_t **message, mca_mtl_request_t *mtl)
{
    (void)module;
    struct fcx_mtl_request *request = fcx_mtl_request_of(mtl);
    ompi_message_t *handle = *message;
    char *data;
    int error = prepare(request, convertor, handle->peer, &data);
    if (error)
        return error;
    request->ranks = NULL;
    int status = fabctx_recv_claimed(fcx_mtl_ep, handle->req_ptr, data, convertor->local_size, NULL,
                                     &request->req);
    if (status)
        return refuse(request, status);
    OBJ_RELEASE(handle->comm);
    ompi_message_return(handle);
    *message = MPI_MESSAGE_NULL;
    return MPI_SUCCESS;
}
