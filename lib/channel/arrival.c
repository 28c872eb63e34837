/* Senders that are no peers: offering them to the arrival callback, and bounding what they hold. */
#include "channel/channel.h"

#include "core/error.h"

/* Channels of removed peers are kept in case those are added again, which few ever are. */
#define REMOVED_MAX 1024

void fcx_turn_away(struct fcx_channels *channels, struct fcx_channel *channel,
                   enum fcx_goodbye goodbye)
{
    if (channel->hello && channel->owes_goodbye)
        fcx_send_refusal(channels, channel->hello, goodbye);
    fcx_channel_free(channels, channel);
}

void fcx_evict(struct fcx_channels *channels)
{
    while (channels->removed_count > REMOVED_MAX ||
           channels->waiting > fcx_part(channels, FCX_WAITING_LIMIT)) {
        struct fcx_link *list = channels->removed_count ? &channels->removed : &channels->unknown;
        if (fcx_list_empty(list))
            return;
        fcx_turn_away(channels, FCX_CHANNEL_AT(list->next, membership), FCX_BYE_EVICTED);
    }
}

/* A sender that has the rank of a failed peer arrives once the user has removed that. */
static bool succeeds_failed_peer(struct fabctx_ep *ep, uint32_t rank)
{
    bool ranked = rank != FABCTX_RANK_NONE && fcx_ep_attrs(ep)->features & FCX_RANKED_FEATURES;
    fabctx_peer holder = !ranked ? FABCTX_PEER_ANY : fcx_peers_by_rank(fcx_ep_peers(ep), rank);
    if (holder == FABCTX_PEER_ANY)
        return false;
    fcx_ep_probe_peer(ep, (uint32_t)holder);
    const struct fcx_channel *channel = fcx_ep_peer_slot(ep, holder, FCX_CHANNEL_SLOT);
    return fcx_ep_peer(ep, holder)->flags & FCX_PEER_FAILED || (channel && channel->cause);
}

static void decide(struct fcx_channels *channels, struct fcx_channel *channel, uint32_t alias)
{
    struct fcx_dispatcher *d = fcx_ep_core(channels->ep);
    fabctx_peer_arrival *callback = channels->on_arrival;
    void *arg = channels->arrival_arg;
    uint32_t peer = channel->peer, token = channel->token;
    channel->deciding = true;
    channel->goodbye = FCX_BYE_DECLINED;
    fcx_before_callback(d);
    int declined = callback(arg, peer);
    fcx_after_callback(d);
    /* The callback may have removed it. */
    if (!fcx_table_find(&channels->table, token))
        return;
    if (declined) {
        channels->counters.refused++;
        fcx_ep_remove_peer(channels->ep, peer);
        return;
    }
    channel->deciding = false;
    channel->goodbye = FCX_BYE_REMOVED;
    fcx_channel_welcome(channels, channel, alias);
    fcx_channel_wake(channels, channel);
}

static void offer(struct fcx_channels *channels, struct fcx_channel *channel)
{
    struct fcx_address address;
    uint32_t alias = channel->hello->introduction.alias;
    fabctx_peer peer;
    fcx_pack_address(channel->hello, &address);
    if (succeeds_failed_peer(channels->ep, address.rank))
        return;
    channels->arriving = channel;
    int status = fcx_ep_admit(channels->ep, &address, &peer);
    channels->arriving = NULL;
    if (!status)
        decide(channels, channel, alias);
    else
        fcx_turn_away(channels, channel,
                      status == -EEXIST                        ? FCX_BYE_RANK_TAKEN
                      : status == -ENOMEM || status == -ENOSPC ? FCX_BYE_NO_ROOM
                                                               : FCX_BYE_MISMATCH);
}

void fcx_offer_unknown(struct fcx_channels *channels)
{
    /* A callback may add any of them, so no place in the list is kept across one. */
    struct fcx_link due;
    fcx_list_move(&due, &channels->unknown);
    channels->recheck_unknown = false;
    while (!fcx_list_empty(&due)) {
        struct fcx_channel *channel = FCX_CHANNEL_AT(due.next, membership);
        fcx_list_remove(&channel->membership);
        fcx_list_append(&channels->unknown, &channel->membership);
        if (channels->on_arrival && !fcx_ep_core(channels->ep)->closing)
            offer(channels, channel);
    }
    fcx_evict(channels);
}

int fabctx_ep_on_peer_arrival(struct fabctx_ep *ep, fabctx_peer_arrival *callback, void *arg)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    struct fcx_channels *channels = fcx_channels_of(ep);
    if (!channels)
        return fcx_fail(-EOPNOTSUPP,
                        "%s needs FABCTX_AM or FABCTX_MATCH, since a plain message does not say "
                        "who sent it; add "
                        "one to the features at open, here and in the clients",
                        __func__);
    fcx_lock(fcx_ep_core(ep));
    channels->on_arrival = callback;
    channels->arrival_arg = arg;
    fcx_recheck_unknown(channels);
    return fcx_end_call(fcx_ep_core(ep), 0);
}
