/* Sending packs as credit allows, and the packs that carry no messages. */
#include "channel/channel.h"

#include "core/error.h"

#include <inttypes.h>
#include <string.h>

static void count_dropped(struct fcx_channels *channels, const struct fcx_pack *pack)
{
    struct fcx_run run;
    for (size_t offset = sizeof(struct fcx_pack_header);
         pack->has_messages && !pack->is_lone && fcx_read_run(pack->bytes, pack->len, offset, &run);
         offset += fcx_run_size(&run))
        channels->counters.dropped += run.id < FABCTX_AM_IDS ? run.count : 0;
}

static void finish(struct fcx_channels *channels, struct fcx_pack *pack, int status)
{
    if (fcx_unlikely(status))
        count_dropped(channels, pack);
    if (pack->matcher_messages)
        fcx_finish_riders(channels, &pack->riders, status);
    fcx_pack_recycle(channels, pack);
}

/* Later packs would follow a hole, so the peer fails. Progress gives the provider's own words. */
static void lose(struct fcx_channels *channels, struct fcx_pack *pack, int status)
{
    struct fcx_channel *channel = pack->channel;
    finish(channels, pack, status);
    if (!channel || status == -ECANCELED || status == -ESHUTDOWN)
        return;
    if (status != -ECONNRESET)
        fcx_defer_error(fcx_ep_core(channels->ep),
                        fcx_fail(-EIO, "a pack of messages was lost: %s", fabctx_last_error()));
    fcx_channel_fail(channels, channel, "a pack of messages for it was lost");
}

static void sent(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_pack *pack = fabctx_container_of(req, struct fcx_pack, req);
    fcx_list_remove(&pack->link);
    if (event->status)
        lose(pack->channels, pack, event->status);
    else
        finish(pack->channels, pack, 0);
}

const struct fabctx_req_ops fcx_sent_pack_ops = {.name = "pack", .complete = sent};

/* Packs request an acknowledgement at half the window. If the peer then states a smaller window,
 * credit may be gone with no request under way. */
static bool must_request_ack(const struct fcx_channel *channel)
{
    return !fcx_has_credit(channel) && !channel->ack_requested;
}

static struct fcx_pack_header header_for(const struct fcx_channels *channels,
                                         const struct fcx_channel *channel, unsigned flags,
                                         uint32_t position)
{
    return (struct fcx_pack_header){.version = FCX_CHANNEL_VERSION,
                                    .flags = (uint8_t)flags,
                                    .window = (uint8_t)(channels->window / FCX_WINDOW_UNIT),
                                    .to = channel->to,
                                    .position = position,
                                    .ack = channel->handled};
}

static struct fcx_introduction introduction_for(const struct fcx_channels *channels,
                                                const struct fcx_channel *channel,
                                                enum fcx_pack_kind kind)
{
    uint32_t port = channel->incarnation
                        ? channel->source_port
                        : (uint32_t)fcx_ep_peers(channels->ep)->incarnations[channel->peer];
    return (struct fcx_introduction){.from = fcx_ep_attrs(channels->ep)->incarnation,
                                     .to = channel->incarnation,
                                     .token = channel->token,
                                     .alias = fcx_ep_peer(channels->ep, channel->peer)->rank,
                                     .kind = (uint8_t)kind,
                                     .is_service = channel->is_service,
                                     .continues = channel->continues,
                                     .port = port};
}

