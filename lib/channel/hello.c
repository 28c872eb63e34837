/* Taking a hello: checking its sender, and deciding which channel it starts. */
#include "channel/channel.h"

#include <errno.h>

int fcx_pack_address(const struct fcx_pack *pack, struct fcx_address *address)
{
    int status = fcx_address_decode(pack->bytes + sizeof(pack->header),
                                    pack->len - sizeof(pack->header), address);
    return !status && (address->incarnation != pack->introduction.from || !address->domain_id)
               ? -EINVAL
               : status;
}

/* Returns whether the sender is one that could be a peer. */
static bool check_sender(struct fcx_channels *channels, const struct fcx_pack *pack,
                         struct fcx_address *address)
{
    if (fcx_pack_address(pack, address)) {
        fcx_report_malformed(channels, "its sender's address is damaged", false);
        return false;
    }
    if (!fcx_ep_check_address(channels->ep, address))
        return true;
    fcx_send_refusal(channels, pack,
                     address->job == fcx_ep_attrs(channels->ep)->job ? FCX_BYE_MISMATCH
                                                                     : FCX_BYE_OTHER_JOB);
    return false;
}

static fabctx_peer find_peer(const struct fcx_channels *channels, const struct fcx_address *address)
{
    const struct fcx_peers *peers = fcx_ep_peers(channels->ep);
    fabctx_peer peer = fcx_peers_search(peers, FCX_BY_INCARNATION, address->incarnation);
    /* We may have looked its port up, while it looked up ours. */
    if (peer == FABCTX_PEER_ANY && address->socket_hash)
        peer = fcx_peers_search(peers, FCX_BY_INCARNATION, address->socket_hash);
    if (peer != FABCTX_PEER_ANY || address->rank == FABCTX_RANK_NONE || channels->matcher)
        return peer;
    /* A peer that was added by its native address is known by its rank alone. */
    peer = fcx_peers_by_rank(peers, address->rank);
    return peer == FABCTX_PEER_ANY || peers->incarnations[peer] ? FABCTX_PEER_ANY : peer;
}

/* Both ends of a channel to this endpoint itself are the same one. */
static bool is_from_self(const struct fcx_channels *channels, const struct fcx_pack *pack)
{
    return pack->introduction.from == fcx_ep_attrs(channels->ep)->incarnation;
}

/* Finds the channel that the hello would start if that has not begun with another token. */
static int find_candidate(struct fcx_channels *channels, const struct fcx_pack *pack,
                          const struct fcx_address *address, struct fcx_channel **found)
{
    if (pack->header.to || is_from_self(channels, pack)) {
        struct fcx_channel *channel =
            fcx_table_find(&channels->table, is_from_self(channels, pack) ? pack->introduction.token
                                                                          : pack->header.to);
        *found = channel && (!channel->incarnation || channel->incarnation == address->incarnation)
                     ? channel
                     : NULL;
        return 0;
    }
    fabctx_peer peer = find_peer(channels, address);
    bool is_known = peer == FABCTX_PEER_ANY ||
                    fcx_ep_peers(channels->ep)->incarnations[peer] == address->incarnation;
    *found = is_known ? fcx_channel_find_detached(channels, address->incarnation) : NULL;
    if (*found || peer == FABCTX_PEER_ANY)
        return 0;
    struct fcx_channel *channel = fcx_channel_of(channels, (uint32_t)peer);
    if (!channel)
        return -ENOMEM;
    /* A sender that has looked us up under another host than the one that we state cannot tell
     * that an earlier hello of ours is from that peer. So the two stay apart at both ends. */
    bool knows_us = pack->introduction.to || !pack->introduction.port ||
                    pack->introduction.port == (uint32_t)fcx_ep_attrs(channels->ep)->socket_hash;
    *found = knows_us || !channel->owes_goodbye ? channel : NULL;
    return 0;
}

/* The sender has a new token, since it has lost the channel and added us again. Returns whether the
 * channel can go on with that. */
