/* Active messages as a layer of an endpoint: set-up, channels, and the calls that send nothing. */
#include "am/channel.h"

#include "core/error.h"
#include "core/options.h"

#include <stdlib.h>

#define DEFAULT_CAP ((size_t)16 << 20)
#define LEAST_CAP ((size_t)512 << 10)
#define LARGEST_WINDOW ((size_t)256 << 10)
#define SMALLEST_WINDOW ((size_t)4 << 10)

static struct fcx_am *am_of(struct fcx_layer *layer)
{
    return (struct fcx_am *)layer;
}

static uint32_t window_for_each_peer(const struct fcx_am *am)
{
    size_t peers = am->ep->peers.count, share = am->cap / 4;
    if (share >= peers * LARGEST_WINDOW)
        return LARGEST_WINDOW;
    return (uint32_t)(share / peers > SMALLEST_WINDOW ? share / peers : SMALLEST_WINDOW);
}

struct fcx_am_channel *fcx_am_channel_new(struct fcx_am *am, uint32_t peer)
{
    struct fcx_peer_work *work = fcx_peers_work(&am->ep->peers, peer);
    if (!work)
        return NULL;
    struct fcx_am_channel *channel = malloc(sizeof(*channel));
    if (!channel) {
        (void)fcx_fail_memory("a peer's active messages");
        return NULL;
    }
    /* Until the peer states its window, it is taken to be like us. */
    *channel = (struct fcx_am_channel){.peer = peer, .window = am->window, .run_stride = 1};
    fcx_list_init(&channel->sealed);
    fcx_list_init(&channel->inbox);
    fcx_list_init(&channel->sending);
    fcx_list_init(&channel->receiving);
    fcx_list_init(&channel->told_busy);
    fcx_list_append(&am->all, &channel->all);
    work->holds++;
    return work->am = channel;
}

void fcx_am_channel_free(struct fcx_am *am, struct fcx_am_channel *channel)
{
    fcx_am_drop_outgoing(am, channel);
    FCX_FOR_EACH (link, &channel->inbox)
        fcx_am_retire(am, fcx_pack_at(link));
    fcx_list_remove(&channel->all);
    fcx_list_remove(&channel->sending);
    fcx_list_remove(&channel->receiving);
    fcx_list_remove(&channel->told_busy);
    am->ep->peers.table[channel->peer].work->am = NULL;
    fcx_ep_release_peer(am->ep, channel->peer);
    free(channel);
}

/* Credit runs no callback, so a sender that waits for it has to be woken. */
static FCX_OUT_OF_LINE void wake_refused(struct fcx_am *am)
{
    struct fcx_dispatcher *d = &am->ep->core;
    am->refused = am->eased = false;
    atomic_store(&d->waiters.wake_pending, true);
    if (d->threads)
        fcx_announce_round(d, true);
}

/* Replies leave before the receive buffers are posted again, which nobody is waiting for. */
static void progress(struct fcx_layer *layer)
{
    struct fcx_am *am = am_of(layer);
    if (!fcx_list_empty(&am->arrivals) || !fcx_list_empty(&am->receiving) || am->peers_changed)
        fcx_am_handle_due(am);
    if (!fcx_list_empty(&am->sending) || !fcx_list_empty(&am->told_busy))
        fcx_am_send_due(am);
    if (!fcx_list_empty(&am->unposted))
        fcx_am_post_receives(am);
    if (fcx_unlikely(am->refused) && am->eased)
        wake_refused(am);
}

static bool may_sleep(struct fcx_layer *layer, bool *nap)
{
    struct fcx_am *am = am_of(layer);
    *nap |= !fcx_list_empty(&am->receiving) || !fcx_list_empty(&am->unposted);
    return fcx_list_empty(&am->sending) && !am->peers_changed;
}

/* An answer that is asked for must be awaited too. Sent to a closed socket, it would make the peer
 * lose the packs that it has yet to read. */
