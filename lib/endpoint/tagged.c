/* The slow path of tagged send and receive: every check, and every case but the common one. */
#include "endpoint/private.h"

#include "core/error.h"
#include "memory/domain.h"

#include <inttypes.h>

int fcx_ep_check_buffer(const struct fabctx_ep *ep, const char *call, const void *buf, size_t len)
{
    if (len > ep->base.attrs.max_message)
        return fcx_fail(-EMSGSIZE,
                        "%s: %zu bytes are more than the %zu that %s carries at once; split them",
                        call, len, ep->base.attrs.max_message, ep->base.attrs.fabric->provider);
    return len && !buf ? fcx_fail_null(call, "the buffer") : 0;
}

int fcx_ep_check_tag(const struct fabctx_ep *ep, const char *call, uint64_t tag)
{
    if (tag <= ep->base.attrs.tags.user_mask)
        return 0;
    return fcx_fail(-EINVAL,
                    "%s: the tag 0x%" PRIx64 " has bits outside this endpoint's tag mask 0x%" PRIx64
                    "; keep within `tag_mask` of fabctx_ep_query",
                    call, tag, ep->base.attrs.tags.user_mask);
}

int fcx_ep_check_receiver(struct fabctx_ep *ep, const char *call, fabctx_peer to, uint64_t tag)
{
    uint64_t mask = ep->base.attrs.tags.narrow_peer_mask;
    int status = fcx_ep_check_peer(ep, call, to);
    if (status || tag <= mask || !(ep->base.peers.table[to].flags & FCX_PEER_NARROW_TAGS))
        return status;
    return fcx_fail(-EINVAL,
                    "%s: the tag 0x%" PRIx64 " has bits outside the tag mask 0x%" PRIx64
                    " of peer %" PRIu64 "; keep within that",
                    call, tag, mask, to);
}

int fcx_ep_check_host_memory(const struct fabctx_ep *ep, const char *call, const void *buf,
                             size_t len)
{
    struct fcx_memory memory;
    if (!(ep->base.attrs.features & FABCTX_DEVICE))
        return 0;
    int status = ep->base.attrs.domain->cache.device->classify(buf, len, &memory);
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
    if (status || len <= ep->fast.max_send)
        return status;
    const struct fcx_peer_ext *ext = ep->base.peers.table[to].ext;
    bool theirs = ext && ext->max_message;
    size_t limit = theirs ? ext->max_message : ep->settings.max_arrival;
    if (len <= limit)
        return 0;
    return fcx_fail(
        -EMSGSIZE, "%s: %zu bytes are more than the %zu that %s takes at once on %s; split them%s",
        call, len, limit, theirs ? "the peer" : "this endpoint", ep->base.attrs.fabric->provider,
        fcx_advice_text(ep->base.transport->advice.too_long));
}

int fcx_ep_check_sender(struct fabctx_ep *ep, const char *call, fabctx_peer from)
{
    if (from == FABCTX_PEER_ANY)
        return 0;
    if (!(ep->base.attrs.features & (FABCTX_SOURCE | FABCTX_MATCH)))
        return fcx_fail(
            -EINVAL,
            "%s: a receive can name its sender only with FABCTX_SOURCE or FABCTX_MATCH; add one to "
            "the features at open, or pass FABCTX_PEER_ANY",
            call);
    /* A failed peer may be named, since what it sent before may still be waiting. */
    int status = fcx_ep_check_peer(ep, call, from);
    return status == -ECONNRESET ? 0 : status;
}

static int check_receive(struct fabctx_ep *ep, const char *call, fabctx_peer from, uint64_t ignore)
{
    if (ignore & ep->base.attrs.tags.forbidden_ignore)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: %s of %s cannot match a wildcard against messages that have already "
                        "arrived; pass 0 for `ignore`, or open with FABCTX_MATCH%s",
                        call, ep->base.attrs.fabric->provider, ep->base.attrs.fabric->version,
                        fcx_advice_text(ep->base.transport->advice.no_wildcards));
    return fcx_ep_check_sender(ep, call, from);
}

int fcx_ep_begin_tagged(struct fabctx_ep *ep, const char *call, struct fabctx_req *req,
                        fabctx_peer peer, struct fcx_op *op)
{
    bool receive = op->code == FCX_OP_RECV;
    /* A buffer that is larger than any message does no harm. */
    if (receive && op->len > ep->base.attrs.max_message && !op->iov_count)
        op->len = ep->base.attrs.max_message;
    int status = fcx_check_post(&ep->base.core, call, req);
    if (!status)
        status = fcx_ep_check_tag(ep, call, op->tag);
    if (!status)
        status = fcx_ep_check_buffer(ep, call, op->iov_count ? op->iov : op->buf, op->len);
    if (!status)
        status =
            receive ? check_receive(ep, call, peer, op->ignore) : check_send(ep, call, peer, op);
    if (!status)
        status =
            fcx_ep_begin(ep, fcx_record_of(req), receive ? FCX_RECV : FCX_SEND, (uint32_t)peer, op);
    if (status)
        return status;

    const struct fcx_tag_layout *tags = &ep->base.attrs.tags;
    if (!receive) {
        op->tag = fcx_tag_to_send(tags, op->tag);
        return 0;
    }
    op->ignore = fcx_tag_ignore(tags, op->ignore, peer == FABCTX_PEER_ANY);
    if (peer != FABCTX_PEER_ANY && tags->envelope_mask)
        op->tag = fcx_tag_from_rank(tags, op->tag, fcx_ep_peer(ep, peer)->rank);
    return 0;
}

int fcx_ep_submit_tagged(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                         struct fabctx_mem *mem)
{
    struct fcx_layer *layer = ep->settings.interceptor;
    int status = layer ? layer->class->interceptor->post(layer, record, op, mem)
                       : fcx_ep_get_mr(ep, record, op, mem);
    if (!status && !layer)
        status = fcx_ep_submit(ep, record, op);
    if (!status)
        fcx_ep_check_peer_lost(ep, record);
    return status;
}

static int post_slow(struct fabctx_ep *ep, const char *call, struct fabctx_req *req,
                     fabctx_peer peer, struct fcx_op *op, struct fabctx_mem *mem)
{
    struct fcx_record *record = fcx_record_of(req);
    int status = fcx_ep_begin_tagged(ep, call, req, peer, op);
    return status ? status : fcx_ep_end_post(ep, record, fcx_ep_submit_tagged(ep, record, op, mem));
}

int fcx_ep_send_slow(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                     size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .buf = (void *)buf, .len = len};
    return post_slow(ep, "fabctx_send", req, to, &op, mem);
}

int fcx_ep_recv_slow(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                     void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_RECV, .tag = tag, .ignore = ignore, .buf = buf, .len = len};
    return post_slow(ep, "fabctx_recv", req, from, &op, mem);
}
