/* The layer's hooks in the endpoint, its options, and the calls that concern it as a whole. */
#include "staging/layer.h"

#include "core/error.h"
#include "core/options.h"
#include "staging/staging.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define DEFAULT_PINNED ((size_t)64 << 20)
#define DEFAULT_IPC (SIZE_MAX > UINT32_MAX ? (size_t)(UINT64_C(16) << 30) : SIZE_MAX)
/* Chunks run no callbacks, so a wait would take a busy transfer for silence. */
#define BUSY_FOR (2 * FCX_MS)

static struct fcx_staging *staging_of(struct fcx_layer *layer)
{
    return fabctx_container_of(layer, struct fcx_staging, layer);
}

/* A host receive becomes a transfer only if a marker matches it. */
static bool catch_marker(struct fabctx_ep *ep, struct fcx_record *record,
                         struct fabctx_event *event)
{
    struct fcx_staging *staging = ep->staging;
    if (event->status || !(record->tag & staging->mark_bit))
        return false;
    struct fcx_ep_side *side = fcx_ep_side(record);
    struct fcx_op op = {.code = FCX_OP_RECV, .buf = record->buf, .len = side->op.len};
    struct fcx_transfer *transfer = NULL;
    if (staging->shut ||
        fcx_transfer_create(staging, record, &op, side->mem, &(struct fcx_memory){0}, &transfer)) {
        if (event->valid & FABCTX_EV_SOURCE)
            fcx_ep_peer_failed(ep, (uint32_t)event->source, "there was no memory to receive");
        *event = (struct fabctx_event){.status = staging->shut ? -ECANCELED : -ECONNRESET,
                                       .buf = event->buf,
                                       .source = FABCTX_PEER_ANY};
        return false;
    }
    transfer->stopping = record->state & FCX_CANCELLING;
    fcx_receive_marked(transfer, record->tag);
    fcx_staging_run(staging);
    return true;
}

static int submit_plain(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                        struct fabctx_mem *mem)
{
    static const struct fcx_escort lookout = {.finishing = catch_marker};
    if (op->code == FCX_OP_RECV) {
        struct fcx_ep_side *side = fcx_ep_side_of(ep, record);
        if (!side)
            return -ENOMEM;
        side->escort = &lookout;
        side->op.len = op->len;
    }
    int status = mem || ep->fabric->local_mr ? fcx_ep_cover(ep, record, op, mem) : 0;
    return status ? status : fcx_ep_submit(ep, record, op);
}

static bool delays_sends(struct fcx_layer *layer, uint32_t id)
{
    const struct fcx_peer_work *work = staging_of(layer)->ep->peers.table[id].work;
    return work && work->staging && !fcx_list_empty(&work->staging->outbox);
}

static int divert(struct fcx_layer *layer, struct fcx_record *record, struct fcx_op *op,
                  struct fabctx_mem *mem)
{
    struct fcx_staging *staging = staging_of(layer);
    struct fcx_memory memory;
    int status = fcx_staging_classify(staging, op, mem, &memory);
    if (status)
        return status;
    if ((memory.kind == FCX_MEMORY_HOST || memory.kind == FCX_MEMORY_PINNED) &&
        (op->code == FCX_OP_RECV ||
         (op->len <= staging->whole_max && !delays_sends(layer, record->peer))))
        return submit_plain(staging->ep, record, op, mem);

    struct fcx_transfer *transfer = NULL;
    if (!(status = fcx_transfer_create(staging, record, op, mem, &memory, &transfer)))
        fcx_transfer_start(transfer);
    return status;
}

static void progress(struct fcx_layer *layer)
{
    struct fcx_staging *staging = staging_of(layer);
    if (!staging->copies && !staging->order_count)
        return;
    fcx_orders_poll(staging);
    fcx_lanes_poll(staging);
    int64_t now = fcx_now_coarse();
    if (now >= staging->next_health_check) {
        staging->next_health_check = now + FCX_HEALTH_PERIOD;
        fcx_lanes_check_health(staging);
        fcx_orders_check_health(staging);
    }
    fcx_staging_run(staging);
}

