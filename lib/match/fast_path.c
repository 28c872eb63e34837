/* The fast paths of fabctx_send and fabctx_recv. All but the common cases go to the endpoint's slow
 * paths. */
#include "match/match.h"

FCX_INLINE bool is_plain(const void *buf, size_t len, const struct fabctx_mem *mem,
                         struct fabctx_req *req)
{
    return fcx_plain_idle(req) && fcx_likely(!mem) && (fcx_likely(buf) || !len);
}

FCX_INLINE void start_riding(struct fcx_record *record)
{
    fcx_record_start(record, FCX_HELD | FCX_SEND | FCX_COMMITTED, &record->owner->flight);
    ((struct fcx_held_send *)record)->stage = FCX_STAGE_RIDING;
}

/* A message that continues a run needs no other checks: the run's first one passed them. */
FCX_INLINE bool send_in_run(struct fabctx_ep *ep, struct fcx_channel_head *head, fabctx_peer to,
                            uint64_t tag, const void *buf, size_t len, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    if (fcx_unlikely(len > FCX_PART_MAX) ||
        !fcx_continues_run(head, FCX_MATCHER_RUNS + FCX_EAGER, FCX_WORD + len))
        return false;
    size_t stride = head->run_stride;
    char *place = fcx_extend_run(head);
    fcx_ep_store_arguments(ep, record, to, tag, buf, len);
    start_riding(record);
    fcx_channel_add_rider(head, record);
    if (fcx_unlikely(len != FCX_WORD))
        fcx_clear_padding(place, stride);
    fcx_write_word(place, 0, tag);
    fcx_copy_payload(place + FCX_WORD, buf, len);
    return true;
}

FCX_INLINE bool send_lone(struct fabctx_ep *ep, const struct fcx_channel_head *head, fabctx_peer to,
                          uint64_t tag, const void *buf, size_t len, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    const struct fcx_match_peer *peer = head->match;
    /* The record keeps the arguments, so that they need not be saved across the call. */
    fcx_ep_store_arguments(ep, record, to, tag, buf, len);
    if (!fcx_is_first_of_round(ep, head) || !fcx_list_empty(&peer->queued) ||
        len > peer->match->part)
        return false;
    enum fcx_lone_result result =
        fcx_channel_send_lone(ep, peer->channel, FCX_EAGER, htole64(tag), buf, len);
    if (fcx_likely(result == FCX_LONE_LEFT)) {
        fcx_record_start(record, FCX_READY | FCX_SEND, &record->owner->ready);
    } else if (result == FCX_LONE_LEAVING) {
        start_riding(record);
        fcx_channel_add_lone_rider((struct fabctx_ep *)record->owner, record);
    }
    return result != FCX_LONE_REFUSED;
}

/* For a record that has its arguments. */
static bool begin_run(struct fcx_channel_head *head, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    struct fcx_match_peer *peer = head->match;
    if (fcx_is_first_of_round(peer->match->ep, head) || !fcx_list_empty(&peer->queued) ||
        record->len > peer->match->part || fcx_channel_throttled(peer->channel) ||
        fcx_match_write(peer, FCX_EAGER, (uint64_t[FCX_MOST_WORDS]){record->tag}, record->buf,
                        record->len))
        return false;
    start_riding(record);
    fcx_channel_add_rider(head, record);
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
    const struct fcx_record *record = fcx_record_of(req);
    if (fcx_likely(send_lone(ep, head, to, tag, buf, len, req)) || begin_run(head, req))
        return 0;
    return fcx_ep_send_slow((struct fabctx_ep *)record->owner, record->peer, record->tag,
                            record->buf, record->len, NULL, req);
}

static FCX_SAME_ARGUMENTS int send_later(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag,
                                         const void *buf, size_t len, struct fcx_channel_head *head,
                                         struct fabctx_req *req)
{
    return send_in_run(ep, head, to, tag, buf, len, req)
               ? 0
               : send_first(ep, to, tag, buf, len, head, req);
}

/* A message of one word in a run makes no call, and so saves no register. */
int fcx_match_send_fast(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                        size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_channel_head *head = find_head(ep, to);
    if (fcx_unlikely(!head) || !is_plain(buf, len, mem, req))
        return fcx_ep_send_slow(ep, to, tag, buf, len, mem, req);
    if (fcx_likely(len == FCX_WORD) && send_in_run(ep, head, to, tag, buf, FCX_WORD, req))
        return 0;
    return head->cursor ? send_later(ep, to, tag, buf, len, head, req)
                        : send_first(ep, to, tag, buf, len, head, req);
}

int fcx_match_recv_fast(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                        void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    if (!is_plain(buf, len, mem, req) || fcx_unlikely(len > fcx_ep_attrs(ep)->max_message) ||
        (from != FABCTX_PEER_ANY && fcx_unlikely(from >= fcx_ep_peers(ep)->count ||
                                                 fcx_ep_peer(ep, from)->flags & FCX_PEER_GONE)))
        return fcx_ep_recv_slow(ep, from, tag, ignore, buf, len, mem, req);
    fcx_ep_store_arguments(ep, record, from, tag, buf, len);
    fcx_record_start(record, FCX_HELD | FCX_RECV, &fcx_ep_core(ep)->flight);
    struct fcx_match *match = fcx_match_of(ep);
    if (fcx_unlikely(match->unexpected.count))
        return fcx_match_receive(match, record, ignore);
    fcx_posted_append(&match->posted, record, ignore);
    return 0;
}
