/* The channel as a layer of an endpoint: its set-up, and its share of progress and close. */
#include "channel/channel.h"

#include "core/error.h"
#include "core/options.h"

#include <stdlib.h>

#define DEFAULT_CAP ((size_t)16 << 20)
#define LEAST_CAP ((size_t)512 << 10)
#define SMALLEST_SHARE ((size_t)1 << 10)

static uint32_t window_among(const struct fcx_channels *channels, size_t peers)
{
    size_t window = fcx_min(channels->windows / peers, FCX_LARGEST_WINDOW);
    return (uint32_t)(window > FCX_SMALLEST_WINDOW ? window : FCX_SMALLEST_WINDOW);
}

static void divide_memory(struct fcx_channels *channels)
{
    size_t peers = fcx_ep_peers(channels->ep)->count + !fcx_ep_peers(channels->ep)->count;
    size_t share = fcx_part(channels, FCX_SHARE_PART) / peers;
    channels->window = window_among(channels, peers);
    channels->share = share > SMALLEST_SHARE ? share : SMALLEST_SHARE;
}

size_t fcx_channel_set_matcher(struct fabctx_ep *ep, const struct fcx_matcher *matcher,
                               size_t windows)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    channels->matcher = matcher;
    channels->matcher_state_size = matcher->state_size;
    if (fcx_ep_transport(ep)->ops.inject_with_word)
        channels->word_mask = (UINT64_C(1) << FCX_WORD_BITS) - 1;
    channels->windows = fcx_min(channels->windows, windows);
    divide_memory(channels);
    size_t best = fcx_ep_transport(ep)->best_pack;
    channels->matcher_pack = best > FCX_LEAST_COST
                                 ? fcx_min(best - sizeof(struct fcx_introduction), FCX_FULL_PACK)
                                 : FCX_FULL_PACK;
    return (channels->matcher_pack - sizeof(struct fcx_pack_header) - sizeof(struct fcx_run)) /
           sizeof(uint64_t) * sizeof(uint64_t);
}

void fcx_channel_drop_matcher(struct fabctx_ep *ep)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    fcx_for_all_channels(channels, fcx_channel_free);
    channels->matcher = NULL;
}

static int meet(struct fcx_layer *layer, uint32_t peer, const struct fcx_address *address,
                enum fcx_peer_origin origin)
{
    divide_memory(fcx_channels_at(layer));
    return fcx_session_meet(layer, peer, address, origin);
}

static void describe(const struct fcx_layer *layer, struct fcx_address *address)
{
    address->window = window_among((const struct fcx_channels *)layer, 1);
}

static bool is_receiving(struct fcx_layer *layer)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    return !fcx_list_empty(&channels->receiving) || !fcx_list_empty(&channels->unposted) ||
           !fcx_list_empty(&channels->arrivals);
}

/* Replies leave before the receive buffers are posted again, which nobody is waiting for. */
static void progress(struct fcx_layer *layer)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    if (!fcx_list_empty(&channels->arrivals) || !fcx_list_empty(&channels->receiving) ||
        channels->recheck_unknown)
        fcx_receive_due(channels);
    if (!fcx_list_empty(&channels->sending) || !fcx_list_empty(&channels->feeding))
        fcx_send_due(channels);
    if (!fcx_list_empty(&channels->unposted))
        fcx_post_receives(channels);
    channels->head.round++;
    /* Credit runs no callback, so a sender that waits for it would sleep on. */
    if (fcx_unlikely(channels->refused) && channels->has_new_room) {
        channels->refused = channels->has_new_room = false;
        fcx_signal_event(fcx_ep_core(channels->ep));
    }
    if (is_receiving(layer) || channels->refused || channels->recheck_unknown ||
        !fcx_list_empty(&channels->sending) || !fcx_list_empty(&channels->feeding))
        fcx_ask_for_progress(channels);
}

static bool may_sleep(struct fcx_layer *layer, bool *poll_soon)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    if (!fcx_list_empty(&channels->unposted))
        fcx_post_receives(channels);
    *poll_soon |= !fcx_list_empty(&channels->receiving) || !fcx_list_empty(&channels->unposted);
    return fcx_list_empty(&channels->sending) && !channels->recheck_unknown;
}

