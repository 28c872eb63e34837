/* Receiving packs, finding their channels, and putting them in order. */
#include "channel/channel.h"

#include "core/error.h"

/* A service must not be stopped by what a stranger sends, so there that is only counted. */
void fcx_report_malformed(struct fcx_channels *channels, const char *fault, bool from_peer)
{
    channels->counters.malformed++;
    if (from_peer || !channels->on_arrival)
        fcx_defer_error(fcx_ep_core(channels->ep),
                        fcx_fail(-EBADMSG,
                                 "a pack of active messages was dropped because %s; is every "
                                 "peer on the same fabctx release?",
                                 fault));
}

void fcx_arrive(struct fcx_channels *channels, struct fcx_pack *pack, size_t len)
{
    if (!fcx_read_pack(pack->bytes, &len, &pack->header, &pack->introduction)) {
        fcx_report_malformed(channels, "its header is not one of version 2", false);
        fcx_pack_release(channels, pack);
        return;
    }
    pack->len = len;
    pack->has_messages = pack->introduction.kind == FCX_DATA &&
                         (len > sizeof(pack->header) || pack->header.flags & FCX_PACK_LONE);
    pack->offset = pack->matched_offset =
        pack->header.version == FCX_BRIEF ? sizeof(struct fcx_brief_header) : sizeof(pack->header);
    pack->skipped = pack->matched_count = 0;
    pack->has_handlers = false;
    struct fcx_link *before = channels->arrivals.prev;
    while (before != &channels->arrivals && fcx_pack_at(before)->serial > pack->serial)
        before = before->prev;
    fcx_list_append(before->next, &pack->link);
    fcx_ask_for_progress(channels);
}

FCX_INLINE void take_credit(struct fcx_channel *channel, const struct fcx_pack_header *header)
{
    channel->window = header->window * FCX_WINDOW_UNIT;
    /* Positions wrap round, so they are compared as distances from a known one. */
    if (header->ack - channel->acknowledged <= channel->position - channel->acknowledged)
        channel->acknowledged = header->ack;
    if (channel->ack_requested && channel->position - channel->acknowledged <=
                                      channel->position - channel->ack_request_position)
        channel->ack_requested = false;
}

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
    take_credit(channel, &header);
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
        fcx_defer_error(fcx_ep_core(channels->ep),
                        fcx_fail(-EIO, "cannot receive active messages: %s", fabctx_last_error()));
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
    fcx_arrive(channels, pack, event->len);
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

/* The short cut of a pack that is next on a steady channel, and has one run or one lone message of
 * the matcher's. If this gives false, the matcher has taken the first `*taken` messages. */
FCX_INLINE bool match_at_once(struct fcx_channels *channels, const struct fcx_pack *pack,
                              size_t len, unsigned *taken)
{
    bool is_brief = *pack->bytes & FCX_BRIEF;
    struct fcx_pack_header header =
        is_brief ? fcx_read_brief_header(pack->bytes)
                 : fcx_swap_header(*(const struct fcx_pack_header *)pack->bytes);
    struct fcx_channel *channel = fcx_table_find(&channels->table, header.to);
    if (len < sizeof(header) || !channel || !channel->steady || !fcx_list_empty(&channel->inbox) ||
        !fcx_ep_transport(channels->ep))
        return false;

    size_t offset = is_brief ? sizeof(struct fcx_brief_header) : sizeof(header);
    struct fcx_run run = {.id = header.lone_id, .len = (uint16_t)(len - offset), .count = 1};
    unsigned surcharge = 0;
    if (is_brief) {
        header.position = fcx_widen_position(header.position, channel->arrived);
    } else if (header.version != FCX_CHANNEL_VERSION || !header.window) {
        return false;
    } else if (header.flags != (FCX_PACK_MATCHER | FCX_PACK_LONE)) {
        if ((header.flags & ~FCX_PACK_ACK_NOW) != FCX_PACK_MATCHER ||
            !fcx_read_run(pack->bytes, len, offset, &run) || run.id < FCX_MATCHER_RUNS ||
            offset + fcx_run_size(&run) != len)
            return false;
        run.id -= FCX_MATCHER_RUNS;
        offset += sizeof(run);
        surcharge = header.surcharge;
    }
    if (header.position - fcx_cost(len, surcharge) != channel->arrived)
        return false;

    int count = channels->matcher->take(channel->head.match, run.id, pack->bytes + offset, run.len,
                                        fcx_stride(run.len), run.count);
    if (fcx_unlikely(count != run.count)) {
        *taken = count > 0 ? (unsigned)count : 0;
        return false;
    }
    channel->arrived = channel->handled = header.position;
    if (is_brief)
        return true;
    take_credit(channel, &header);
    channels->has_new_room = true;
    if (channel->open || !fcx_list_empty(&channel->queued))
        fcx_channel_wake(channels, channel);
    if (header.flags & FCX_PACK_ACK_NOW)
        fcx_owe_header(channels, channel);
    return true;
}