static bool take_new_token(struct fcx_channels *channels, struct fcx_channel *channel,
                           const struct fcx_pack *pack)
{
    /* What it has not acknowledged may have been dropped with the old token. */
    bool lost_nothing =
        channel->greeted ? channel->position == channel->acknowledged : !channel->continues;
    bool needs_old_end =
        fcx_matcher_is_busy(channels, channel) ||
        (channels->matcher && channels->matcher->keeps_announcements(channel->head.match));
    if (lost_nothing && !needs_old_end && !channel->is_service &&
        (!pack->introduction.is_service || !channel->heard) && !channel->sending_ended) {
        channel->continues = false;
        fcx_channel_restart(channels, channel);
        return true;
    }
    /* A sender that knows only our port may have two channels to us, without knowing it. */
    if (!pack->introduction.to)
        return false;
    channel->owes_goodbye = false;

    if (channel->peer == FCX_NO_PEER)
        fcx_channel_free(channels, channel);
    else
        fcx_channel_end(channels, channel, "it has removed this endpoint, and added it again");
    return false;
}

/* Finds or makes the channel of a hello whose token is new. It may leave `*chosen` NULL. */
static int choose_channel(struct fcx_channels *channels, const struct fcx_pack *pack,
                          const struct fcx_address *address, struct fcx_channel **chosen)
{
    struct fcx_channel *channel;
    int status = find_candidate(channels, pack, address, &channel);
    if (status || (channel && pack->serial < channel->hello_serial))
        return status;
    if (channel && ((!channel->their_token && !channel->receiving_ended) ||
                    take_new_token(channels, channel, pack))) {
        *chosen = channel;
        return 0;
    }
    /* With `to`, it answers a hello of ours whose channel is gone. */
    if (pack->header.to)
        fcx_send_refusal(channels, pack, FCX_BYE_UNKNOWN);
    if (pack->header.to || is_from_self(channels, pack) ||
        (pack->introduction.kind == FCX_KNOCK && !channels->on_arrival))
        return 0;
    *chosen = fcx_channel_new(channels, address->incarnation);
    return *chosen ? 0 : -ENOMEM;
}

static int keep_hello(struct fcx_channels *channels, struct fcx_channel *channel,
                      const struct fcx_pack *pack)
{
    if (!channel->hello) {
        channel->hello = fcx_pack_copy(channels, pack);
        if (!channel->hello)
            return -ENOMEM;
        channels->removed_count--;
        fcx_list_remove(&channel->membership);
        fcx_list_append(&channels->unknown, &channel->membership);
    }
    channel->hello->introduction = pack->introduction;
    fcx_recheck_unknown(channels);
    return 0;
}

static int identify(struct fcx_channels *channels, struct fcx_channel *channel,
                    const struct fcx_address *address)
{
    int status = channel->incarnation ? 0 : fcx_ep_identify(channels->ep, channel->peer, address);
    if (!status && !channel->incarnation)
        fcx_table_set_incarnation(&channels->table, channel, address->incarnation);
    return status;
}

int fcx_take_hello(struct fcx_channels *channels, const struct fcx_pack *pack,
                   struct fcx_channel **taken)
{
    struct fcx_channel *channel = *taken;
    struct fcx_address address;
    *taken = NULL;
    if (!check_sender(channels, pack, &address))
        return 0;
    int status = channel ? 0 : choose_channel(channels, pack, &address, &channel);
    if (status || !channel)
        return status;
    status = channel->peer == FCX_NO_PEER ? keep_hello(channels, channel, pack)
                                          : identify(channels, channel, &address);
    if (status)
        return status;
    channel->their_token = pack->introduction.token;
    channel->hello_serial = pack->serial;
    channel->heard = channel->owes_goodbye = true;
    channel->is_service |= pack->introduction.is_service;
    if (channel->peer != FCX_NO_PEER)
        fcx_channel_welcome(channels, channel, pack->introduction.alias);
    *taken = channel;
    return 0;
}
