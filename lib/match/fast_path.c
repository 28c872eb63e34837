/* The fast paths of fabctx_send and fabctx_recv. Each gives false, having changed nothing, for all
 * but the common case. `flags` are those that every record of the endpoint has. */
#include "match/match.h"

FCX_INLINE bool is_plain(const void *buf, size_t len, const struct fabctx_mem *mem,
                         struct fabctx_req *req)
{
    return fcx_plain_idle(req) && fcx_likely(!mem) && (fcx_likely(buf) || !len);
}

/* A message that continues a run needs no other checks: the run's first one passed them. */
FCX_INLINE bool send_in_run(struct fabctx_ep *ep, struct fcx_channel_head *head, fabctx_peer to,
                            uint64_t tag, const void *buf, size_t len, struct fabctx_req *req,
                            uint32_t flags)
{
    struct fcx_record *record = fcx_record_of(req);
    if (fcx_unlikely(len > FCX_PART_MAX) ||
        !fcx_continues_run(head, FCX_MATCHER_RUNS + FCX_EAGER, FCX_WORD + len))
        return false;
    size_t stride = head->run_stride;
    char *place = fcx_extend_run(head);
    fcx_ep_store_arguments(ep, record, to, tag, buf, len);
    fcx_record_start(record, FCX_HELD | FCX_SEND | FCX_COMMITTED | flags, &fcx_ep_core(ep)->flight);
    ((struct fcx_held_send *)record)->stage = FCX_STAGE_RIDING;
    fcx_channel_add_rider(head, record);
    if (fcx_unlikely(len != FCX_WORD))
        fcx_clear_padding(place, stride);
    fcx_write_word(place, 0, tag);
    fcx_copy_payload(place + FCX_WORD, buf, len);
    return true;
}

FCX_INLINE bool send_lone(struct fabctx_ep *ep, const struct fcx_channel_head *head, fabctx_peer to,
                          uint64_t tag, const void *buf, size_t len, struct fabctx_req *req,
                          uint32_t flags)
{
    struct fcx_record *record = fcx_record_of(req);
    if (!fcx_list_empty(&head->match->queued) ||
        !fcx_channel_send_lone(ep, head->match->channel, FCX_EAGER, htole64(tag), buf, len, false))
        return false;
    fcx_ep_store_arguments(ep, record, to, tag, buf, len);
    fcx_record_start(record, FCX_READY | FCX_SEND | flags, &fcx_ep_core(ep)->ready);
    return true;
}

FCX_INLINE struct fcx_channel_head *find_head(struct fabctx_ep *ep, fabctx_peer to)
{
    return fcx_likely(to < fcx_ep_peers(ep)->count && !fcx_ep_peer(ep, to)->flags)
               ? fcx_channel_find(ep, to)
               : NULL;
}

static FCX_SAME_ARGUMENTS int send_first(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag,
                                         const void *buf, size_t len, struct fcx_channel_head *head,
                                         struct fabctx_req *req)
{
    return send_lone(ep, head, to, tag, buf, len, req, 0)
               ? 0
               : fcx_ep_send_slow(ep, to, tag, buf, len, NULL, req);
}

int fcx_match_send_fast(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                        size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_channel_head *head = find_head(ep, to);
    if (fcx_unlikely(!head) || !is_plain(buf, len, mem, req))
        return fcx_ep_send_slow(ep, to, tag, buf, len, mem, req);
    return fcx_likely(send_in_run(ep, head, to, tag, buf, len, req, 0))
               ? 0
               : send_first(ep, to, tag, buf, len, head, req);
}

int fcx_match_send_locking(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                           size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_dispatcher *d = fcx_ep_core(ep);
    fcx_lock(d);
    struct fcx_channel_head *head = find_head(ep, to);
    if (head && !d->closing && is_plain(buf, len, mem, req) &&
        (send_in_run(ep, head, to, tag, buf, len, req, FCX_SLOW_COMPLETION) ||
         send_lone(ep, head, to, tag, buf, len, req, FCX_SLOW_COMPLETION)))
        return fcx_end_call(d, 0);
    fcx_unlock(d);
    return fcx_ep_send_slow(ep, to, tag, buf, len, mem, req);
}

FCX_INLINE bool receive(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                        void *buf, size_t len, const struct fabctx_mem *mem, struct fabctx_req *req,
                        uint32_t flags)
{
    struct fcx_match *match = fcx_match_of(ep);
    struct fcx_record *record = fcx_record_of(req);
    if (!is_plain(buf, len, mem, req) || fcx_unlikely(len > fcx_ep_attrs(ep)->max_message) ||
        (from != FABCTX_PEER_ANY && fcx_unlikely(from >= fcx_ep_peers(ep)->count ||
                                                 fcx_ep_peer(ep, from)->flags & FCX_PEER_GONE)))
        return false;
    fcx_ep_store_arguments(ep, record, from, tag, buf, len);
    fcx_record_start(record, FCX_HELD | FCX_RECV | flags, &fcx_ep_core(ep)->flight);
    if (fcx_likely(!match->unexpected.count))
        fcx_posted_append(&match->posted, record, ignore);
    else
        fcx_match_receive(match, record, ignore);
    return true;
}

int fcx_match_recv_fast(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                        void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    return receive(ep, from, tag, ignore, buf, len, mem, req, 0)
               ? 0
               : fcx_ep_recv_slow(ep, from, tag, ignore, buf, len, mem, req);
}

int fcx_match_recv_locking(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                           void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_dispatcher *d = fcx_ep_core(ep);
    fcx_lock(d);
    if (!d->closing && receive(ep, from, tag, ignore, buf, len, mem, req, FCX_SLOW_COMPLETION))
        return fcx_end_call(d, 0);
    fcx_unlock(d);
    return fcx_ep_recv_slow(ep, from, tag, ignore, buf, len, mem, req);
}