static bool draining(struct fcx_layer *layer, bool messages_only)
{
    struct fcx_am *am = am_of(layer);
    FCX_FOR_EACH (link, &am->all) {
        const struct fcx_am_channel *channel =
            fabctx_container_of(link, struct fcx_am_channel, all);
        if (channel->open || !fcx_list_empty(&channel->sealed) ||
            (channel->asking && !messages_only))
            return true;
    }
    return false;
}

static void peer_added(struct fcx_layer *layer, uint32_t peer)
{
    (void)peer;
    am_of(layer)->window = window_for_each_peer(am_of(layer));
    am_of(layer)->peers_changed = !fcx_list_empty(&am_of(layer)->strangers);
}

/* What a failed peer sent is still handled. What a removed one sent is not. */
static void peer_gone(struct fcx_layer *layer, uint32_t id)
{
    struct fcx_am *am = am_of(layer);
    const struct fcx_peer *peer = &am->ep->peers.table[id];
    struct fcx_am_channel *channel = peer->work->am;
    if (!channel)
        return;
    channel->removed = peer->obstacles & FCX_PEER_REMOVED;
    if (channel->removed)
        fcx_am_remember_debt(am, channel);
    fcx_am_drop_outgoing(am, channel);
    if (channel == am->current)
        am->interrupt = true;
    else if (channel->removed)
        fcx_am_channel_free(am, channel);
}

static void destroy(struct fcx_layer *layer)
{
    struct fcx_am *am = am_of(layer);
    FCX_FOR_EACH (link, &am->all)
        fcx_am_channel_free(am, fabctx_container_of(link, struct fcx_am_channel, all));
    fcx_packs_free(&am->spare);
    fcx_packs_free(&am->unposted);
    fcx_packs_free(&am->arrivals);
    fcx_packs_free(&am->strangers);
    free(am);
}

static const struct fcx_layer_ops layer_ops = {
    .progress = progress,
    .may_sleep = may_sleep,
    .draining = draining,
    .peer_added = peer_added,
    .peer_gone = peer_gone,
    .destroy = destroy,
};

int fcx_am_attach(struct fabctx_ep *ep, size_t memory)
{
    int status = memory ? 0 : fcx_setting_size("FABCTX_AM_MEMORY", &memory);
    if (status)
        return status;
    if (memory && memory < LEAST_CAP)
        return fcx_fail(
            -EINVAL, "%zu bytes are too few for active messages; allow at least 512 KiB", memory);
    struct fcx_am *am = calloc(1, sizeof(*am));
    if (!am)
        return fcx_fail_memory("active messages");
    am->layer.ops = &layer_ops;
    am->ep = ep;
    am->cap = memory ? memory : DEFAULT_CAP;
    struct fcx_link *lists[] = {&am->all,       &am->sending,  &am->receiving,
                                &am->told_busy, &am->spare,    &am->posted,
                                &am->unposted,  &am->arrivals, &am->strangers};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    ep->am = am;
    ep->max_am = ep->features & FABCTX_AM ? FCX_AM_MAX_PAYLOAD : 0;
    fcx_ep_add_layer(ep, &am->layer);
    if (!(status = fcx_am_make_receives(am)))
        fcx_am_post_receives(am);
    return status;
}

void fcx_am_handle_control(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler, void *arg)
{
    ep->am->handlers[FABCTX_AM_IDS + id] = (struct fcx_am_handler){handler, arg};
}

int fabctx_am_handle(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler, void *arg)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    if (id >= FABCTX_AM_IDS)
        return fcx_fail(-EINVAL, "%s: the id is %u; ids must be below %d", __func__, id,
                        FABCTX_AM_IDS);
    fcx_lock(&ep->core);
    ep->am->handlers[id] = (struct fcx_am_handler){handler, arg};
    ep->am->interrupt = true;
    return fcx_leave(&ep->core, 0);
}

int fabctx_ep_am_counters(struct fabctx_ep *ep, struct fabctx_am_counters *counters)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    fcx_lock(&ep->core);
    struct fabctx_am_counters current = ep->am->counters;
    fcx_unlock(&ep->core);
    return fcx_options_write("fabctx_am_counters", counters, &current, sizeof(current));
}
