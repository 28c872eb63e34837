/* A channel's life. It is attached to a peer, or else its sender is unknown or has been removed:
 *
 *     their hello --> UNKNOWN -- added, or arrives --> ATTACHED <-- our first pack
 *                      ^   |                           |  ^   |
 *          their hello |   +--> evicted        removed |  |   +--> ended: its peer fails
 *                      |   |                           v  | added again
 *                      +---+------------------------- REMOVED
 *
 * Between ranks that add each other, a removal need not be mutual, and may be undone. So the
 * channel stays and keeps what arrives, and the goodbye only makes the other end start again with a
 * hello. Between a service and its client, a removal frees the channel, and the goodbye ends the
 * other's. So does a removal in the middle of a long tagged message, whose other end would wait.
 *
 * A goodbye can be lost. An end that hears nothing therefore probes, and is refused. */
#include "channel/channel.h"

#include "core/error.h"

#include <stdlib.h>

/* The ranks of a job close at about the same time, and must not take that for a failure. */
#define GRACE_TICKS 3
#define TICKS_PER_CHECK ((unsigned)(5 * FCX_SECOND / FCX_TICK))

const char *const fcx_goodbye_causes[FCX_GOODBYES] = {
    [FCX_BYE_CLOSED] = fcx_peer_has_closed,
    [FCX_BYE_REMOVED] = "it has removed this endpoint",
    [FCX_BYE_RESTART] = "it has removed this endpoint",
    [FCX_BYE_FAILED] = "it has taken this endpoint for failed",
    [FCX_BYE_DECLINED] = "its arrival callback has refused this endpoint",
    [FCX_BYE_RANK_TAKEN] =
        "it has another peer with this endpoint's rank, which FABCTX_RANK_NONE would avoid",
    [FCX_BYE_NO_ROOM] = "it has no room for another peer",
    [FCX_BYE_OTHER_JOB] =
        "it belongs to another job, so the two need the same `job` option or FABCTX_JOB",
    [FCX_BYE_MISMATCH] =
        "it differs in features such as FABCTX_MATCH, in release or in settings of the provider",
    [FCX_BYE_EVICTED] =
        "it had not added this endpoint, and its `am_memory` had no room left for such senders",
    [FCX_BYE_UNKNOWN] =
        "the endpoint at its address does not know this one, and may have been restarted",
};

static size_t footprint(const struct fcx_channels *channels)
{
    return sizeof(struct fcx_channel) + channels->matcher_state_size;
}

static void list_as_removed(struct fcx_channels *channels, struct fcx_channel *channel)
{
    channel->peer = FCX_NO_PEER;
    fcx_list_append(&channels->removed, &channel->membership);
    channels->removed_count++;
    fcx_count_waiting(channels, (ptrdiff_t)footprint(channels));
}

/* The reverse, also for an unknown sender. */
static void unlist(struct fcx_channels *channels, struct fcx_channel *channel)
{
    fcx_list_remove(&channel->membership);
    fcx_count_waiting(channels, -(ptrdiff_t)footprint(channels));
    if (channel->hello)
        fcx_pack_free(channel->hello);
    else
        channels->removed_count--;
    channel->hello = NULL;
}

struct fcx_channel *fcx_channel_new(struct fcx_channels *channels, uint64_t incarnation)
{
    struct fcx_channel *channel = malloc(footprint(channels));
    if (!channel) {
        (void)fcx_fail_memory("a peer's channel");
        return NULL;
    }
    /* The peer's window is taken to equal ours until it states one. A stride of 0 would let a
     * message seem to fit where no pack is open. */
    *channel = (struct fcx_channel){.incarnation = incarnation,
                                    .window = channels->window,
                                    .head = {.run_stride = 1},
                                    .goodbye = FCX_BYE_REMOVED};
    if (fcx_table_insert(&channels->table, channel)) {
        free(channel);
        return NULL;
    }
    channel->position = channel->acknowledged =
        (uint32_t)((channel->token * FCX_HASH_MULTIPLIER) >> 32);
    struct fcx_link *lists[] = {&channel->queued,  &channel->at_provider, &channel->inbox,
                                &channel->sending, &channel->receiving,   &channel->feeding,
                                &channel->timed,   &channel->head.riders};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    list_as_removed(channels, channel);
    if (channels->matcher) {
        channel->head.match = (struct fcx_match_peer *)channel->matcher_state;
        channels->matcher->open(channels->ep, channel->head.match, channel);
    }
    return channel;
}

