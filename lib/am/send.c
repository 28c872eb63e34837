/* Packing messages, and sending packs as credit allows. */
#include "am/channel.h"

#include "core/error.h"

#include <inttypes.h>
#include <string.h>

#define PACK_FOOTPRINT (sizeof(struct fcx_pack) + FCX_AM_MAX_PACK)

/* A limit is tested before a pack is taken, so steady traffic goes past it by this many. */
#define PACKS_PAST_LIMIT 2

FCX_INLINE void recycle(struct fcx_am *am, struct fcx_pack *pack)
{
    struct fcx_am_channel *channel = fcx_ep_peer_slot(am->ep, pack->peer, FCX_AM_SLOT);
    if (fcx_likely(channel && channel->packs)) {
        channel->packs--;
        am->outgoing -= PACK_FOOTPRINT;
        am->has_new_room = true;
    }
    /* Spare packs are kept up to what steady traffic needs, and a burst's are freed. */
    if (am->counters.memory > fcx_am_eighths(am, FCX_AM_PAUSE_LIMIT + FCX_AM_RECEIVE_SHARE) +
                                  PACKS_PAST_LIMIT * PACK_FOOTPRINT)
        fcx_pack_free(pack);
    else
        /* At the front, so that it is taken again while it is still in the cache. */
        fcx_pack_put_on_free_list(am->spare.next, pack);
}

static void drop(struct fcx_am *am, struct fcx_pack *pack)
{
    struct fcx_am_run run;
    for (size_t offset = sizeof(struct fcx_am_header);
         fcx_am_read_run(pack->bytes, pack->len, offset, &run); offset += fcx_am_run_size(&run))
        am->counters.dropped += run.id < FABCTX_AM_IDS ? run.count : 0;
    recycle(am, pack);
}

/* The endpoint announces a lost peer. Any other error would go unseen, so progress gives it. */
static void fail_pack(struct fcx_am *am, struct fcx_pack *pack, int status)
{
    if (status != -ECONNRESET && status != -ECANCELED && status != -ENOENT)
        fcx_defer_error(
            fcx_ep_core(am->ep),
            fcx_fail(-EIO, "a pack of active messages was lost: %s", fabctx_last_error()));
    pack->len = fcx_am_unfold(pack->bytes, pack->len);
    drop(am, pack);
}

static void sent(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_pack *pack = fabctx_container_of(req, struct fcx_pack, req);
    if (event->status)
        fail_pack(pack->am, pack, event->status);
    else
        recycle(pack->am, pack);
}

FCX_INLINE struct fcx_pack *take_pack(struct fcx_am *am, struct fcx_am_channel *channel)
{
    static const struct fabctx_req_ops ops = {.name = "pack", .complete = sent};
    struct fcx_pack *pack;
    if (fcx_list_empty(&am->spare)) {
        pack = fcx_pack_new(am, FCX_AM_MAX_PACK, &ops);
        if (!pack)
            return NULL;
    } else {
        pack = fcx_pack_at(am->spare.next);
        fcx_list_remove(&pack->link);
        FCX_UNPOISON(pack->bytes, pack->capacity);
    }
    pack->len = sizeof(struct fcx_am_header);
    pack->peer = channel->peer;
    channel->packs++;
    am->outgoing += PACK_FOOTPRINT;
    am->recheck |= fcx_am_past(am, FCX_AM_PAUSE_LIMIT);
    return pack;
}

static bool has_credit(const struct fcx_am_channel *channel)
{
    return channel->position - channel->acknowledged < channel->window;
}

/* Packs request an acknowledgement at half the window. If the peer then states a smaller window,
 * credit may be gone with no request under way. */
static bool must_request_ack(const struct fcx_am_channel *channel)
{
    return !has_credit(channel) && !channel->ack_requested;
}

/* A header alone does not count its own pack. Else the header that is to withdraw FCX_AM_BUSY could
 * set it again, for ever. */
static bool is_busy(const struct fcx_am *am, bool has_messages)
{
    return fcx_unlikely(fcx_am_past(am, FCX_AM_BUSY_LIMIT)) &&
           (has_messages || am->outgoing - PACK_FOOTPRINT >= fcx_am_eighths(am, FCX_AM_BUSY_LIMIT));
}

