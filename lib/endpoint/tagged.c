/* Tagged send and receive. Each has a hot path for the common case, which decides nothing that
 * open could decide, and a careful one for all else. */
#include "endpoint/endpoint.h"

#include "core/error.h"

#include <fabctx/tagged.h>

#include <inttypes.h>

int fcx_ep_check_buffer(const struct fabctx_ep *ep, const char *call, const void *buf, size_t len)
{
    if (len > ep->max_message)
        return fcx_fail(-EMSGSIZE,
                        "%s: %zu bytes are more than the %zu that %s carries at once; split them",
                        call, len, ep->max_message, ep->fabric->provider);
    return len && !buf ? fcx_fail_null(call, "the buffer") : 0;
}

int fcx_ep_check_tag(const struct fabctx_ep *ep, const char *call, uint64_t tag)
{
    if (tag <= ep->tag_mask)
        return 0;
    return fcx_fail(-EINVAL,
                    "%s: the tag 0x%" PRIx64 " has bits outside this endpoint's tag mask 0x%" PRIx64
                    "; keep within `tag_mask` of fabctx_ep_query",
                    call, tag, ep->tag_mask);
}

static uint64_t envelope_of(const struct fabctx_ep *ep, fabctx_peer peer)
{
    return (uint64_t)ep->peers.table[peer].rank << ep->envelope_shift;
}

static int check_receive(struct fabctx_ep *ep, const char *call, fabctx_peer from, uint64_t ignore)
{
    if (ignore & ep->forbidden_ignore)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: %s of %s cannot match a wildcard against messages that have already "
                        "arrived; pass 0 for `ignore`, or use tcp, or libfabric 1.19 or later",
                        call, ep->fabric->provider, ep->fabric->version);
    if (from == FABCTX_PEER_ANY)
        return 0;
    if (!(ep->features & FABCTX_SOURCE))
        return fcx_fail(-EINVAL,
                        "%s: a receive can name its sender only with FABCTX_SOURCE; add that to "
                        "the features at open, or pass FABCTX_PEER_ANY",
                        call);
    /* What a failed peer sent before may still be waiting. */
    int status = fcx_ep_check_peer(ep, call, from);
    return status == -ECONNRESET ? 0 : status;
}

int fcx_ep_begin_tagged(struct fabctx_ep *ep, const char *call, struct fabctx_req *req,
                        fabctx_peer peer, struct fcx_op *op)
{
    bool receive = op->code == FCX_OP_RECV;
    /* A buffer that is larger than any message does no harm. */
    if (receive && op->len > ep->max_message && !op->iov_count)
        op->len = ep->max_message;
    int status = fcx_admit(&ep->core, call, req);
    if (status || (status = fcx_ep_check_tag(ep, call, op->tag)) ||
        (status = fcx_ep_check_buffer(ep, call, op->iov_count ? op->iov : op->buf, op->len)) ||
        (status = receive ? check_receive(ep, call, peer, op->ignore)
                          : fcx_ep_check_peer(ep, call, peer)) ||
        (status = fcx_ep_begin(ep, fcx_record_of(req), receive ? FCX_RECV : FCX_SEND,
                               (uint32_t)peer, op)))
        return status;

    op->ignore &= ep->tag_mask;
    if (!receive)
        op->tag |= ep->envelope;
    else if (peer == FABCTX_PEER_ANY)
        op->ignore |= ep->envelope_mask;
    else
        op->tag |= envelope_of(ep, peer);
    return 0;
}

int fcx_ep_submit_tagged(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                         struct fabctx_mem *mem)
{
    int status;
    if (ep->diverter)
        status = ep->diverter->ops->divert(ep->diverter, record, op, mem);
    else if (!(status = fcx_ep_cover(ep, record, op, mem)))
        status = fcx_ep_submit(ep, record, op);
    if (!status && record->peer != FCX_NO_PEER &&
        ep->peers.table[record->peer].obstacles & FCX_PEER_FAILED)
        fcx_ep_orphan(ep, record);
    return status;
}

static int post_carefully(struct fabctx_ep *ep, const char *call, struct fabctx_req *req,
                          fabctx_peer peer, struct fcx_op *op, struct fabctx_mem *mem)
{
    if (!ep)
        return fcx_fail_null(call, "the endpoint");
    fcx_lock(&ep->core);
    struct fcx_record *record = fcx_record_of(req);
    int status = fcx_ep_begin_tagged(ep, call, req, peer, op);
    if (!status)
        status = fcx_ep_end_post(ep, record, fcx_ep_submit_tagged(ep, record, op, mem));
    return fcx_leave(&ep->core, status);
}