int fcx_transmit(struct fcx_channels *channels, struct fcx_channel *channel, struct fcx_pack *pack,
                 enum fcx_pack_kind kind)
{
    unsigned surcharge =
        pack->is_lone ? 0
                      : (pack->matcher_messages * FCX_MATCHER_OVERHEAD + FCX_SURCHARGE_UNIT - 1) /
                            FCX_SURCHARGE_UNIT;
    uint32_t position =
        channel->position + (pack->has_messages ? fcx_cost(pack->len, surcharge) : 1);
    bool running_out = pack->has_messages ? position - channel->acknowledged >= channel->window / 2
                                          : must_request_ack(channel);
    uint8_t state = (channel->feeds ? FCX_PACK_BUSY : 0) | (channel->paused ? FCX_PACK_PAUSED : 0) |
                    channel->throttle;
    /* A receiver that never adds us gives no credit, and with FABCTX_DEVICE it need not add us. One
     * that has added us answers the first pack, and flow control starts then. */
    bool is_free = fcx_unlikely(!channel->heard) && pack->matcher_messages &&
                   fcx_ep_attrs(channels->ep)->features & FABCTX_DEVICE;
    unsigned flags = state | (pack->matcher_messages ? FCX_PACK_MATCHER : 0) |
                     (pack->is_lone ? FCX_PACK_LONE : 0) |
                     (running_out || is_free || kind == FCX_PROBE ? FCX_PACK_ACK_NOW : 0);
    size_t len = pack->len;
    if (fcx_unlikely(kind != FCX_DATA || !channel->to)) {
        struct fcx_introduction introduction =
            fcx_swap_introduction(introduction_for(channels, channel, kind));
        memcpy(pack->bytes + len, &introduction, sizeof(introduction));
        len += sizeof(introduction);
        flags |= FCX_PACK_INTRODUCED;
    }
    struct fcx_pack_header header = header_for(channels, channel, flags, position);
    header.surcharge = pack->is_lone ? pack->lone_kind : (uint8_t)surcharge;
    *(struct fcx_pack_header *)pack->bytes = fcx_swap_header(header);
    int result =
        fcx_ep_post_untagged(channels->ep, &pack->req, channel->peer, pack->bytes, len, pack->mem);
    if (fcx_unlikely(result == -ENOMEM))
        return result;

    channel->acknowledged += is_free ? position - channel->position : 0;
    channel->position = position;
    channel->our_flags = state;
    channel->owes_header = false;
    if (running_out && !is_free) {
        channel->ack_requested = true;
        channel->ack_request_position = position;
    }
    channels->counters.packs += pack->has_messages;
    if (result == FCX_DONE) {
        finish(channels, pack, 0);
    } else if (result == FCX_POSTED) {
        fcx_list_append(&channel->at_provider, &pack->link);
        if (!pack->has_messages)
            fcx_record_set(fcx_record_of(&pack->req), FCX_NOT_DRAINED);
    } else {
        lose(channels, pack, result);
    }
    fcx_channel_update(channel);
    return 0;
}

static int send_without_messages(struct fcx_channels *channels, struct fcx_channel *channel,
                                 enum fcx_pack_kind kind, const void *address, size_t len)
{
    struct fcx_pack *pack =
        fcx_pack_take(channels, channel, sizeof(struct fcx_pack_header) + len, false);
    if (!pack)
        return -ENOMEM;
    if (len)
        memcpy(pack->bytes + pack->len, address, len);
    pack->len += len;
    int status = fcx_transmit(channels, channel, pack, kind);
    if (status)
        fcx_pack_recycle(channels, pack);
    return status;
}

int fcx_send_address(struct fcx_channels *channels, struct fcx_channel *channel,
                     enum fcx_pack_kind kind)
{
    uint8_t address[FABCTX_ADDRESS_MAX];
    int status = send_without_messages(channels, channel, kind, address,
                                       fcx_ep_write_address(channels->ep, address));
    if (status)
        return status;
    channel->greeted |= kind == FCX_HELLO;
    channel->continues |= kind == FCX_HELLO;
    channel->owes_goodbye |= !channel->sending_ended;
    fcx_channel_update(channel);
    fcx_ep_introduced(channels->ep, channel->peer);
    if (fcx_ep_peer(channels->ep, channel->peer)->flags & FCX_PEER_UNACCEPTED)
        fcx_list_append_once(&channels->timed, &channel->timed);
    return 0;
}