static void transmit(struct fcx_am *am, struct fcx_am_channel *channel, struct fcx_pack *pack)
{
    bool has_messages = pack->len > sizeof(struct fcx_am_header);
    channel->our_flags =
        (is_busy(am, has_messages) ? FCX_AM_BUSY : 0) | (channel->paused ? FCX_AM_PAUSED : 0);
    if (channel->our_flags & FCX_AM_BUSY)
        fcx_list_append_once(&am->signalled_busy, &channel->signalled_busy);
    channel->owes_header = false;
    channel->position += fcx_am_cost(pack->len);
    bool running_out = has_messages
                           ? channel->position - channel->acknowledged >= channel->window / 2
                           : must_request_ack(channel);
    if (running_out) {
        channel->ack_requested = true;
        channel->ack_request_position = channel->position;
    }
    *(struct fcx_am_header *)pack->bytes = (struct fcx_am_header){
        .version = FCX_AM_VERSION,
        .flags = channel->our_flags | (running_out ? FCX_AM_ACK_NOW : 0),
        .rank_and_window = htole32(fcx_am_rank_and_window(fcx_ep_attrs(am->ep)->rank, am->window)),
        .position = htole32(channel->position),
        .ack = htole32(channel->handled),
    };
    am->counters.packs += has_messages;
    pack->len = fcx_am_fold(pack->bytes, pack->len);

    int result =
        fcx_ep_post_untagged(am->ep, &pack->req, channel->peer, pack->bytes, pack->len, pack->mem);
    if (result == FCX_DONE)
        recycle(am, pack);
    else if (result < 0)
        fail_pack(am, pack, result);
    else if (!has_messages)
        fcx_record_set(fcx_record_of(&pack->req), FCX_NOT_DRAINED);
}

static void end_run(struct fcx_am_channel *channel)
{
    if (channel->run)
        channel->run->count = htole16((uint16_t)channel->run_count);
}

static struct fcx_pack *close_pack(struct fcx_am_channel *channel)
{
    struct fcx_pack *pack = channel->open;
    end_run(channel);
    pack->len = (size_t)(channel->cursor - pack->bytes);
    channel->open = NULL;
    channel->cursor = channel->end = NULL;
    channel->run = NULL;
    return pack;
}

FCX_INLINE void send_queued(struct fcx_am *am, struct fcx_am_channel *channel)
{
    while (!fcx_list_empty(&channel->queued) && has_credit(channel)) {
        struct fcx_pack *pack = fcx_pack_at(channel->queued.next);
        fcx_list_remove(&pack->link);
        transmit(am, channel, pack);
    }
}

/* Without credit the open pack stays open, and accept_pack lists the channel again later. */
static void send_channel(struct fcx_am *am, struct fcx_am_channel *channel)
{
    fcx_list_detach(&channel->sending);
    send_queued(am, channel);
    if (channel->open && has_credit(channel))
        transmit(am, channel, close_pack(channel));
    if (!(channel->owes_header || must_request_ack(channel)) ||
        fcx_ep_peer(am->ep, channel->peer)->flags & FCX_PEER_GONE)
        return;
    struct fcx_pack *pack = take_pack(am, channel);
    if (pack)
        transmit(am, channel, pack);
    else
        fcx_list_append_once(&am->sending, &channel->sending);
}

void fcx_am_send_due(struct fcx_am *am)
{
    if (fcx_unlikely(!fcx_list_empty(&am->signalled_busy)) && !fcx_am_past(am, FCX_AM_BUSY_LIMIT)) {
        FCX_FOR_EACH (link, &am->signalled_busy) {
            struct fcx_am_channel *channel =
                fabctx_container_of(link, struct fcx_am_channel, signalled_busy);
            fcx_list_detach(link);
            channel->owes_header |= (channel->our_flags & FCX_AM_BUSY) != 0;
            fcx_list_append_once(&am->sending, &channel->sending);
        }
    }
    /* A channel that finds no memory puts itself back on the list, so stop at the present end. */
    for (struct fcx_link *last = am->sending.prev, *link = &am->sending; link != last;) {
        link = am->sending.next;
        send_channel(am, fabctx_container_of(link, struct fcx_am_channel, sending));
    }
}

