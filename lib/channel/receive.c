/* Finding the channels of packs that have arrived, and putting them in order. */
#include "channel/channel.h"

#include "core/error.h"

/* A service must not be stopped by what a stranger sends, so there that is only counted. */
void fcx_report_malformed(struct fcx_channels *channels, const char *fault, bool from_peer)
{
    channels->counters.malformed++;
    if (from_peer || !channels->on_arrival)
        fcx_defer_error(fcx_ep_core(channels->ep),
                        fcx_fail(-EBADMSG,
                                 "a pack of messages was dropped because %s; is every "
                                 "peer on the same fabctx release?",
                                 fault));
}

void fcx_arrive(struct fcx_channels *channels, struct fcx_pack *pack, size_t len, uint64_t word)
{
    if (word) {
        pack->header = fcx_header_of_word(word);
        pack->introduction = (struct fcx_introduction){0};
    } else if (!fcx_read_pack(pack->bytes, &len, &pack->header, &pack->introduction)) {
        fcx_report_malformed(channels, "its header is not one of version 2", false);
        fcx_pack_release(channels, pack);
        return;
    }
    pack->len = len;
    pack->has_messages = pack->introduction.kind == FCX_DATA &&
                         (len > sizeof(pack->header) || pack->header.flags & FCX_PACK_LONE);
    pack->offset = pack->matched_offset = word ? 0 : sizeof(pack->header);
    pack->skipped = pack->matched_count = 0;
    pack->has_handlers = false;
    struct fcx_link *before = channels->arrivals.prev;
    while (before != &channels->arrivals && fcx_pack_at(before)->serial > pack->serial)
        before = before->prev;
    fcx_list_append(before->next, &pack->link);
    fcx_ask_for_progress(channels);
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
    if (status == -ECONNRESET && channel->peer != FCX_NO_PEER) {
        fcx_channel_end(channels, channel, "a message of it lies in memory that cannot be mapped");
        return ENDS;
    }
    if (status == -EBADMSG)
        fcx_report_malformed(channels, "a tagged message in it is malformed",
                             channel->peer != FCX_NO_PEER);
    if (channel->peer == FCX_NO_PEER)
        fcx_turn_away(channels, channel, status == -EBADMSG ? FCX_BYE_MISMATCH : FCX_BYE_EVICTED);
    else
        fcx_channel_end(channels, channel, "it has sent a malformed tagged message");
    return ENDS;
}

static uint32_t cost_of(const struct fcx_pack *pack)
{
    if (!pack->has_messages)
        return pack->introduction.kind != FCX_GOODBYE;
    return fcx_cost(pack->len, pack->header.flags & FCX_PACK_LONE ? 0 : pack->header.surcharge);
}

static enum outcome accept_pack(struct fcx_channels *channels, struct fcx_channel *channel,
                                struct fcx_pack *pack)
{
    uint32_t cost = cost_of(pack);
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
    if (channel->peer == FCX_NO_PEER)
        channel->uncredited += cost;
    channel->arrived = header->position;
    channel->to =
        channel->peer == FCX_NO_PEER && !channel->hello ? channel->to : channel->their_token;
    if (!channel->sending_ended)
        channel->their_flags = header->flags & FCX_PACK_STATE;
    fcx_take_credit(channel, header);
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
        fcx_channel_end(channels, channel, "its first messages were dropped before it was added");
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

static void complete_header_of_word(struct fcx_pack_header *header,
                                    const struct fcx_channel *channel)
{
    header->position = fcx_widen_position(header->position, channel->arrived);
    header->window = (uint8_t)(channel->window / FCX_WINDOW_UNIT);
    header->ack = channel->acknowledged;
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

    if (!pack->header.version)
        complete_header_of_word(&pack->header, channel);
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
        fcx_channel_end(channels, channel, "a pack of its messages was lost");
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