static void queue_open_pack(struct fcx_channel *channel)
{
    struct fcx_pack *pack = channel->open;
    if (!pack)
        return;
    fcx_end_run(channel);
    if (channel->matcher_messages) {
        pack->matcher_messages = channel->matcher_messages;
        channel->matcher_messages = 0;
        fcx_list_move(&pack->riders, &channel->head.riders);
    }
    pack->len = (size_t)(channel->head.cursor - pack->bytes);
    channel->open = NULL;
    channel->head.cursor = channel->head.end = NULL;

    fcx_list_append(&channel->queued, &pack->link);
}

static bool may_send(const struct fcx_channel *channel)
{
    return !channel->sending_ended && !channel->deciding;
}

/* These give -ENOMEM or 0. */
static int greet(struct fcx_channels *channels, struct fcx_channel *channel)
{
    return fcx_likely(channel->greeted) ? 0 : fcx_send_address(channels, channel, FCX_HELLO);
}

static int probe(struct fcx_channels *channels, struct fcx_channel *channel)
{
    int status = may_send(channel) ? greet(channels, channel) : 0;
    if (!status && may_send(channel))
        status = fcx_send_address(channels, channel, FCX_PROBE);
    channel->owes_probe = status;
    return status;
}

static int send_queued(struct fcx_channels *channels, struct fcx_channel *channel)
{
    int status =
        fcx_list_empty(&channel->queued) || !may_send(channel) ? 0 : greet(channels, channel);
    while (!status && !fcx_list_empty(&channel->queued) && fcx_has_credit(channel) &&
           may_send(channel)) {
        struct fcx_pack *pack = fcx_pack_at(channel->queued.next);
        fcx_list_remove(&pack->link);
        status = fcx_transmit(channels, channel, pack, FCX_DATA);
        if (status)
            fcx_list_append(channel->queued.next, &pack->link);
    }
    return status;
}

void fcx_send_open_pack(struct fcx_channels *channels, struct fcx_channel *channel)
{
    queue_open_pack(channel);
    if (channel->sending_ended)
        fcx_drop_outgoing(channels, channel);
    else if (send_queued(channels, channel))
        fcx_channel_wake(channels, channel);
}

/* Without credit the open pack stays open, and the channel is woken when some comes. */
static int send_channel(struct fcx_channels *channels, struct fcx_channel *channel)
{
    if (fcx_unlikely(channel->sending_ended))
        fcx_drop_outgoing(channels, channel);
    int status = fcx_unlikely(channel->owes_probe) ? probe(channels, channel) : 0;
    if (!status)
        status = send_queued(channels, channel);
    if (!status && channel->open && fcx_has_credit(channel) && may_send(channel)) {
        channel->sends_singly =
            channel->head.run_count == 1 && channel->head.lone_round != channels->head.round &&
            (char *)channel->run == channel->open->bytes + sizeof(struct fcx_pack_header);
        queue_open_pack(channel);
        status = send_queued(channels, channel);
    }
    if (status || !(channel->owes_header || must_request_ack(channel)) || !may_send(channel))
        return status;
    return channel->greeted ? send_without_messages(channels, channel, FCX_DATA, NULL, 0)
                            : greet(channels, channel);
}

static void release_feeders(struct fcx_channels *channels)
{
    FCX_FOR_EACH (link, &channels->feeding) {
        struct fcx_channel *feeder = FCX_CHANNEL_AT(link, feeding);
        const struct fcx_channel *fed = fcx_table_find(&channels->table, feeder->feeds);
        if (fed && fcx_overdraws(channels, fed, FCX_BUSY_LIMIT))
            continue;
        feeder->feeds = 0;
        fcx_list_detach(link);
        if (feeder->our_flags & FCX_PACK_BUSY)
            fcx_owe_header(channels, feeder);
    }
}

