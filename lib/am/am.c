/* Active messages as a layer of an endpoint: set-up, channels, and the calls that send nothing. */
#include "am/channel.h"

#include "core/error.h"
#include "core/options.h"

#include <stdlib.h>

#define DEFAULT_CAP ((size_t)16 << 20)
#define LEAST_CAP ((size_t)512 << 10)
#define LARGEST_WINDOW ((size_t)256 << 10)
#define SMALLEST_WINDOW ((size_t)4 << 10)

static struct fcx_am *from_layer(struct fcx_layer *layer)
{
    return (struct fcx_am *)layer;
}

static uint32_t window_for_each_peer(const struct fcx_am *am)
{
    size_t peers = fcx_ep_peers(am->ep)->count, share = fcx_am_eighths(am, FCX_AM_WINDOW_SHARE);
    if (share >= peers * LARGEST_WINDOW)
        return LARGEST_WINDOW;
    return (uint32_t)(share / peers > SMALLEST_WINDOW ? share / peers : SMALLEST_WINDOW);
}

struct fcx_am_channel *fcx_am_channel_new(struct fcx_am *am, uint32_t peer)
{
    struct fcx_am_channel *channel = fcx_ep_create_peer_slot(
        am->ep, peer, FCX_AM_SLOT, sizeof(*channel), "a peer's active messages");
    if (!channel)
        return NULL;
    /* The peer's window is taken to equal ours until it states one. A stride of 0 would let a
     * message seem to fit where no pack is open. */
    *channel = (struct fcx_am_channel){.peer = peer, .window = am->window, .run_stride = 1};
    fcx_list_init(&channel->queued);
    fcx_list_init(&channel->inbox);
    fcx_list_init(&channel->sending);
    fcx_list_init(&channel->receiving);
    fcx_list_init(&channel->signalled_busy);
    fcx_list_append(&am->all, &channel->all);
    return channel;
}

void fcx_am_channel_free(struct fcx_am *am, struct fcx_am_channel *channel)
{
    fcx_am_drop_outgoing(am, channel);
    FCX_FOR_EACH (link, &channel->inbox)
        fcx_am_release_pack(am, fcx_pack_at(link));
    fcx_list_remove(&channel->all);
    fcx_list_remove(&channel->sending);
    fcx_list_remove(&channel->receiving);
    fcx_list_remove(&channel->signalled_busy);
    fcx_ep_clear_peer_slot(am->ep, channel->peer, FCX_AM_SLOT);
    free(channel);
}

/* Replies leave before the receive buffers are posted again, which nobody is waiting for. */
static void progress(struct fcx_layer *layer)
{
    struct fcx_am *am = from_layer(layer);
    if (!fcx_list_empty(&am->arrivals) || !fcx_list_empty(&am->receiving) || am->recheck_unknown)
        fcx_am_handle_due(am);
    if (!fcx_list_empty(&am->sending) || !fcx_list_empty(&am->signalled_busy))
        fcx_am_send_due(am);
    if (!fcx_list_empty(&am->unposted))
        fcx_am_post_receives(am);
    /* Credit runs no callback, so a sender that waits for it would sleep on. */
    if (fcx_unlikely(am->refused) && am->has_new_room) {
        am->refused = am->has_new_room = false;
        fcx_signal_event(fcx_ep_core(am->ep));
    }
}

static bool may_sleep(struct fcx_layer *layer, bool *poll_soon)
{
    struct fcx_am *am = from_layer(layer);
    *poll_soon |= !fcx_list_empty(&am->receiving) || !fcx_list_empty(&am->unposted);
    return fcx_list_empty(&am->sending) && !am->recheck_unknown;
}

/* Close also waits for a requested acknowledgement. If that reached a closed socket, the kernel
 * would reset the connection, and the peer would lose the packs that it has yet to read. */
static bool draining(struct fcx_layer *layer, bool messages_only)
{
    struct fcx_am *am = from_layer(layer);
    FCX_FOR_EACH (link, &am->all) {
        const struct fcx_am_channel *channel =
            fabctx_container_of(link, struct fcx_am_channel, all);
        if (channel->open || !fcx_list_empty(&channel->queued) ||
            (channel->ack_requested && !messages_only))
            return true;
    }
    return false;
}