static void received_with_matcher(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_pack *pack = take_back(req);
    struct fcx_channels *channels = pack->channels;
    /* If others are READY, this may be running from their loop. */
    bool none_ready = fcx_list_empty(&fcx_ep_core(channels->ep)->ready);
    unsigned taken = 0;
    if (fcx_likely(!event->status) && (match_at_once(channels, pack, event->len, &taken) ||
                                       handle_at_once(channels, pack, event->len))) {
        post_next_round(channels, pack);
        if (none_ready)
            fcx_ep_deliver_ready(channels->ep);
    } else if (taken) {
        fcx_arrive(channels, pack, event->len);
        pack->matched_count = taken;
    } else {
        receive_slowly(channels, pack, event);
    }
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

struct fcx_pack *fcx_free_receive_buffer(struct fcx_channels *channels, struct fcx_pack *pack)
{
    struct fcx_pack *copy = pack->is_copy ? NULL : fcx_pack_copy(channels, pack);
    if (!copy)
        return pack;
    fcx_list_append(&pack->link, &copy->link);
    fcx_list_remove(&pack->link);
    fcx_pack_release(channels, pack);
    return copy;
}

/* What becomes of an arrival. */
enum outcome {
    WAITS,
    NO_MEMORY, /* so do all later ones, which might need its channel */
    ENDS,
    KEPT /* in an inbox */
};

/* Providers match in order, but may complete in any. */
static bool may_have_overtaken(const struct fcx_channels *channels, const struct fcx_pack *pack)
{
    return !fcx_list_empty(&channels->posted) &&
           fcx_pack_at(channels->posted.next)->serial < pack->serial;
}

static enum outcome reject(struct fcx_channels *channels, struct fcx_channel *channel, int status)
{
    if (status == -EBADMSG)
        fcx_report_malformed(channels, "a tagged message in it is malformed",
                             channel->peer != FCX_NO_PEER);
    if (channel->peer == FCX_NO_PEER)
        fcx_turn_away(channels, channel, status == -EBADMSG ? FCX_BYE_MISMATCH : FCX_BYE_EVICTED);
    else
        fcx_channel_end(channels, channel, "it has sent a malformed tagged message");
    return ENDS;
}

static enum outcome accept_pack(struct fcx_channels *channels, struct fcx_channel *channel,
                                struct fcx_pack *pack)
{
    if (pack->header.flags & FCX_PACK_MATCHER && pack->has_messages) {
        int status = fcx_pass_to_matcher(channels, channel, pack);
        if (status)
            return status == -ENOMEM ? NO_MEMORY : reject(channels, channel, status);
        pack->has_messages = pack->has_handlers;
    }
    /* Its sender may never be added, and must not keep a receive buffer. */
    if (pack->has_messages && channel->peer == FCX_NO_PEER) {
        pack = fcx_free_receive_buffer(channels, pack);
        if (!pack->is_copy)
            return NO_MEMORY;
    }
    const struct fcx_pack_header *header = &pack->header;
    channel->arrived = header->position;
    channel->to =
        channel->peer == FCX_NO_PEER && !channel->hello ? channel->to : channel->their_token;
    if (!channel->sending_ended)
        channel->their_flags = header->flags & FCX_PACK_STATE;
    take_credit(channel, header);
    fcx_channel_update(channel);
    channels->has_new_room = true;
    if (channel->open || !fcx_list_empty(&channel->queued))
        fcx_channel_wake(channels, channel);
    if (pack->has_messages) {
        fcx_list_remove(&pack->link);
        fcx_list_append(&channel->inbox, &pack->link);
        if (channel->peer != FCX_NO_PEER)
            fcx_channel_schedule(channels, channel);
        return KEPT;
    }
    /* A header without messages takes effect at once, or is merged into the last pack that waits.
     * Else such headers would pile up while the channel is paused. */
    if (fcx_list_empty(&channel->inbox)) {
        channel->handled = header->position;
        if (header->flags & FCX_PACK_ACK_NOW)
            fcx_owe_header(channels, channel);
    } else {
        struct fcx_pack_header *last = &fcx_pack_at(channel->inbox.prev)->header;
        last->position = header->position;
        last->flags |= header->flags & FCX_PACK_ACK_NOW;
    }
    return ENDS;
}

static struct fcx_channel *find_channel(const struct fcx_channels *channels,
                                        const struct fcx_pack *pack)
{
    const struct fcx_introduction *introduction = &pack->introduction;
    struct fcx_channel *channel = fcx_table_find(&channels->table, pack->header.to);
    if (!introduction->from)
        return channel;
    /* A refusal may come in place of a hello. */
    if (channel && introduction->kind == FCX_GOODBYE &&
        !(introduction->token && channel->their_token))
        return channel;
    if (!pack->header.to) {
        do
            channel = fcx_table_next(&channels->table, introduction->from, channel);
        while (channel && channel->their_token != introduction->token);
    }
    bool matches = channel && channel->incarnation == introduction->from &&
                   channel->their_token == introduction->token;
    return matches ? channel : NULL;
}

static enum outcome sort_hello(struct fcx_channels *channels, struct fcx_channel *channel,
                               struct fcx_pack *pack)
{
    if (fcx_take_hello(channels, pack, &channel))
        return NO_MEMORY;
    return channel ? accept_pack(channels, channel, pack) : ENDS;
}

/* For a pack that has no channel: whether the hello that starts one may still be completing. */
static bool may_precede_hello(const struct fcx_channels *channels, const struct fcx_pack *pack)
{
    return pack->introduction.from && may_have_overtaken(channels, pack) &&
           channels->waiting <= fcx_part(channels, FCX_WAITING_LIMIT);
}

/* The channel was evicted or removed, or belonged to an earlier endpoint at this address. */
static enum outcome sort_stray(struct fcx_channels *channels, const struct fcx_pack *pack)
{
    const struct fcx_introduction *introduction = &pack->introduction;

    if (introduction->kind >= FCX_HELLO)
        fcx_send_refusal(channels, pack, FCX_BYE_UNKNOWN);
    if (!introduction->from || !pack->has_messages || pack->header.to)
        return ENDS;
    /* A peer that has never heard from us would not learn for long that its messages vanish. */
    fabctx_peer peer =
        fcx_peers_search(fcx_ep_peers(channels->ep), FCX_BY_INCARNATION, introduction->from);
    struct fcx_channel *channel =
        peer == FABCTX_PEER_ANY ? NULL : fcx_channel_of(channels, (uint32_t)peer);
    if (channel && !channel->their_token) {
        channel->to = channel->their_token = introduction->token;
        channel->owes_goodbye = channel->is_service = true;
        fcx_channel_end(channels, channel,
                        "its first active messages were dropped before it was added");
    }
    return ENDS;
}

static void take_source_port(struct fcx_channels *channels, const struct fcx_channel *channel,
                             const struct fcx_introduction *introduction)
{
    struct fcx_transport *transport = fcx_ep_transport(channels->ep);
    if (introduction->to && introduction->port && channel->peer != FCX_NO_PEER && transport &&
        transport->ops.peer_source_port)
        transport->ops.peer_source_port(transport, fcx_ep_peer(channels->ep, channel->peer)->handle,
                                        (uint16_t)introduction->port);
}

static void complete_brief_header(struct fcx_pack_header *header, const struct fcx_channel *channel)
{
    header->position = fcx_widen_position(header->position, channel->arrived);
    header->window = (uint8_t)(channel->window / FCX_WINDOW_UNIT);
    header->ack = channel->acknowledged;
}

static uint32_t cost_of(const struct fcx_pack *pack)
{
    if (!pack->has_messages)
        return pack->introduction.kind != FCX_GOODBYE;
    return fcx_cost(pack->len, pack->header.flags & FCX_PACK_LONE ? 0 : pack->header.surcharge);
}

static enum outcome sort_pack(struct fcx_channels *channels, struct fcx_pack *pack)
{
    const struct fcx_introduction *introduction = &pack->introduction;
    unsigned kind = introduction->kind;
    bool is_hello = kind == FCX_HELLO || kind == FCX_KNOCK;
    if (introduction->to && introduction->to != fcx_ep_attrs(channels->ep)->incarnation) {
        if (kind >= FCX_HELLO)
            fcx_send_refusal(channels, pack, FCX_BYE_UNKNOWN);
        return ENDS;
    }
    struct fcx_channel *channel = find_channel(channels, pack);
    if (!channel && is_hello && !introduction->continues)
        return sort_hello(channels, NULL, pack);
    if (!channel)
        return may_precede_hello(channels, pack) ? WAITS : sort_stray(channels, pack);
    if (kind == FCX_PROBE && channel->sending_ended)
        fcx_send_refusal(channels, pack, FCX_BYE_FAILED);
    if (channel->receiving_ended || pack->serial < channel->hello_serial)
        return ENDS;
    if (kind == FCX_PROBE)
        take_source_port(channels, channel, introduction);

    if (pack->header.version == FCX_BRIEF)
        complete_brief_header(&pack->header, channel);
    uint32_t cost = cost_of(pack);
    bool follows = channel->heard && pack->header.position - cost == channel->arrived;
    /* A goodbye waits in no queue, so the hello of a later add can pass it. */
    if (kind == FCX_GOODBYE && introduction->goodbye == FCX_BYE_RESTART && channel->heard &&
        (int32_t)(pack->header.position - channel->arrived) < 0)
        return ENDS;
    bool has_no_place = is_hello ? !channel->heard : kind == FCX_GOODBYE && !introduction->token;
    if (!follows && (!has_no_place || introduction->continues) &&
        may_have_overtaken(channels, pack))
        return WAITS;
    /* These two may follow packs that a removal has cancelled. */
    if (is_hello && (follows || has_no_place || !introduction->continues))
        return sort_hello(channels, channel, pack);
    if (kind == FCX_GOODBYE)
        fcx_channel_take_goodbye(channels, channel, introduction->goodbye, pack->header.ack);
    else if (follows)
        return accept_pack(channels, channel, pack);
    else
        fcx_channel_end(channels, channel, "a pack of its active messages was lost");
    return ENDS;
}

static void sort_arrivals(struct fcx_channels *channels)
{
    bool stopped = false;
    FCX_FOR_EACH (link, &channels->arrivals) {
        struct fcx_pack *pack = fcx_pack_at(link);
        enum outcome outcome = stopped ? WAITS : sort_pack(channels, pack);
        stopped |= outcome == NO_MEMORY;
        if (outcome == ENDS) {
            fcx_list_remove(link);
            fcx_pack_release(channels, pack);
        } else if (outcome != KEPT) {
            fcx_free_receive_buffer(channels, pack);
        }
        if (fcx_unlikely(channels->waiting) && !channels->recheck_unknown)
            fcx_evict(channels);
    }
}

void fcx_receive_due(struct fcx_channels *channels)
{
    sort_arrivals(channels);
    if (fcx_unlikely(channels->recheck_unknown))
        fcx_offer_unknown(channels);
    fcx_handle_due(channels);
}