static int attach(struct fcx_channels *channels, struct fcx_channel *channel, uint32_t peer)
{
    int status = fcx_ep_set_peer_slot(channels->ep, peer, FCX_CHANNEL_SLOT, channel);
    if (status)
        return status;
    unsigned flags = fcx_ep_peer(channels->ep, peer)->flags;
    unlist(channels, channel);
    fcx_list_append(&channels->attached, &channel->membership);
    channel->peer = peer;
    channel->sending_ended |= (flags & FCX_PEER_GONE) != 0;
    channel->is_service |= (flags & FCX_PEER_UNACCEPTED) != 0;
    /* A service may have any number of clients that it has not accepted yet. */
    if (flags & FCX_PEER_UNACCEPTED && !channel->heard)
        channel->window = FCX_SMALLEST_WINDOW;
    if (!fcx_list_empty(&channel->inbox) || channel->cause)
        fcx_channel_schedule(channels, channel);
    if (channel->owes_header || channel->throttle)
        fcx_owe_header(channels, channel);
    if (channels->matcher)
        channels->matcher->set_peer(channel->head.match, peer);
    return 0;
}

static void drop_inbox(struct fcx_channels *channels, struct fcx_channel *channel)
{
    channel->owes_header |= channel->handled != channel->arrived;
    channel->handled = channel->arrived;
    FCX_FOR_EACH (link, &channel->inbox)
        fcx_pack_release(channels, fcx_pack_at(link));
    fcx_list_init(&channel->inbox);
}

static void detach(struct fcx_channels *channels, struct fcx_channel *channel)
{
    if (channels->current == channel) {
        channels->current = NULL;
        channels->recheck = true;
    }
    fcx_drop_outgoing(channels, channel);
    drop_inbox(channels, channel);
    fcx_list_detach(&channel->sending);
    fcx_list_detach(&channel->receiving);
    fcx_list_detach(&channel->feeding);
    fcx_list_detach(&channel->timed);
    fcx_list_remove(&channel->membership);
    fcx_ep_clear_peer_slot(channels->ep, channel->peer, FCX_CHANNEL_SLOT);
    list_as_removed(channels, channel);
    channel->greeted = channel->continues = channel->paused = channel->steady = false;
    channel->our_flags = 0;
    channel->feeds = 0;
    if (channels->matcher)
        channels->matcher->set_peer(channel->head.match, FCX_NO_PEER);
}

static void end_matching(struct fcx_channels *channels, struct fcx_channel *channel)
{
    if (channels->matcher)
        channels->matcher->end(channel->head.match);
}

void fcx_channel_free(struct fcx_channels *channels, struct fcx_channel *channel)
{
    end_matching(channels, channel);
    if (channel->peer != FCX_NO_PEER)
        detach(channels, channel);
    if (channels->matcher)
        channels->matcher->close(channel->head.match);
    drop_inbox(channels, channel);
    unlist(channels, channel);
    fcx_table_remove(&channels->table, channel);
    free(channel);
}

static struct fcx_channel *open_for(struct fcx_channels *channels, uint32_t peer,
                                    uint64_t incarnation)
{
    struct fcx_channel *channel = fcx_channel_new(channels, incarnation);
    if (channel && attach(channels, channel, peer)) {
        fcx_channel_free(channels, channel);
        return NULL;
    }
    return channel;
}

struct fcx_channel *fcx_channel_open(struct fcx_channels *channels, uint32_t peer)
{
    return open_for(channels, peer, fcx_ep_peers(channels->ep)->incarnations[peer]);
}