static void tick(struct fcx_layer *layer)
{
    fcx_session_tick(fcx_channels_at(layer));
    fcx_evict(fcx_channels_at(layer));
    fcx_provide_receives(fcx_channels_at(layer));
}

/* Close also waits for a requested acknowledgement. If that reached a closed socket, the kernel
 * would reset the connection, and the peer would lose the packs that it has yet to read. */
static bool draining(struct fcx_layer *layer, bool messages_only)
{
    FCX_FOR_EACH (link, &fcx_channels_at(layer)->attached) {
        const struct fcx_channel *channel = FCX_CHANNEL_AT(link, membership);
        if (channel->open || !fcx_list_empty(&channel->queued) ||
            (channel->ack_requested && !messages_only))
            return true;
    }
    return false;
}

static void destroy(struct fcx_layer *layer)
{
    struct fcx_channels *channels = fcx_channels_at(layer);
    fcx_for_all_channels(channels, fcx_channel_free);
    for (size_t i = 0; i < FCX_PACK_SIZES; i++)
        fcx_packs_free(&channels->spare[i]);
    fcx_packs_free(&channels->unposted);
    fcx_packs_free(&channels->arrivals);
    FCX_ASSERT(!channels->counters.memory && !channels->waiting && !channels->outgoing &&
               !channels->unsent);
    fcx_table_destroy(&channels->table);
    free(channels);
}

static void query(struct fcx_layer *layer, struct fabctx_ep_info *info)
{
    info->max_am = fcx_channels_at(layer)->max_payload;
}

static int create(struct fabctx_ep *ep, const struct fabctx_ep_opts *opts)
{
    size_t memory = opts->am_memory;
    int status = fcx_setting_size_or("FABCTX_AM_MEMORY", DEFAULT_CAP, &memory);
    if (status)
        return status;
    if (memory < LEAST_CAP)
        return fcx_fail(-EINVAL,
                        "%zu bytes are too few for packs; give `am_memory` or FABCTX_AM_MEMORY at "
                        "least 512 KiB",
                        memory);
    struct fcx_channels *channels = calloc(1, sizeof(*channels));
    if (!channels)
        return fcx_fail_memory("packs of messages");
    channels->ep = ep;
    channels->cap = memory;
    channels->windows = fcx_part(channels, FCX_WINDOW_PART);
    channels->max_payload = opts->features & FABCTX_AM ? FCX_MAX_PAYLOAD : 0;
    divide_memory(channels);
    struct fcx_link *lists[] = {&channels->sending, &channels->receiving, &channels->feeding,
                                &channels->timed,   &channels->attached,  &channels->unknown,
                                &channels->removed, &channels->posted,    &channels->unposted,
                                &channels->arrivals};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    for (size_t i = 0; i < FCX_PACK_SIZES; i++)
        fcx_list_init(&channels->spare[i]);
    fcx_ep_add_layer(ep, &channels->head.layer, &fcx_channel_class);
    status = fcx_table_init(&channels->table, (uint32_t)(fcx_ep_attrs(ep)->incarnation >> 32));
    if (!status)
        status = fcx_provide_receives(channels);
    if (!status)
        fcx_post_receives(channels);
    return status;
}

const struct fcx_layer_class fcx_channel_class = {
    .features = FABCTX_AM | FABCTX_MATCH,
    .slot = FCX_CHANNEL_SLOT,
    .asks_for_progress = true,
    .channel_version = FCX_CHANNEL_VERSION,
    .create = create,
    .destroy = destroy,
    .query = query,
    .progress = progress,
    .may_sleep = may_sleep,
    .draining = draining,
    .is_receiving = is_receiving,
    .tick = tick,
    .describe = describe,
    .meet = meet,
    .introduce = fcx_session_introduce,
    .before_removal = fcx_session_before_removal,
    .peer_gone = fcx_session_peer_gone,
    .depart = fcx_session_depart,
    .after_transport_close = fcx_session_transport_closed,
};