/* These two take the public calls' arguments unchanged, so that the hot paths can jump to them. */
static FCX_SAME_ARGUMENTS int send_carefully(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag,
                                             const void *buf, size_t len, struct fabctx_mem *mem,
                                             struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .buf = (void *)buf, .len = len};
    return post_carefully(ep, "fabctx_send", req, to, &op, mem);
}

static FCX_SAME_ARGUMENTS int recv_carefully(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag,
                                             uint64_t ignore, void *buf, size_t len,
                                             struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_RECV, .tag = tag, .ignore = ignore, .buf = buf, .len = len};
    return post_carefully(ep, "fabctx_recv", req, from, &op, mem);
}

/* The record kept the arguments, so that the hot path need not. */
static FCX_OUT_OF_LINE int send_refused(struct fcx_record *record, int result)
{
    struct fabctx_ep *ep = fcx_ep_of(record->owner);
    struct fcx_op op = {.code = FCX_OP_SEND,
                        .tag = record->tag | ep->envelope,
                        .buf = record->buf,
                        .len = record->len};
    fcx_ep_accept(ep, record, FCX_SEND, false);
    return fcx_ep_end_post(ep, record, fcx_ep_refused(ep, record, &op, result));
}

static FCX_OUT_OF_LINE int recv_refused(struct fcx_record *record, int result)
{
    struct fabctx_ep *ep = fcx_ep_of(record->owner);
    struct fcx_op op = {.code = FCX_OP_RECV,
                        .tag = record->tag |
                               (record->peer == FCX_NO_PEER ? 0 : envelope_of(ep, record->peer)),
                        .ignore = ep->last_ignore,
                        .buf = record->buf,
                        .len = record->len};
    fcx_ep_accept(ep, record, FCX_RECV, false);
    return fcx_ep_end_post(ep, record, fcx_ep_refused(ep, record, &op, result));
}

/* Whether a post can take the hot path, as far as send and receive are alike. */
FCX_INLINE bool is_plain(const struct fabctx_ep *ep, uint64_t tag, const void *buf, size_t len,
                         const struct fabctx_mem *mem)
{
    return fcx_likely(!mem) && fcx_likely(tag <= ep->tag_mask) &&
           fcx_likely(len <= ep->max_message) && (fcx_likely(buf) || !len);
}

int fabctx_send(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf, size_t len,
                struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    if (fcx_unlikely(!ep) || fcx_unlikely(!req) || fcx_unlikely(record->state != ep->send_gate) ||
        !is_plain(ep, tag, buf, len, mem) || fcx_unlikely(to >= ep->peers.count) ||
        fcx_unlikely(ep->peers.table[to].obstacles))
        return send_carefully(ep, to, tag, buf, len, mem, req);

    struct fcx_transport *transport = ep->transport;
    uint64_t handle = ep->peers.table[to].handle;
    fcx_ep_note_arguments(ep, record, to, tag, buf, len);
    int result = transport->ops.send(transport, handle, tag | ep->envelope, buf, len, req);
    if (fcx_unlikely(result < 0))
        return send_refused(record, result);
    if (result == FCX_POSTED)
        fcx_ep_accept(fcx_ep_of(record->owner), record, FCX_SEND, false);
    else
        fcx_ep_accept(fcx_ep_of(record->owner), record, FCX_SEND, true);
    return 0;
}

int fabctx_recv(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore, void *buf,
                size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    if (fcx_unlikely(!ep) || fcx_unlikely(!req) || fcx_unlikely(record->state != ep->recv_gate) ||
        !is_plain(ep, tag, buf, len, mem) || fcx_unlikely(ignore & ep->forbidden_ignore) ||
        (from != FABCTX_PEER_ANY && fcx_unlikely(!ep->hot_directed || from >= ep->peers.count ||
                                                 ep->peers.table[from].obstacles & FCX_PEER_GONE)))
        return recv_carefully(ep, from, tag, ignore, buf, len, mem, req);

    fcx_ep_note_arguments(ep, record, from, tag, buf, len);
    ignore &= ep->tag_mask;
    if (from == FABCTX_PEER_ANY)
        ignore |= ep->envelope_mask;
    else
        tag |= envelope_of(ep, from);
    ep->last_ignore = ignore;
    int result = ep->transport->ops.recv(ep->transport, tag, ignore, buf, len, req);
    if (fcx_unlikely(result))
        return recv_refused(record, result);
    fcx_ep_accept(fcx_ep_of(record->owner), record, FCX_RECV, false);
    return 0;
}