struct fcx_channel *fcx_channel_find_detached(const struct fcx_channels *channels,
                                              uint64_t incarnation)
{
    struct fcx_channel *newest = NULL;
    for (struct fcx_channel *at = NULL; (at = fcx_table_next(&channels->table, incarnation, at));)
        if (at->peer == FCX_NO_PEER && (!newest || at->hello_serial > newest->hello_serial))
            newest = at;
    return newest;
}

static void end_sending(struct fcx_channels *channels, struct fcx_channel *channel)
{
    channel->sending_ended = true;
    channel->steady = false;
    fcx_drop_outgoing(channels, channel);
}

void fcx_channel_fail(struct fcx_channels *channels, struct fcx_channel *channel, const char *cause)
{
    end_sending(channels, channel);
    channel->cause = channel->cause ? channel->cause : cause;
    channel->ticks = 0;
    if (channel->peer != FCX_NO_PEER)
        fcx_channel_schedule(channels, channel);
}

void fcx_channel_end(struct fcx_channels *channels, struct fcx_channel *channel, const char *cause)
{
    channel->receiving_ended = true;
    end_matching(channels, channel);
    fcx_channel_fail(channels, channel, cause);
}

void fcx_channel_restart(struct fcx_channels *channels, struct fcx_channel *channel)
{
    channel->greeted = channel->heard = channel->steady = channel->ack_requested = false;
    channel->to = 0;
    channel->their_flags = 0;
    channel->acknowledged = channel->position;
    channels->has_new_room = true;
    fcx_channel_wake(channels, channel);
}

void fcx_channel_welcome(struct fcx_channels *channels, struct fcx_channel *channel, uint32_t alias)
{
    struct fcx_transport *transport = fcx_ep_transport(channels->ep);
    const struct fcx_peer *peer = fcx_ep_peer(channels->ep, channel->peer);
    if (peer->flags & FCX_PEER_UNACCEPTED && channel->greeted && transport->ops.source_port) {
        channel->source_port = transport->ops.source_port(transport, peer->handle);
        channel->owes_probe = channel->source_port;
        fcx_channel_wake(channels, channel);
    }
    fcx_ep_accepted(channels->ep, channel->peer, alias);
    fcx_ep_introduced(channels->ep, channel->peer);
    if (!channel->cause)
        fcx_list_detach(&channel->timed);
    if (channel->is_service && !channel->greeted)
        fcx_owe_header(channels, channel);
}

/* A lookup by port can give one endpoint a second channel, whose goodbye it may have lost. */
static void fail_siblings(struct fcx_channels *channels, const struct fcx_channel *closed)
{
    for (struct fcx_channel *at = NULL;
         (at = fcx_table_next(&channels->table, closed->incarnation, at));)
        if (at != closed && at->peer != FCX_NO_PEER && at->is_service && !at->cause)
            fcx_channel_fail(channels, at, fcx_goodbye_causes[FCX_BYE_CLOSED]);
}

void fcx_channel_take_goodbye(struct fcx_channels *channels, struct fcx_channel *channel,
                              unsigned goodbye, uint32_t ack)
{
    if (goodbye == FCX_BYE_RESTART && !channel->is_service) {
        channel->continues &= ack != channel->position;
        fcx_channel_restart(channels, channel);
        return;
    }
    channel->owes_goodbye = false;
    channel->fails_late = goodbye == FCX_BYE_CLOSED && !channel->is_service;
    if (goodbye == FCX_BYE_CLOSED && channel->incarnation)
        fail_siblings(channels, channel);
    fcx_channel_end(channels, channel,
                    goodbye < FCX_GOODBYES ? fcx_goodbye_causes[goodbye] : "it has said goodbye");
    /* What an endpoint sent before it closed is still kept until it is added. */
    bool keeps_messages =
        !fcx_list_empty(&channel->inbox) ||
        (channels->matcher && channels->matcher->keeps_messages(channel->head.match));
    if (channel->peer == FCX_NO_PEER && (goodbye != FCX_BYE_CLOSED || !keeps_messages))
        fcx_channel_free(channels, channel);
}