static bool may_sleep(struct fcx_layer *layer, bool *nap)
{
    struct fcx_staging *staging = staging_of(layer);
    if (fcx_list_empty(&staging->all))
        return true;
    int64_t now = fcx_now();
    if (staging->events_seen != staging->events) {
        staging->events_seen = staging->events;
        staging->quiet_since = now;
    }
    /* No descriptor says when the GPU has written a word. */
    *nap |= staging->copies || staging->order_count;
    return now - staging->quiet_since > BUSY_FOR;
}

static void peer_added(struct fcx_layer *layer, uint32_t id)
{
    struct fcx_staging *staging = staging_of(layer);
    (void)id;
    FCX_FOR_EACH (link, &staging->strangers)
        fcx_receive_marked(FCX_TRANSFER_AT(link, queue), FCX_TRANSFER_AT(link, queue)->tag);
    fcx_staging_run(staging);
}

static void peer_gone(struct fcx_layer *layer, uint32_t id)
{
    fcx_staging_peer_gone(staging_of(layer), id);
    fcx_staging_run(staging_of(layer));
}

static void shutting(struct fcx_layer *layer)
{
    staging_of(layer)->shut = true;
    fcx_orders_cancel(staging_of(layer));
}

static void shut(struct fcx_layer *layer)
{
    fcx_lanes_destroy(staging_of(layer));
}

static void free_pinned(struct fcx_staging *staging)
{
    fcx_lanes_destroy(staging);
    fcx_pinned_free(&staging->pinned, staging->device);
    free(staging->order_table);
    staging->order_table = NULL;
}

static void destroy(struct fcx_layer *layer)
{
    struct fcx_staging *staging = staging_of(layer);
    FCX_FOR_EACH (link, &staging->all)
        fcx_transfer_destroy(FCX_TRANSFER_AT(link, all));
    for (uint32_t id = 0; id < staging->ep->peers.count; id++)
        fcx_staging_peer_gone(staging, id);
    fcx_ipc_trim(staging);
    free_pinned(staging);
    fcx_pool_destroy(&staging->transfers);
    fcx_pool_destroy(&staging->pieces);
    fcx_pool_destroy(&staging->offers);
    free(staging);
}

static int read_path(uint64_t *path)
{
    static const char *const names[] = {"auto", "direct", "ipc", "staged"};
    char name[32];
    if (*path >= FCX_COUNT(names))
        return fcx_fail(-EINVAL, "`device_path` is %" PRIu64 "; use one of FABCTX_PATH_*", *path);
    int status = *path ? 0 : fcx_setting_text(NULL, "FABCTX_DEVICE_PATH", name, sizeof(name));
    if (*path || status || !*name)
        return status;
    for (; *path < FCX_COUNT(names); ++*path)
        if (strcasecmp(name, names[*path]) == 0)
            return 0;
    return fcx_fail(-EINVAL, "FABCTX_DEVICE_PATH is \"%s\"; use auto, direct, ipc or staged", name);
}

static int read_size(const char *variable, size_t fallback, size_t *size)
{
    int status = *size ? 0 : fcx_setting_size(variable, size);
    if (!*size)
        *size = fallback;
    return status;
}

int fcx_staging_settle_options(struct fabctx_ep_opts *opts)
{
    int status = read_path(&opts->device_path);
    if (status || (status = read_size("FABCTX_IPC_MEMORY", DEFAULT_IPC, &opts->ipc_memory)) ||
        (status = read_size("FABCTX_PINNED_MEMORY", DEFAULT_PINNED, &opts->pinned_memory)))
        return status;
    if (opts->pinned_memory < FCX_PINNED_LEAST)
        return fcx_fail(-EINVAL,
                        "a cap of %zu bytes on pinned memory is too small; give `pinned_memory` or "
                        "FABCTX_PINNED_MEMORY 1 MiB at least",
                        opts->pinned_memory);
    return 0;
}

