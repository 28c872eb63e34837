/* Running the handlers of packs that are in order. */
#include "channel/channel.h"

#include "core/error.h"

#include <inttypes.h>

/* When memory is short, a peer that takes no replies gets its messages handled later, so that no
 * more replies pile up. If it has paused us too, the two would deadlock, and so both go on. */
static bool must_pause(const struct fcx_channels *channels, const struct fcx_channel *channel)
{
    return fcx_overdraws(channels, channel, FCX_PAUSE_LIMIT) && channel->unsent > 1 &&
           !(channel->their_flags & FCX_PACK_PAUSED) && !channel->sending_ended;
}

static FCX_OUT_OF_LINE void report_unhandled(struct fcx_channels *channels, uint32_t peer,
                                             unsigned id, unsigned count)
{
    channels->counters.unhandled += count;
    fcx_defer_error(fcx_ep_core(channels->ep),
                    fcx_fail(-EBADMSG,
                             "peer %" PRIu32 " sent active messages to the id %u, which has "
                             "no handler; call fabctx_am_handle before the first progress",
                             peer, id));
}

/* Returns how many of the `count` messages it is done with. */
static unsigned handle_some(struct fcx_channels *channels, uint32_t peer, const struct fcx_run *run,
                            const char *payload, unsigned count)
{
    if (run->id >= FCX_MATCHER_RUNS && channels->matcher)
        return count;
    if (run->id >= FCX_COUNT(channels->handlers) || !channels->handlers[run->id].run) {
        report_unhandled(channels, peer, run->id, count);
        return count;
    }
    const struct fcx_handler *handler = &channels->handlers[run->id];
    channels->recheck = false;
    return fcx_ep_core(channels->ep)->threads
               ? fcx_run_handler(channels, handler, peer, payload, run->len, count, true)
               : fcx_run_handler(channels, handler, peer, payload, run->len, count, false);
}

/* Returns whether the pack is done with. */
static bool handle_pack(struct fcx_channels *channels, struct fcx_pack *pack)
{
    while (channels->current) {
        struct fcx_channel *channel = channels->current;
        struct fcx_run run = {
            .id = pack->header.lone_id, .len = (uint16_t)(pack->len - pack->offset), .count = 1};
        if (must_pause(channels, channel))
            return false;
        if (pack->header.flags & FCX_PACK_LONE) {
            handle_some(channels, channel->peer, &run, pack->bytes + pack->offset, 1);
            break;
        }
        if (!fcx_read_run(pack->bytes, pack->len, pack->offset, &run)) {
            fcx_report_malformed(channels, "it ends in the middle of a message", true);
            break;
        }
        const char *payload =
            pack->bytes + pack->offset + sizeof(run) + pack->skipped * fcx_stride(run.len);
        pack->skipped +=
            handle_some(channels, channel->peer, &run, payload, run.count - pack->skipped);
        if (pack->skipped == run.count) {
            pack->offset += fcx_run_size(&run);
            pack->skipped = 0;
        }
        if (pack->offset == pack->len)
            break;
    }
    return true;
}

static void pause_channel(struct fcx_channels *channels, struct fcx_channel *channel)
{
    FCX_FOR_EACH (link, &channel->inbox)
        fcx_free_receive_buffer(channels, fcx_pack_at(link));
    fcx_channel_schedule(channels, channel);
}

/* A handler may remove the peer, which empties the inbox and may free the channel. */
static void handle_channel(struct fcx_channels *channels, struct fcx_channel *channel)
{
    channels->current = channel;
    channel->paused = false;
    while (!fcx_list_empty(&channel->inbox) && !channel->paused) {
        struct fcx_pack *pack = fcx_pack_at(channel->inbox.next);
        fcx_list_remove(&pack->link);
        bool done = handle_pack(channels, pack);
        if (!channels->current) {
            fcx_pack_release(channels, pack);
            return;
        }
        channel->paused = !done;
        if (!done) {
            fcx_list_append(channel->inbox.next, &pack->link);
            break;
        }
        channel->handled = pack->header.position;
        if (pack->header.flags & FCX_PACK_ACK_NOW)
            fcx_owe_header(channels, channel);
        fcx_pack_release(channels, pack);
    }
    channels->current = NULL;
    if (channel->paused != !!(channel->our_flags & FCX_PACK_PAUSED))
        fcx_owe_header(channels, channel);
    if (channel->paused)
        pause_channel(channels, channel);
    else if (channel->cause && channel->fails_late)
        fcx_list_append_once(&channels->timed, &channel->timed);
    else if (channel->cause)
        fcx_ep_peer_failed(channels->ep, channel->peer, channel->cause);
}

void fcx_handle_due(struct fcx_channels *channels)
{
    /* A handler may remove any peer, so no place in a list is kept across one. */
    struct fcx_link due;
    fcx_list_move(&due, &channels->receiving);
    while (!fcx_list_empty(&due)) {
        struct fcx_channel *channel = FCX_CHANNEL_AT(due.next, receiving);
        fcx_list_detach(&channel->receiving);
        handle_channel(channels, channel);
    }
}
