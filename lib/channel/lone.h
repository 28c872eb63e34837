/* Sending a short message at once, from the stack, without taking a pack for it. */
#ifndef FCX_CHANNEL_LONE_H
#define FCX_CHANNEL_LONE_H

#include "channel/channel.h"

#define FCX_LONE_MAX (FCX_UNTAGGED_INJECT_MAX - sizeof(struct fcx_pack_header))

/* From half of the window on, a pack must ask for an acknowledgement, which a lone one cannot. */
FCX_INLINE bool fcx_may_send_lone(const struct fcx_channels *channels,
                                  const struct fcx_channel *channel)
{
    return channel->steady && !channel->held &&
           channel->position + FCX_LEAST_COST - channel->acknowledged < channel->window / 2 &&
           !(fcx_ep_peer(channels->ep, channel->peer)->flags & ~FCX_PEER_ALIASED) &&
           fcx_ep_transport(channels->ep)->ops.inject_untagged;
}

FCX_INLINE struct fcx_pack_header fcx_lone_header(const struct fcx_channels *channels,
                                                  const struct fcx_channel *channel, unsigned flags,
                                                  unsigned id)
{
    return fcx_swap_header(
        (struct fcx_pack_header){.version = FCX_CHANNEL_VERSION,
                                 .flags = (uint8_t)(FCX_PACK_LONE | flags),
                                 .window = (uint8_t)(channels->window / FCX_WINDOW_UNIT),
                                 .lone_id = (uint8_t)id,
                                 .to = channel->to,
                                 .position = channel->position + FCX_LEAST_COST,
                                 .ack = channel->handled});
}

/* Returns whether it has left. */
FCX_INLINE bool fcx_send_lone(struct fcx_channels *channels, struct fcx_channel *channel,
                              const void *pack, size_t len)
{
    struct fcx_transport *transport = fcx_ep_transport(channels->ep);
    if (!transport->ops.inject_untagged(transport, fcx_ep_peer(channels->ep, channel->peer)->handle,
                                        pack, len))
        return false;
    channel->position += FCX_LEAST_COST;
    channel->lone_round = channels->round;
    fcx_ep_ask_for_progress(channels->ep, FCX_WORK_NEXT_ROUND);
    channels->counters.packs++;
    return true;
}

#endif