int fcx_staging_attach(struct fabctx_ep *ep, const struct fabctx_ep_opts *opts)
{
    static const struct fcx_layer_ops ops = {.progress = progress,
                                             .may_sleep = may_sleep,
                                             .divert = divert,
                                             .delays_sends = delays_sends,
                                             .peer_added = peer_added,
                                             .peer_gone = peer_gone,
                                             .shutting = shutting,
                                             .shut = shut,
                                             .destroy = destroy};
    if (opts->device_path == FABCTX_PATH_DIRECT && !ep->fabric->device_memory)
        return fcx_fail(-EOPNOTSUPP,
                        "the path is forced to direct, but %s of %s takes no GPU memory; leave the "
                        "path to fabctx, or use a provider that was built with CUDA",
                        ep->fabric->provider, ep->fabric->version);
    if (ep->tag_mask <= UINT32_MAX)
        return fcx_fail(-EOPNOTSUPP, "the tags of %s are one bit too short for FABCTX_DEVICE",
                        ep->fabric->provider);
    struct fcx_staging *staging = calloc(1, sizeof(*staging));
    if (!staging)
        return fcx_fail_memory("the state of GPU transfers");

    ep->tag_mask >>= 1;
    ep->forbidden_ignore &= ep->tag_mask;
    ep->max_inject = fcx_least(ep->max_inject, FCX_WHOLE_MAX);
    staging->layer.ops = &ops;
    staging->ep = ep;
    staging->device = ep->domain->cache.device;
    staging->forced = (unsigned)opts->device_path;
    staging->mark_bit = fcx_ep_mark_bit(ep);
    staging->chunk_bit = ep->tag_mask + 1;
    /* A whole message that is not received must not keep chunks from getting their slots back. */
    size_t harmless = ep->transport->max_unmatched;
    staging->whole_max = harmless ? fcx_least(harmless, FCX_WHOLE_MAX) : FCX_WHOLE_MAX;
    staging->pinned.limit = opts->pinned_memory;
    staging->ipc_limit = opts->ipc_memory;
    struct fcx_link *lists[] = {&staging->woken,      &staging->all,    &staging->strangers,
                                &staging->lanes,      &staging->orders, &staging->mappings,
                                &staging->void_offers};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    for (size_t i = 0; i < FCX_SLOT_CLASSES; i++)
        fcx_list_init(&staging->starved[i]);
    fcx_pool_init(&staging->transfers, sizeof(struct fcx_transfer));
    fcx_pool_init(&staging->pieces, sizeof(struct fcx_piece));
    fcx_pool_init(&staging->offers, sizeof(struct fcx_offer));
    ep->staging = staging;
    fcx_ep_add_layer(ep, &staging->layer);
    fcx_staging_listen(staging);
    return 0;
}

int fabctx_ep_device_counters(struct fabctx_ep *ep, struct fabctx_device_counters *counters)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_DEVICE);
    if (status)
        return status;
    fcx_lock(&ep->core);
    struct fabctx_device_counters ours = ep->staging->counters;
    ours.pinned_bytes = ep->staging->pinned.words ? ep->staging->pinned.limit : 0;
    fcx_unlock(&ep->core);
    return fcx_options_write("fabctx_device_counters", counters, &ours, sizeof(ours));
}

static int trim_locked(struct fcx_staging *staging)
{
    if (staging->ep->core.closing)
        return fcx_fail(-ESHUTDOWN, "fabctx_ep_trim: closing has begun, and will do it");
    fcx_orders_poll(staging);
    fcx_staging_run(staging);
    if (staging->order_count)
        return fcx_fail(-EBUSY, "fabctx_ep_trim would wait for a stream that may be waiting "
                                "for progress; call it once the work in stream order has finished");
    fcx_ipc_trim(staging);
    if (fcx_list_empty(&staging->all))
        free_pinned(staging);
    return 0;
}

int fabctx_ep_trim(struct fabctx_ep *ep)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_DEVICE);
    if (status)
        return status;
    fcx_lock(&ep->core);
    return fcx_leave(&ep->core, trim_locked(ep->staging));
}
