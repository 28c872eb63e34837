/* The receive buffers: posting them, and the short cuts by which a pack that is next on its channel
 * is dealt with in its completion. */
#include "channel/channel.h"

#include "core/error.h"

/* A lone message that is next on a channel where nothing waits goes straight to its handler. */
FCX_INLINE bool handle_at_once(struct fcx_channels *channels, const struct fcx_pack *pack,
                               size_t len)
{
    struct fcx_pack_header header = fcx_swap_header(*(const struct fcx_pack_header *)pack->bytes);
    if (header.version != FCX_CHANNEL_VERSION || header.flags != FCX_PACK_LONE || !header.window ||
        len - sizeof(header) > FCX_LEAST_COST - sizeof(header))
        return false;
    struct fcx_channel *channel = fcx_table_find(&channels->table, header.to);
    const struct fcx_handler *handler = &channels->handlers[header.lone_id];
    struct fcx_dispatcher *d = fcx_ep_core(channels->ep);
    if (!channel || !channel->steady || channel->held ||
        header.position - FCX_LEAST_COST != channel->arrived || !fcx_list_empty(&channel->inbox) ||
        !handler->run || d->closing)
        return false;
    channel->arrived = channel->handled = header.position;
    fcx_take_credit(channel, &header);
    channels->current = channel;
    fcx_run_handler(channels, handler, channel->peer, pack->bytes + sizeof(header),
                    len - sizeof(header), 1, true);
    channels->current = NULL;
    return true;
}

static void receive_failed(struct fcx_channels *channels, int status)
{
    channels->lost_pack |= status == -EIO;
    if (status == -EMSGSIZE)
        fcx_report_malformed(channels, "it is too long", false);
    else if (status == -EIO && !channels->on_arrival)
        fcx_defer_error(
            fcx_ep_core(channels->ep),
            fcx_fail(-EIO, "cannot receive packs of messages: %s", fabctx_last_error()));
}

static FCX_OUT_OF_LINE void receive_slowly(struct fcx_channels *channels, struct fcx_pack *pack,
                                           const struct fabctx_event *event)
{
    if (event->status) {
        receive_failed(channels, event->status);
        fcx_pack_release(channels, pack);
        return;
    }
    bool introduced = ((const struct fcx_pack_header *)pack->bytes)->flags & FCX_PACK_INTRODUCED;
    fcx_arrive(channels, pack, event->len, 0);
    /* A tagged message in the same batch must find its sender added. */
    if (introduced && fcx_ep_transport(channels->ep))
        fcx_receive_due(channels);
}

FCX_INLINE struct fcx_pack *take_back(struct fabctx_req *req)
{
    struct fcx_pack *pack = fabctx_container_of(req, struct fcx_pack, req);
    fcx_list_remove(&pack->link);
    pack->channels->completed_serial = pack->serial;
    return pack;
}

/* The caller may reply before the next round, and that need not wait for the new post. */
FCX_INLINE void post_next_round(struct fcx_channels *channels, struct fcx_pack *pack)
{
    fcx_ep_ask_for_progress(channels->ep, FCX_WORK_NEXT_ROUND);
    fcx_list_append(&channels->unposted, &pack->link);
    FCX_POISON(pack->bytes, pack->capacity);
}

static void received(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_pack *pack = take_back(req);
    struct fcx_channels *channels = pack->channels;
    if (fcx_likely(!event->status) && handle_at_once(channels, pack, event->len))
        post_next_round(channels, pack);
    else
        receive_slowly(channels, pack, event);
}

/* A pack of the matcher's that is next on a steady channel, and has one run or one lone message. */
struct next_pack {
    struct fcx_channel *channel;
    struct fcx_pack_header header;
    struct fcx_run run; /* its `id` is the kind */
    const char *bytes;
};

/* Returns whether it is one. With `lone_only`, a constant, it must have a lone message. */
FCX_INLINE bool read_next_pack(const struct fcx_channels *channels, const struct fcx_pack *pack,
                               size_t len, uint64_t word, bool lone_only, struct next_pack *next)
{
    struct fcx_pack_header *header = &next->header;
    *header = word ? fcx_header_of_word(word)
                   : fcx_swap_header(*(const struct fcx_pack_header *)pack->bytes);
    struct fcx_channel *channel = next->channel = fcx_table_find(&channels->table, header->to);
    if (!channel || !channel->steady || !fcx_list_empty(&channel->inbox))
        return false;
    size_t offset = word ? 0 : sizeof(*header);
    unsigned surcharge = 0;
    next->run =
        (struct fcx_run){.id = header->lone_id, .len = (uint16_t)(len - offset), .count = 1};
    if (word) {
        header->position = fcx_widen_position(header->position, channel->arrived);
    } else if (header->version != FCX_CHANNEL_VERSION || !header->window || len < offset) {
        return false;
    } else if (header->flags != (FCX_PACK_MATCHER | FCX_PACK_LONE)) {
        if (lone_only || (header->flags & ~FCX_PACK_ACK_NOW) != FCX_PACK_MATCHER ||
            !fcx_read_run(pack->bytes, len, offset, &next->run) ||
            next->run.id < FCX_MATCHER_RUNS || offset + fcx_run_size(&next->run) != len)
            return false;
        next->run.id -= FCX_MATCHER_RUNS;
        offset += sizeof(next->run);
        surcharge = header->surcharge;
    }
    next->bytes = pack->bytes + offset;
    return header->position - fcx_cost(len, surcharge) == channel->arrived;
}