void fcx_send_due(struct fcx_channels *channels)
{
    if (fcx_unlikely(!fcx_list_empty(&channels->feeding)))
        release_feeders(channels);
    /* A channel that finds no memory goes back on the list, for the next time. */
    struct fcx_link due;
    fcx_list_move(&due, &channels->sending);
    while (!fcx_list_empty(&due)) {
        struct fcx_channel *channel = FCX_CHANNEL_AT(due.next, sending);
        fcx_list_detach(&channel->sending);
        if (send_channel(channels, channel))
            fcx_channel_wake(channels, channel);
    }
}

void fcx_drop_outgoing(struct fcx_channels *channels, struct fcx_channel *channel)
{
    queue_open_pack(channel);
    FCX_FOR_EACH (link, &channel->queued)
        finish(channels, fcx_pack_at(link), -ECONNRESET);
    fcx_list_init(&channel->queued);
    /* The provider may keep the other packs until close. They stop counting now, or they could use
     * up the memory that other peers need. */
    FCX_FOR_EACH (link, &channel->at_provider) {
        fcx_list_detach(link);
        fcx_pack_uncharge(channels, fcx_pack_at(link));
    }
    channel->acknowledged = channel->position;
    channel->ack_requested = false;
    channel->their_flags = 0;
    channels->has_new_room = true;
}

struct goodbye_pack {
    struct fcx_pack_header header;
    struct fcx_introduction introduction;
};

_Static_assert(sizeof(struct goodbye_pack) <= FCX_FAREWELL_MAX, "it must fit");

static struct goodbye_pack goodbye_pack(struct fcx_pack_header header,
                                        struct fcx_introduction introduction,
                                        enum fcx_goodbye goodbye)
{
    header.version = FCX_CHANNEL_VERSION;
    header.flags = FCX_PACK_INTRODUCED;
    header.window = 1;
    introduction.kind = FCX_GOODBYE;
    introduction.goodbye = (uint8_t)goodbye;
    return (struct goodbye_pack){fcx_swap_header(header), fcx_swap_introduction(introduction)};
}

void fcx_send_goodbye(struct fcx_channels *channels, struct fcx_channel *channel,
                      enum fcx_goodbye goodbye)
{
    /* Connecting can take as long as the peer computes, so it is done only for one that waits. */
    bool connected = !(fcx_ep_peer(channels->ep, channel->peer)->flags & FCX_PEER_UNCONNECTED);
    if (!channel->owes_goodbye || !(connected || (channel->is_service && channel->their_token)))
        return;
    struct goodbye_pack pack =
        goodbye_pack(header_for(channels, channel, 0, channel->position),
                     introduction_for(channels, channel, FCX_GOODBYE), goodbye);
    fcx_ep_send_farewell(channels->ep, channel->peer, &pack, sizeof(pack));
    channel->owes_goodbye = false;
    channel->to = 0;
}

void fcx_send_refusal(struct fcx_channels *channels, const struct fcx_pack *pack,
                      enum fcx_goodbye goodbye)
{
    struct fcx_address address;
    if (fcx_pack_address(pack, &address))
        return;
    if (goodbye == FCX_BYE_UNKNOWN &&
        pack->introduction.to == fcx_ep_attrs(channels->ep)->incarnation)
        goodbye = FCX_BYE_REMOVED;
    struct goodbye_pack refusal =
        goodbye_pack((struct fcx_pack_header){.to = pack->introduction.token},
                     (struct fcx_introduction){.from = fcx_ep_attrs(channels->ep)->incarnation,
                                               .to = pack->introduction.from},
                     goodbye);
    channels->counters.refused++;
    fcx_ep_log(channels->ep, goodbye == FCX_BYE_CLOSED ? FABCTX_LOG_INFO : FABCTX_LOG_WARN,
               "endpoint %08" PRIx32 " of process %" PRIu32 " is refused, and told \"%s\"",
               (uint32_t)address.incarnation, address.pid, fcx_goodbye_causes[goodbye]);
    fcx_ep_send_farewell_to(channels->ep, &address, &refusal, sizeof(refusal));
}