static int meet_again(struct fcx_channels *channels, struct fcx_channel *channel, uint32_t peer)
{
    bool has_hello = channel->hello;
    uint32_t alias = has_hello ? channel->hello->introduction.alias : FABCTX_RANK_NONE;
    int status = attach(channels, channel, peer);
    if (status || channel == channels->arriving)
        return status;
    /* One that we had removed has added us, though its hello is long gone. */
    if (channel->heard)
        fcx_channel_welcome(channels, channel, alias);
    else if (channel->is_service)
        fcx_owe_header(channels, channel);
    return 0;
}

/* The newest unknown sender that listens where a peer has been looked up. */
static struct fcx_channel *find_listener(const struct fcx_channels *channels, uint64_t socket_hash,
                                         struct fcx_address *address)
{
    for (struct fcx_link *link = channels->unknown.prev; link != &channels->unknown;
         link = link->prev) {
        struct fcx_channel *channel = FCX_CHANNEL_AT(link, membership);
        if (!fcx_pack_address(channel->hello, address) && address->socket_hash == socket_hash)
            return channel;
    }
    return NULL;
}

int fcx_session_meet(struct fcx_layer *layer, uint32_t peer, const struct fcx_address *address,
                     enum fcx_peer_origin origin)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    struct fcx_channel *channel = origin == FCX_ARRIVED
                                      ? channels->arriving
                                      : fcx_channel_find_detached(channels, address->incarnation);
    if (!address->incarnation && address->socket_hash) {
        struct fcx_address told;
        channel = find_listener(channels, address->socket_hash, &told);
        int status = channel ? fcx_ep_identify(channels->ep, peer, &told) : 0;
        if (status)
            return status;
    }
    if (channel)
        return meet_again(channels, channel, peer);
    bool has_smaller_window = address->window && address->window < channels->window;
    if (origin != FCX_LOOKED_UP && !has_smaller_window)
        return 0;
    channel = open_for(channels, peer, address->incarnation);
    if (!channel)
        return -ENOMEM;
    if (has_smaller_window && address->window < channel->window)
        channel->window = address->window;
    if (origin == FCX_LOOKED_UP)
        fcx_owe_header(channels, channel);
    return 0;
}

int fcx_session_introduce(struct fcx_layer *layer, uint32_t peer)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    struct fcx_channel *channel = fcx_channel_of(channels, peer);
    if (!channel)
        return -ENOMEM;
    return channel->sending_ended
               ? 0
               : fcx_send_address(channels, channel, channel->is_service ? FCX_HELLO : FCX_KNOCK);
}

/* A tagged send that has been posted leaves, as it would if the provider matched it. */
void fcx_session_before_removal(struct fcx_layer *layer, uint32_t peer)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    struct fcx_channel *channel = fcx_ep_peer_slot(channels->ep, peer, FCX_CHANNEL_SLOT);
    if (channel && fcx_matcher_messages(channel))
        fcx_send_open_pack(channels, channel);
}

/* What a failed peer sent is still handled. What a removed one sent is not. */
void fcx_session_peer_gone(struct fcx_layer *layer, uint32_t peer)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    struct fcx_channel *channel = fcx_ep_peer_slot(channels->ep, peer, FCX_CHANNEL_SLOT);
    unsigned flags = fcx_ep_peer(channels->ep, peer)->flags;
    fcx_recheck_unknown(channels);
    if (!channel)
        return;
    bool broken = flags & FCX_PEER_FAILED || channel->sending_ended;
    if (!broken && !channel->is_service && !fcx_matcher_is_busy(channels, channel)) {
        fcx_send_goodbye(channels, channel, FCX_BYE_RESTART);
        detach(channels, channel);
        return;
    }
    fcx_send_goodbye(channels, channel, broken ? FCX_BYE_FAILED : channel->goodbye);
    end_sending(channels, channel);
    end_matching(channels, channel);
    fcx_list_detach(&channel->timed);
    if (flags & FCX_PEER_REMOVED)
        fcx_channel_free(channels, channel);
}

void fcx_session_depart(struct fcx_layer *layer)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    FCX_FOR_EACH (link, &channels->attached)
        fcx_send_goodbye(channels, FCX_CHANNEL_AT(link, membership), FCX_BYE_CLOSED);
    FCX_FOR_EACH (link, &channels->unknown) {
        const struct fcx_channel *channel = FCX_CHANNEL_AT(link, membership);
        if (channel->is_service && channel->owes_goodbye)
            fcx_send_refusal(channels, channel->hello, FCX_BYE_CLOSED);
    }
}