void fcx_am_drop_outgoing(struct fcx_am *am, struct fcx_am_channel *channel)
{
    if (channel->open)
        drop(am, close_pack(channel));
    FCX_FOR_EACH (link, &channel->queued)
        drop(am, fcx_pack_at(link));
    fcx_list_init(&channel->queued);
    /* The provider may keep the other packs until close. They stop counting now, or they could use
     * up the memory that other peers need. */
    am->outgoing -= channel->packs * PACK_FOOTPRINT;
    channel->packs = 0;
    channel->ack_requested = false;
    am->has_new_room = true;
}

FCX_INLINE int begin_pack(struct fcx_am *am, struct fcx_am_channel *channel)
{
    channel->open = take_pack(am, channel);
    if (!channel->open)
        return -ENOMEM;
    channel->cursor = channel->open->bytes + sizeof(struct fcx_am_header);
    channel->end = channel->open->bytes + FCX_AM_MAX_PACK;
    fcx_list_append_once(&am->sending, &channel->sending);
    return 0;
}

static FCX_OUT_OF_LINE int open_pack(struct fcx_am *am, struct fcx_am_channel *channel,
                                     bool may_refuse)
{
    if (channel->open)
        fcx_list_append(&channel->queued, &close_pack(channel)->link);
    send_queued(am, channel);
    /* The memory may be taken by open packs that are nearly empty, and sending those frees it. */
    if (fcx_am_past(am, FCX_AM_ACCEPT_LIMIT))
        fcx_am_send_due(am);
    if (may_refuse && (!fcx_list_empty(&channel->queued) || channel->their_flags & FCX_AM_BUSY ||
                       fcx_am_past(am, FCX_AM_ACCEPT_LIMIT))) {
        fcx_describe_fixed("fabctx_am_send: the buffers are full; make progress, then try again");
        am->refused = true;
        return -EAGAIN;
    }
    return begin_pack(am, channel);
}

FCX_INLINE bool continues_run(const struct fcx_am_channel *channel, unsigned id, size_t len)
{
    return id == channel->run_id && len == channel->run_len &&
           (uintptr_t)channel->cursor + channel->run_stride <= (uintptr_t)channel->end;
}

FCX_INLINE void append(struct fcx_am_channel *channel, const void *payload, size_t len)
{
    char *to = channel->cursor;
    size_t stride = channel->run_stride;
    channel->cursor = to + stride;
    channel->run_count++;
    if (len == sizeof(uint64_t)) {
        memcpy(to, payload, sizeof(uint64_t));
        return;
    }
    /* The padding would otherwise carry what the buffer held before. */
    memset(to + stride - sizeof(uint64_t), 0, sizeof(uint64_t));
    if (len)
        memcpy(to, payload, len);
}

/* For a message that does not continue the open run. */
FCX_INLINE int begin_run(struct fcx_am *am, struct fcx_am_channel *channel, unsigned id, size_t len,
                         bool control)
{
    size_t stride = fcx_am_stride(len);
    int status = 0;
    if (!channel->packs && !(channel->their_flags & FCX_AM_BUSY) &&
        !fcx_am_past(am, FCX_AM_ACCEPT_LIMIT))
        status = begin_pack(am, channel);
    else if (!channel->open ||
             sizeof(struct fcx_am_run) + stride > (size_t)(channel->end - channel->cursor))
        status = open_pack(am, channel, !control && !fcx_in_callback(fcx_ep_core(am->ep)));
    if (status)
        return status;
    end_run(channel);
    channel->run = (struct fcx_am_run *)channel->cursor;
    *channel->run = (struct fcx_am_run){.id = htole16((uint16_t)id), .len = htole16((uint16_t)len)};
    channel->cursor += sizeof(struct fcx_am_run);
    channel->run_id = id;
    channel->run_len = len;
    channel->run_stride = stride;
    channel->run_count = 0;
    return 0;
}

/* The message has been checked. */
static FCX_OUT_OF_LINE int enqueue_on(struct fcx_am *am, struct fcx_am_channel *channel,
                                      unsigned id, const void *payload, size_t len)
{
    bool control = id >= FABCTX_AM_IDS;
    int status = continues_run(channel, id, len) ? 0 : begin_run(am, channel, id, len, control);
    if (status)
        return status;
    am->counters.sent += !control;
    append(channel, payload, len);
    return 0;
}

