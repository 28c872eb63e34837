/* Tagged send and receive: every check, and every case that the hot paths leave alone. */
#include "endpoint/endpoint.h"

#include "core/error.h"
#include "memory/domain.h"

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

int fcx_ep_check_receiver(struct fabctx_ep *ep, const char *call, fabctx_peer to, uint64_t tag)
{
    int status = fcx_ep_check_peer(ep, call, to);
    if (status || tag <= FCX_NARROW_TAG_MASK ||
        !(ep->peers.table[to].obstacles & FCX_PEER_NARROW_TAGS))
        return status;
    return fcx_fail(-EINVAL,
                    "%s: the tag 0x%" PRIx64 " has bits outside the tag mask 0x%" PRIx64
                    " of peer %" PRIu64 "; keep within that",
                    call, tag, FCX_NARROW_TAG_MASK, to);
}

int fcx_ep_check_host_memory(const struct fabctx_ep *ep, const char *call, const void *buf,
                             size_t len)
{
    struct fcx_memory memory;
    if (!(ep->features & FABCTX_DEVICE))
        return 0;
    int status = ep->domain->cache.device->classify(buf, len, &memory);
    if (status || memory.kind != FCX_MEMORY_DEVICE)
        return status;
    return fcx_fail(-EINVAL,
                    "%s takes host memory, and %p is on a GPU; use fabctx_send and fabctx_recv",
                    call, buf);
}

static int check_send(struct fabctx_ep *ep, const char *call, fabctx_peer to,
                      const struct fcx_op *op)
{
    size_t len = op->len;
    int status = fcx_ep_check_receiver(ep, call, to, op->tag);
    if (status || len <= ep->max_hot_send)
        return status;
    const struct fcx_peer_work *work = ep->peers.table[to].work;
    bool theirs = work && work->max_message;
    size_t limit = theirs ? work->max_message : ep->max_arrival;
    if (len <= limit)
        return 0;
    return fcx_fail(-EMSGSIZE,
                    "%s: %zu bytes are more than the %zu that %s takes at once on %s; split them, "
                    "or raise its FABCTX_SPILL_MEMORY or its `ulimit -v`",
                    call, len, limit, theirs ? "the peer" : "this endpoint", ep->fabric->provider);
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
                          : check_send(ep, call, peer, op)) ||
        (status = fcx_ep_begin(ep, fcx_record_of(req), receive ? FCX_RECV : FCX_SEND,
                               (uint32_t)peer, op)))
        return status;

    op->ignore &= ep->tag_mask;
    if (!receive)
        op->tag |= ep->envelope;
    else if (peer == FABCTX_PEER_ANY)
        op->ignore |= ep->envelope_mask;
    else
        op->tag |= fcx_ep_envelope_of(ep, peer);
    if (receive && ep->diverter)
        op->ignore |= fcx_ep_mark_bit(ep);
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
    fcx_lock(&ep->core);
    struct fcx_record *record = fcx_record_of(req);
    int status = fcx_ep_begin_tagged(ep, call, req, peer, op);
    if (!status)
        status = fcx_ep_end_post(ep, record, fcx_ep_submit_tagged(ep, record, op, mem));
    return fcx_leave(&ep->core, status);
}

int fcx_ep_send_carefully(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                          size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .buf = (void *)buf, .len = len};
    return post_carefully(ep, "fabctx_send", req, to, &op, mem);
}

int fcx_ep_recv_carefully(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                          void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_RECV, .tag = tag, .ignore = ignore, .buf = buf, .len = len};
    return post_carefully(ep, "fabctx_recv", req, from, &op, mem);
}