static void peer_added(struct fcx_layer *layer, uint32_t peer, const struct fcx_address *address,
                       enum fcx_peer_origin origin)
{
    (void)address, (void)origin;
    fcx_ep_introduced(from_layer(layer)->ep, peer);
    from_layer(layer)->window = window_for_each_peer(from_layer(layer));
    from_layer(layer)->recheck_unknown = !fcx_list_empty(&from_layer(layer)->unknown_senders);
}

/* What a failed peer sent is still handled. What a removed one sent is not. */
static void peer_gone(struct fcx_layer *layer, uint32_t id)
{
    struct fcx_am *am = from_layer(layer);
    struct fcx_am_channel *channel = fcx_ep_peer_slot(am->ep, id, FCX_AM_SLOT);
    if (!channel)
        return;
    channel->removed = fcx_ep_peer(am->ep, id)->flags & FCX_PEER_REMOVED;
    if (channel->removed)
        fcx_am_keep_ack_request(am, channel);
    fcx_am_drop_outgoing(am, channel);
    if (channel == am->current)
        am->recheck = true; /* handle_channel frees it */
    else if (channel->removed)
        fcx_am_channel_free(am, channel);
}

static void destroy(struct fcx_layer *layer)
{
    struct fcx_am *am = from_layer(layer);
    FCX_FOR_EACH (link, &am->all)
        fcx_am_channel_free(am, fabctx_container_of(link, struct fcx_am_channel, all));
    fcx_packs_free(&am->spare);
    fcx_packs_free(&am->unposted);
    fcx_packs_free(&am->arrivals);
    fcx_packs_free(&am->unknown_senders);
    free(am);
}

static void query(struct fcx_layer *layer, struct fabctx_ep_info *info)
{
    info->max_am = from_layer(layer)->max_payload;
}

static int create(struct fabctx_ep *ep, const struct fabctx_ep_opts *opts)
{
    size_t memory = opts->am_memory;
    int status = memory ? 0 : fcx_setting_size("FABCTX_AM_MEMORY", &memory);
    if (status)
        return status;
    if (memory && memory < LEAST_CAP)
        return fcx_fail(
            -EINVAL, "%zu bytes are too few for active messages; allow at least 512 KiB", memory);
    struct fcx_am *am = calloc(1, sizeof(*am));
    if (!am)
        return fcx_fail_memory("active messages");
    am->ep = ep;
    am->cap = memory ? memory : DEFAULT_CAP;
    struct fcx_link *lists[] = {
        &am->all,    &am->sending,  &am->receiving, &am->signalled_busy, &am->spare,
        &am->posted, &am->unposted, &am->arrivals,  &am->unknown_senders};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    am->max_payload = opts->features & FABCTX_AM ? FCX_AM_MAX_PAYLOAD : 0;
    fcx_ep_add_layer(ep, &am->layer, &fcx_am_class);
    status = fcx_am_make_receives(am);
    if (!status)
        fcx_am_post_receives(am);
    return status;
}

const struct fcx_layer_class fcx_am_class = {
    .features = FABCTX_AM | FABCTX_DEVICE,
    .slot = FCX_AM_SLOT,
    .channel_version = FCX_AM_VERSION,
    .urgent_receives = FCX_AM_RECEIVES,
    .create = create,
    .destroy = destroy,
    .query = query,
    .progress = progress,
    .may_sleep = may_sleep,
    .draining = draining,
    .peer_added = peer_added,
    .peer_gone = peer_gone,
};

void fcx_am_handle_control(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler, void *arg)
{
    fcx_am_of(ep)->handlers[FABCTX_AM_IDS + id] = (struct fcx_am_handler){handler, arg};
}

int fabctx_am_handle(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler, void *arg)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    if (id >= FABCTX_AM_IDS)
        return fcx_fail(-EINVAL, "%s: the id is %u; ids must be below %d", __func__, id,
                        FABCTX_AM_IDS);
    fcx_lock(fcx_ep_core(ep));
    fcx_am_of(ep)->handlers[id] = (struct fcx_am_handler){handler, arg};
    fcx_am_of(ep)->recheck = true;
    return fcx_end_call(fcx_ep_core(ep), 0);
}

int fabctx_ep_am_counters(struct fabctx_ep *ep, struct fabctx_am_counters *counters)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    struct fabctx_am_counters current = fcx_am_of(ep)->counters;
    fcx_unlock(fcx_ep_core(ep));
    return fcx_options_write("fabctx_am_counters", counters, &current, sizeof(current));
}