/* If this gives false, the matcher has taken the first `*taken` messages. */
static bool match_at_once(struct fcx_channels *channels, const struct fcx_pack *pack, size_t len,
                          uint64_t word, unsigned *taken)
{
    struct next_pack next;
    if (!fcx_ep_transport(channels->ep) || !read_next_pack(channels, pack, len, word, false, &next))
        return false;
    struct fcx_channel *channel = next.channel;
    int count = channels->matcher->take(channel->head.match, next.run.id, next.bytes, next.run.len,
                                        fcx_stride(next.run.len), next.run.count);
    if (fcx_unlikely(count != next.run.count)) {
        *taken = count > 0 ? (unsigned)count : 0;
        return false;
    }
    channel->arrived = channel->handled = next.header.position;
    if (word)
        return true;
    fcx_take_credit(channel, &next.header);
    channels->has_new_room = true;
    if (channel->open || !fcx_list_empty(&channel->queued))
        fcx_channel_wake(channels, channel);
    if (next.header.flags & FCX_PACK_ACK_NOW)
        fcx_owe_header(channels, channel);
    return true;
}

static FCX_OUT_OF_LINE void receive_for_matcher(struct fcx_channels *channels,
                                                struct fcx_pack *pack,
                                                const struct fabctx_event *event)
{
    uint64_t word = event->status ? 0 : event->tag & channels->word_mask;
    /* If others are READY, this may be running from their loop. */
    bool none_ready = fcx_list_empty(&fcx_ep_core(channels->ep)->ready);
    unsigned taken = 0;
    if (!event->status && (match_at_once(channels, pack, event->len, word, &taken) ||
                           (!word && handle_at_once(channels, pack, event->len)))) {
        post_next_round(channels, pack);
        if (none_ready)
            fcx_ep_deliver_ready(channels->ep);
    } else if (taken || word) {
        fcx_arrive(channels, pack, event->len, word);
        pack->matched_count = taken;
    } else {
        receive_slowly(channels, pack, event);
    }
}

/* The callback may free the channel, so that is brought up to date before it. */
FCX_INLINE bool deliver_at_once(struct fcx_channels *channels, const struct fcx_pack *pack,
                                size_t len, uint64_t word)
{
    struct next_pack next;
    if (!read_next_pack(channels, pack, len, word, true, &next) || next.run.id)
        return false;
    struct fcx_channel *channel = next.channel;
    if (!word) {
        if (channel->open || !fcx_list_empty(&channel->queued))
            return false;
        fcx_take_credit(channel, &next.header);
    }
    uint32_t arrived = channel->arrived;
    channel->arrived = channel->handled = next.header.position;
    if (fcx_likely(channels->matcher->deliver(channel->head.match, next.bytes, next.run.len)))
        return true;
    channel->arrived = channel->handled = arrived;
    return false;
}

static void received_with_matcher(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_pack *pack = take_back(req);
    struct fcx_channels *channels = pack->channels;
    uint64_t word = event->tag & channels->word_mask;
    if (fcx_likely(!event->status) && (word ? deliver_at_once(channels, pack, event->len, word)
                                            : deliver_at_once(channels, pack, event->len, 0)))
        post_next_round(channels, pack);
    else
        receive_for_matcher(channels, pack, event);
}

static const struct fabctx_req_ops *receive_ops(const struct fcx_channels *channels)
{
    static const struct fabctx_req_ops plain = {.name = "pack", .complete = received};
    static const struct fabctx_req_ops matching = {.name = "pack",
                                                   .complete = received_with_matcher};
    return fcx_ep_attrs(channels->ep)->features & FABCTX_MATCH ? &matching : &plain;
}

int fcx_provide_receives(struct fcx_channels *channels)
{

    size_t footprint = fcx_pack_footprint_for(FCX_MAX_PACK);
    size_t wanted = fcx_min(fcx_part(channels, FCX_RECEIVE_PART) / footprint, FCX_RECEIVES);
    /* One that a later receive passed a tick ago has a pack that its sender may never finish. */
    FCX_FOR_EACH (link, &channels->posted)
        wanted += fcx_pack_at(link)->serial < channels->completed_by_tick;
    channels->completed_by_tick = channels->completed_serial;
    while (channels->receives < wanted &&
           channels->counters.memory + footprint <= fcx_part(channels, FCX_SPARE_LIMIT)) {
        struct fcx_pack *pack = fcx_pack_new(channels, FCX_MAX_PACK, receive_ops(channels));
        if (!pack)
            return -ENOMEM;
        channels->receives++;
        fcx_pack_release(channels, pack);
    }
    return 0;
}

void fcx_post_receives(struct fcx_channels *channels)
{
    FCX_FOR_EACH (link, &channels->unposted) {
        struct fcx_pack *pack = fcx_pack_at(link);
        FCX_UNPOISON(pack->bytes, pack->capacity);
        int status = fcx_ep_post_untagged(channels->ep, &pack->req, FCX_NO_PEER, pack->bytes,
                                          pack->capacity, pack->mem);
        if (status) {
            fcx_defer_error(fcx_ep_core(channels->ep), -EIO);
            return;
        }
        pack->serial = ++channels->last_serial;
        fcx_list_remove(link);
        fcx_list_append(&channels->posted, link);
    }
}