static int enqueue(struct fcx_am *am, uint32_t peer, unsigned id, const void *payload, size_t len)
{
    struct fcx_am_channel *channel = fcx_am_channel_of(am, peer);
    return channel ? enqueue_on(am, channel, id, payload, len) : -ENOMEM;
}

int fcx_am_send_control(struct fabctx_ep *ep, uint32_t peer, unsigned id, const void *payload,
                        size_t len)
{
    if (!fcx_ep_transport(ep))
        return fcx_fail(-ESHUTDOWN, "the endpoint is closed");
    int status = fcx_ep_check_peer(ep, "cannot send", peer);
    return status ? status : enqueue(fcx_am_of(ep), peer, FABCTX_AM_IDS + id, payload, len);
}

static int send_locked(struct fabctx_ep *ep, fabctx_peer to, unsigned id, const void *payload,
                       size_t len)
{
    static const char call[] = "fabctx_am_send";
    if (id >= FABCTX_AM_IDS)
        return fcx_fail(-EINVAL, "%s: the id is %u; ids must be below %d", call, id, FABCTX_AM_IDS);
    if (len > FCX_AM_MAX_PAYLOAD)
        return fcx_fail(-EMSGSIZE,
                        "%s: %zu bytes are more than the %d of `max_am`; use fabctx_send", call,
                        len, FCX_AM_MAX_PAYLOAD);
    if (len && !payload)
        return fcx_fail_null(call, "the payload");
    int status = fcx_refuse_closing(fcx_ep_core(ep), call);
    if (!status)
        status = fcx_ep_check_peer(ep, call, to);
    if (status)
        return status;
    if (!fcx_ep_peer(ep, to)->domain_id)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: peer %" PRIu64 " does not use fabctx; send it tagged messages", call,
                        to);
    return enqueue(fcx_am_of(ep), (uint32_t)to, id, payload, len);
}

static FCX_SAME_ARGUMENTS int send_slow(struct fabctx_ep *ep, fabctx_peer to, unsigned id,
                                        const void *payload, size_t len)
{
    if (!ep)
        return fcx_fail_null("fabctx_am_send", "the endpoint");
    int status = fcx_ep_require(ep, "fabctx_am_send", FABCTX_AM);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    return fcx_end_call(fcx_ep_core(ep), send_locked(ep, to, id, payload, len));
}

int fabctx_am_send(struct fabctx_ep *ep, fabctx_peer to, unsigned id, const void *payload,
                   size_t len)
{
    const unsigned handled = FCX_NEEDS_TRACE | FCX_NEEDS_MR | FCX_NEEDS_ENVELOPE;
    if (fcx_unlikely(!ep) || !fcx_fast_path_open(fcx_ep_core(ep), handled) ||
        fcx_unlikely(to >= fcx_ep_peers(ep)->count))
        return send_slow(ep, to, id, payload, len);
    struct fcx_am_channel *channel = fcx_ep_peer_slot(ep, to, FCX_AM_SLOT);
    if (fcx_unlikely(!channel) || fcx_unlikely(id >= FABCTX_AM_IDS) ||
        fcx_unlikely(!payload && len))
        return send_slow(ep, to, id, payload, len);
    /* A message that continues a run needs no other checks: the run's first one passed them. */
    if (fcx_unlikely(!continues_run(channel, id, len))) {
        const struct fcx_peer *peer = fcx_ep_peer(ep, to);
        struct fcx_am *am = fcx_am_of(ep);
        if (len > am->max_payload || !am->max_payload || peer->flags & FCX_PEER_GONE ||
            !peer->domain_id)
            return send_slow(ep, to, id, payload, len);
        return enqueue_on(am, channel, id, payload, len);
    }
    fcx_am_of(ep)->counters.sent++;
    append(channel, payload, len);
    return 0;
}

void fcx_am_push(struct fabctx_ep *ep)
{
    if (fcx_ep_transport(ep))
        fcx_am_send_due(fcx_am_of(ep));
}

int fabctx_am_flush(struct fabctx_ep *ep)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    fcx_am_push(ep);
    return fcx_end_call(fcx_ep_core(ep), 0);
}
