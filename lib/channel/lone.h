/* Sending a lone message at once. A short one needs no pack, and is put together on the stack. */
#ifndef FCX_CHANNEL_LONE_H
#define FCX_CHANNEL_LONE_H

#include "channel/channel.h"

#define FCX_LONE_MAX (FCX_UNTAGGED_INJECT_MAX - sizeof(struct fcx_pack_header))

/* From half of the window on, a pack must ask for an acknowledgement, which these do not. */
FCX_INLINE bool fcx_may_send_lone(const struct fcx_channels *channels,
                                  const struct fcx_channel *channel, uint32_t cost)
{
    return channel->steady && !channel->open && fcx_list_empty(&channel->queued) &&
           channel->position + cost - channel->acknowledged < channel->window / 2 &&
           !(fcx_ep_peer(channels->ep, channel->peer)->flags & ~FCX_PEER_ALIASED);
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

FCX_INLINE void fcx_note_lone(struct fcx_channels *channels, struct fcx_channel *channel)
{
    channel->head.lone_round = channels->head.round;
    fcx_ep_ask_for_progress(channels->ep, FCX_WORK_NEXT_ROUND);
}

/* With a `word`, the pack has no header. Returns whether it has left. */
FCX_INLINE bool fcx_inject_lone(struct fcx_channels *channels, struct fcx_channel *channel,
                                uint64_t word, const void *pack, size_t len)
{
    struct fcx_transport *transport = fcx_ep_transport(channels->ep);
    uint64_t handle = fcx_ep_peer(channels->ep, channel->peer)->handle;
    if (word ? !transport->ops.inject_with_word(transport, handle, word, pack, len)
             : !transport->ops.inject_untagged ||
                   !transport->ops.inject_untagged(transport, handle, pack, len))
        return false;
    channel->position += FCX_LEAST_COST;
    channels->counters.packs++;
    fcx_note_lone(channels, channel);
    return true;
}

#endif