void fcx_for_all_channels(struct fcx_channels *channels,
                          void (*act)(struct fcx_channels *, struct fcx_channel *))
{
    struct fcx_link *lists[] = {&channels->attached, &channels->unknown, &channels->removed};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        FCX_FOR_EACH (link, lists[i])
            act(channels, FCX_CHANNEL_AT(link, membership));
}

/* The matcher's records are about to be cancelled, and must be on no list by then. */
void fcx_session_transport_closed(struct fcx_layer *layer)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    if (!channels->matcher)
        return;
    fcx_for_all_channels(channels, fcx_drop_outgoing);
    fcx_for_all_channels(channels, end_matching);
}

static void count_tick(struct fcx_channels *channels, struct fcx_channel *channel)
{
    int64_t timeout = fcx_ep_attrs(channels->ep)->connect_timeout;
    /* Until the provider has taken our hello, the endpoint keeps the time. */
    if (!channel->cause && fcx_ep_peer(channels->ep, channel->peer)->flags & FCX_PEER_UNCONNECTED)
        return;
    channel->ticks++;
    if (channel->cause && channel->ticks >= GRACE_TICKS)
        fcx_ep_peer_failed(channels->ep, channel->peer, channel->cause);
    else if (!channel->cause && timeout >= 0 && (channel->ticks - 1) * FCX_TICK > timeout)
        fcx_ep_peer_failed(
            channels->ep, channel->peer,
            "it has not accepted this endpoint within connect_timeout_ms, which takes an "
            "arrival callback or an add on its side");
}

/* A rank is not expected to go away. A client on this host is found dead by its process, so it is
 * only asked for messages that it has not acknowledged, unless it can end the connection and with
 * it its own goodbye. */
static bool needs_probe(const struct fcx_channels *channels, const struct fcx_channel *channel)
{
    const struct fcx_peer *peer = fcx_ep_peer(channels->ep, channel->peer);
    bool waits = channel->ack_requested || channel->their_flags ||
                 peer->flags & FCX_PEER_UNACCEPTED || fcx_matcher_is_busy(channels, channel);
    bool in_doubt = !peer->pid || fcx_ep_transport(channels->ep)->ops.peer_disconnect ||
                    channel->position - channel->acknowledged >= FCX_LEAST_COST;
    return (waits || (channel->is_service && in_doubt)) && channel->greeted &&
           !channel->sending_ended && fcx_list_empty(&channel->at_provider);
}

/* The pauses between probes double, so that few pile up at a peer which computes for hours. */
static void check_silence(struct fcx_channels *channels, struct fcx_channel *channel)
{
    bool silent = channel->arrived == channel->arrived_at_check && needs_probe(channels, channel);
    channel->arrived_at_check = channel->arrived;
    channel->silent_checks = silent ? channel->silent_checks + 1 : 0;
    if (silent && !(channel->silent_checks & (channel->silent_checks - 1)))
        fcx_send_address(channels, channel, FCX_PROBE);
}

/* If the lost pack was its sender's last, only the position in a further one can show that. */
static void seek_gap(struct fcx_channels *channels, struct fcx_channel *channel)
{
    channel->owes_probe |= channel->heard;
    fcx_channel_wake(channels, channel);
}

void fcx_session_tick(struct fcx_channels *channels)
{
    if (channels->lost_pack) {
        channels->lost_pack = false;
        FCX_FOR_EACH (link, &channels->attached)
            seek_gap(channels, FCX_CHANNEL_AT(link, membership));
    }
    FCX_FOR_EACH (link, &channels->timed)
        count_tick(channels, FCX_CHANNEL_AT(link, timed));
    if (++channels->ticks % TICKS_PER_CHECK == 0)
        FCX_FOR_EACH (link, &channels->attached)
            check_silence(channels, FCX_CHANNEL_AT(link, membership));
}
