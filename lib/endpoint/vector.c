/* Scatter-gather. A short list goes to the provider, and any other through a flat copy. */
#include "endpoint/private.h"

#include "core/error.h"
#include "core/pieces.h"

#include <stdlib.h>
#include <string.h>

struct fcx_flat_copy {
    size_t count;
    struct iovec iov[]; /* followed by the message */
};

static char *bytes_of(struct fcx_flat_copy *copy)
{
    return (char *)&copy->iov[copy->count];
}

void fcx_flat_copy_end(struct fcx_flat_copy *copy, size_t received)
{
    fcx_scatter(copy->iov, bytes_of(copy), received);
    free(copy);
}

static int flatten(struct fcx_ep_ext *ext, struct fcx_op *op)
{
    size_t list_size = op->iov_count * sizeof(struct iovec);
    struct fcx_flat_copy *copy = malloc(sizeof(*copy) + list_size + op->len);
    if (!copy)
        return fcx_fail_memory("a flat copy of the pieces");
    copy->count = op->iov_count;
    memcpy(copy->iov, op->iov, list_size);
    if (op->code == FCX_OP_SEND)
        fcx_gather(bytes_of(copy), copy->iov, op->len);
    ext->flat_copy = copy;
    op->buf = ext->base.core.record->buf = bytes_of(copy);
    op->iov_count = 0;
    return 0;
}

/* Whether the receiver could hang if it had to truncate this list. */
static bool truncates_badly(const struct fcx_transport *transport, const struct fcx_op *op)
{
    return op->code == FCX_OP_SEND && transport->max_last_piece_offset &&
           op->len - op->iov[op->iov_count - 1].iov_len > transport->max_last_piece_offset;
}

static int keep_pieces(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op)
{
    struct fcx_ep_ext *ext = fcx_ep_ext_get(ep, record);
    if (!ext)
        return -ENOMEM;
    size_t limit = op->code == FCX_OP_SEND ? ep->base.transport->max_send_iov
                                           : ep->base.transport->max_recv_iov;
    if (op->iov_count > limit || op->iov_count > FCX_IOV_MAX || ep->base.attrs.fabric->local_mr ||
        ep->settings.interceptor || truncates_badly(ep->base.transport, op))
        return flatten(ext, op);
    op->iov = memcpy(ext->iov, op->iov, op->iov_count * sizeof(struct iovec));
    return 0;
}

/* Sums the lengths, and turns a list of one piece, or of no bytes, into a plain buffer. */
static int check_pieces(const char *call, struct fcx_op *op)
{
    int status = fcx_check_pieces(call, op->iov, op->iov_count, &op->len);
    if (status)
        return status;
    if (op->iov_count == 1)
        op->buf = op->iov[0].iov_base;
    if (op->iov_count == 1 || !op->len)
        op->iov_count = 0;
    return 0;
}

static int post_pieces(struct fabctx_ep *ep, const char *call, struct fabctx_req *req,
                       fabctx_peer peer, struct fcx_op *op)
{
    if (!ep)
        return fcx_fail_null(call, "the endpoint");
    int status = check_pieces(call, op);
    for (size_t i = 0; !status && i < op->iov_count; i++)
        status = fcx_ep_check_host_memory(ep, call, op->iov[i].iov_base, op->iov[i].iov_len);
    if (status)
        return status;
    fcx_lock(&ep->base.core);
    struct fcx_record *record = fcx_record_of(req);
    status = fcx_ep_begin_tagged(ep, call, req, peer, op);
    if (status)
        return fcx_end_call(&ep->base.core, status);
    if (op->iov_count)
        status = keep_pieces(ep, record, op);
    if (!status)
        status = fcx_ep_submit_tagged(ep, record, op, NULL);
    return fcx_end_call(&ep->base.core, fcx_ep_end_post(ep, record, status));
}

int fabctx_sendv(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const struct iovec *iov,
                 size_t count, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .iov = iov, .iov_count = count};
    return post_pieces(ep, __func__, req, to, &op);
}

int fabctx_recvv(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                 const struct iovec *iov, size_t count, struct fabctx_req *req)
{
    struct fcx_op op = {
        .code = FCX_OP_RECV, .tag = tag, .ignore = ignore, .iov = iov, .iov_count = count};
    return post_pieces(ep, __func__, req, from, &op);
}
