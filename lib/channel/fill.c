/* The open pack of a channel: growing it, and beginning and ending its runs. */
#include "channel/channel.h"

#include "core/error.h"

#include <string.h>

static bool must_refuse(const struct fcx_channels *channels, const struct fcx_channel *channel,
                        size_t len)
{
    if (!fcx_list_empty(&channel->queued) || channel->their_flags & FCX_PACK_BUSY)
        return true;
    return fcx_past(channels, channel->unsent ? FCX_ACCEPT_LIMIT : FCX_OUTGOING_LIMIT) &&
           channel->held + fcx_pack_footprint_for(len) > channels->share;
}

int fcx_refuse_send(struct fcx_channels *channels, const char *text)
{
    fcx_describe_fixed(text);
    channels->refused = true;
    fcx_ask_for_progress(channels);
    return -EAGAIN;
}

/* A handler's send is never refused, so the peer whose messages cause them is slowed instead. */
static void slow_cause(struct fcx_channels *channels, const struct fcx_channel *channel)
{
    struct fcx_channel *cause = channels->current;
    channels->recheck = true;
    if (!cause || cause == channel || cause->feeds || !fcx_in_callback(fcx_ep_core(channels->ep)))
        return;
    cause->feeds = channel->token;
    fcx_list_append_once(&channels->feeding, &cause->feeding);
    fcx_owe_header(channels, cause);
}

static char *end_of(struct fcx_pack *pack)
{
    return pack->bytes + pack->capacity - sizeof(struct fcx_introduction);
}

/* Replaces the open pack by a larger one, or by a new one once it is full. */
static FCX_OUT_OF_LINE int make_room(struct fcx_channels *channels, struct fcx_channel *channel,
                                     size_t room, bool for_matcher)
{
    bool may_refuse = !for_matcher && !fcx_in_callback(fcx_ep_core(channels->ep));
    /* The memory may be taken by open packs that are nearly empty, and sending those frees it. */
    if (fcx_past(channels, FCX_ACCEPT_LIMIT))
        fcx_send_due(channels);
    size_t used = channel->open ? (size_t)(channel->head.cursor - channel->open->bytes)
                                : sizeof(struct fcx_pack_header);
    size_t len = used + room;
    if (len > FCX_FULL_PACK) {
        fcx_send_open_pack(channels, channel);
        used = sizeof(struct fcx_pack_header);
        len = fcx_past(channels, FCX_ACCEPT_LIMIT) ? used + room : FCX_FULL_PACK;
    }
    if (may_refuse && must_refuse(channels, channel, len))
        return fcx_refuse_send(
            channels, "fabctx_am_send: the buffers are full; make progress, then try again");
    struct fcx_pack *pack = fcx_pack_take(channels, channel, len, true);
    if (!pack)
        return -ENOMEM;
    if (channel->open) {
        memcpy(pack->bytes, channel->open->bytes, used);
        channel->run =
            (struct fcx_run *)(pack->bytes + ((char *)channel->run - channel->open->bytes));
        fcx_pack_recycle(channels, channel->open);
    }
    channel->open = pack;
    channel->head.cursor = pack->bytes + used;

    fcx_channel_wake(channels, channel);
    if (fcx_overdraws(channels, channel, FCX_BUSY_LIMIT))
        slow_cause(channels, channel);
    return 0;
}

void fcx_end_run(struct fcx_channel *channel)
{
    struct fcx_channel_head *head = &channel->head;
    channel->run->count = htole16((uint16_t)head->run_count);
    channel->run = NULL;
    if (head->run_id >= FCX_MATCHER_RUNS)
        channel->matcher_messages += head->run_count;
}

int fcx_begin_run(struct fcx_channels *channels, struct fcx_channel *channel, unsigned id,
                  size_t len, size_t least_room)
{
    struct fcx_channel_head *head = &channel->head;
    size_t stride = fcx_stride(len), room = sizeof(struct fcx_run) + stride;
    bool fits = channel->open && room <= (size_t)(end_of(channel->open) - head->cursor);
    int status = fits ? 0
                      : make_room(channels, channel, room > least_room ? room : least_room,
                                  id >= FABCTX_AM_IDS);
    if (status)
        return status;
    if (channel->run)
        fcx_end_run(channel);
    channel->run = (struct fcx_run *)head->cursor;
    *channel->run = (struct fcx_run){.id = htole16((uint16_t)id), .len = htole16((uint16_t)len)};
    head->cursor += sizeof(struct fcx_run);
    head->end = end_of(channel->open);
    head->run_id = id;
    head->run_len = len;
    head->run_stride = stride;
    head->run_count = 0;
    return 0;
}
