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
/* Chunks run no callbacks, so a wait would go to sleep in the middle of a transfer. It keeps
 * polling until no transfer has advanced for this long. */
#define BUSY_FOR (2 * FCX_MS)
/* The provider's room that is kept for chunks, so that transfers which have matched can finish. */
#define CHUNK_RECEIVES 4
/* The most injected messages that wait for one peer. */
#define COPIES_MAX 4096

static struct fcx_staging *from_layer(struct fcx_layer *layer)
{
    return fabctx_container_of(layer, struct fcx_staging, layer);
}

/* A host receive becomes a transfer only if a marker matches it. */
static bool check_for_marker(struct fabctx_ep *ep, struct fcx_record *record,
                             struct fabctx_event *event)
{
    struct fcx_staging *staging = fcx_staging_of(ep);
    if (event->status || !fcx_tag_is_marked(staging->tags, record->tag))
        return false;
    struct fcx_op op = {
        .code = FCX_OP_RECV, .buf = record->buf, .len = fcx_staging_op(record)->capacity};
    struct fcx_transfer *transfer = NULL;
    if (staging->closed || fcx_transfer_create(staging, record, &op, fcx_ep_held_mem(record),
                                               &(struct fcx_memory){0}, &transfer)) {
        if (event->valid & FABCTX_EV_SOURCE)
            fcx_ep_peer_failed(ep, (uint32_t)event->source, "there was no memory to receive");
        *event = (struct fabctx_event){.status = staging->closed ? -ECANCELED : -ECONNRESET,
                                       .buf = event->buf,
                                       .source = FABCTX_PEER_ANY};
        return false;
    }
    transfer->cancelling = record->state & FCX_CANCELLING;
    fcx_receive_marked(transfer, record->tag);
    fcx_staging_run(staging);
    return true;
}

static int submit_plain(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                        struct fabctx_mem *mem)
{
    static const struct fcx_op_hooks hooks = {.before_complete = check_for_marker};
    if (op->code == FCX_OP_RECV) {
        union fcx_staging_op *state = fcx_ep_get_op_slot(ep, record);
        if (!state)
            return -ENOMEM;
        state->capacity = op->len;
        fcx_ep_set_hooks(record, &hooks);
    }
    int status = mem || fcx_ep_attrs(ep)->fabric->local_mr ? fcx_ep_get_mr(ep, record, op, mem) : 0;
    return status ? status : fcx_ep_submit(ep, record, op);
}

static bool delays_sends(struct fcx_layer *layer, uint32_t id)
{
    const struct fcx_staging_peer *peer =
        fcx_ep_peer_slot(from_layer(layer)->ep, id, FCX_STAGING_SLOT);
    return peer && !fcx_list_empty(&peer->outbox);
}

static int inject(struct fcx_layer *layer, uint32_t peer, const struct fcx_op *op,
                  struct fcx_copies copies)
{
    (void)op;
    if (!delays_sends(layer, peer))
        return FCX_INJECT_DIRECT;
    /* Layers make no progress inside a callback, so there -EAGAIN would never end. */
    if (!fcx_in_callback(fcx_ep_core(from_layer(layer)->ep)))
        return -EAGAIN;
    if (copies.for_peer < COPIES_MAX)
        return FCX_INJECT_COPY;
    return fcx_fail(-EDEADLK,
                    "fabctx_inject: %d messages wait behind a send of GPU memory, which "
                    "cannot go on inside a callback; return from it, or use fabctx_send",
                    COPIES_MAX);
}

static int intercept(struct fcx_layer *layer, struct fcx_record *record, struct fcx_op *op,
                     struct fabctx_mem *mem)
{
    struct fcx_staging *staging = from_layer(layer);
    struct fcx_memory memory;
    int status = fcx_staging_classify(staging, op, mem, &memory);
    if (status)
        return status;
    if ((memory.kind == FCX_MEMORY_HOST || memory.kind == FCX_MEMORY_PINNED) &&
        (op->code == FCX_OP_RECV ||
         (op->len <= staging->eager_max && !delays_sends(layer, record->peer))))
        return submit_plain(staging->ep, record, op, mem);

    struct fcx_transfer *transfer = NULL;
    status = fcx_transfer_create(staging, record, op, mem, &memory, &transfer);
    if (!status)
        fcx_transfer_start(transfer);
    return status;
}

static void progress(struct fcx_layer *layer)
{
    struct fcx_staging *staging = from_layer(layer);
    if (!staging->copies && !staging->fence_count)
        return;
    fcx_fences_poll(staging);
    fcx_copy_streams_poll(staging);
    int64_t now = fcx_now_coarse();
    if (now >= staging->next_health_check) {
        staging->next_health_check = now + FCX_HEALTH_PERIOD;
        fcx_copy_streams_check_health(staging);
        fcx_fences_check_health(staging);
    }
    fcx_staging_run(staging);
}

static bool may_sleep(struct fcx_layer *layer, bool *poll_soon)
{
    struct fcx_staging *staging = from_layer(layer);
    if (fcx_list_empty(&staging->all))
        return true;
    int64_t now = fcx_now();
    if (staging->events_seen != staging->events) {
        staging->events_seen = staging->events;
        staging->quiet_since = now;
    }
    /* No file descriptor says when the GPU has written a word. */
    *poll_soon |= staging->copies || staging->fence_count;
    return now - staging->quiet_since > BUSY_FOR;
}

static void peer_added(struct fcx_layer *layer, uint32_t id)
{
    struct fcx_staging *staging = from_layer(layer);
    (void)id;
    FCX_FOR_EACH (link, &staging->unknown_senders)
        fcx_receive_marked(FCX_TRANSFER_AT(link, queue), FCX_TRANSFER_AT(link, queue)->tag);
    fcx_staging_run(staging);
}

static void peer_gone(struct fcx_layer *layer, uint32_t id)
{
    fcx_staging_peer_gone(from_layer(layer), id);
    fcx_staging_run(from_layer(layer));
}

static void before_transport_close(struct fcx_layer *layer)
{
    from_layer(layer)->closed = true;
    fcx_fences_cancel(from_layer(layer));
}

static void after_transport_close(struct fcx_layer *layer)
{
    fcx_copy_streams_destroy(from_layer(layer));
}

static void free_pinned(struct fcx_staging *staging)
{
    fcx_copy_streams_destroy(staging);
    fcx_pinned_free(&staging->pinned, staging->device);
    free(staging->fence_table);
    staging->fence_table = NULL;
}

static void destroy(struct fcx_layer *layer)
{
    struct fcx_staging *staging = from_layer(layer);
    FCX_FOR_EACH (link, &staging->all)
        fcx_transfer_destroy(FCX_TRANSFER_AT(link, all));
    for (uint32_t id = 0; id < fcx_ep_peers(staging->ep)->count; id++)
        fcx_staging_peer_gone(staging, id);
    FCX_FOR_EACH (link, &staging->stale_offers)
        fcx_pool_give(&staging->offers, fabctx_container_of(link, struct fcx_offer, link));
    fcx_ipc_trim(staging);
    free_pinned(staging);
    fcx_pool_destroy(&staging->transfers);
    fcx_pool_destroy(&staging->subops);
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

int fcx_staging_resolve_options(struct fabctx_ep_opts *opts)
{
    int status = read_path(&opts->device_path);
    if (!status)
        status = fcx_setting_size_or("FABCTX_IPC_MEMORY", DEFAULT_IPC, &opts->ipc_memory);
    if (!status)
        status = fcx_setting_size_or("FABCTX_PINNED_MEMORY", DEFAULT_PINNED, &opts->pinned_memory);
    if (status)
        return status;
    if (opts->pinned_memory < FCX_PINNED_LEAST)
        return fcx_fail(-EINVAL,
                        "a cap of %zu bytes on pinned memory is too small; give `pinned_memory` or "
                        "FABCTX_PINNED_MEMORY 1 MiB at least",
                        opts->pinned_memory);
    return 0;
}

static int create(struct fabctx_ep *ep, const struct fabctx_ep_opts *opts)
{
    if (opts->device_path == FABCTX_PATH_DIRECT && !fcx_ep_attrs(ep)->fabric->device_memory)
        return fcx_fail(-EOPNOTSUPP,
                        "the path is forced to direct, but %s of %s takes no GPU memory; leave the "
                        "path to fabctx, or use a provider that was built with CUDA",
                        fcx_ep_attrs(ep)->fabric->provider, fcx_ep_attrs(ep)->fabric->version);
    struct fcx_staging *staging = calloc(1, sizeof(*staging));
    if (!staging)
        return fcx_fail_memory("the state of GPU transfers");

    staging->ep = ep;
    staging->tags = &fcx_ep_attrs(ep)->tags;
    staging->device = fcx_ep_attrs(ep)->domain->cache.device;
    staging->forced = (unsigned)opts->device_path;
    /* Where an unmatched message holds up later sends, it could keep chunks from freeing their
     * slots. So there only shorter ones are eager. */
    size_t max_unmatched = fcx_ep_transport(ep)->max_unmatched;
    staging->eager_max = max_unmatched ? fcx_min(max_unmatched, FCX_EAGER_MAX) : FCX_EAGER_MAX;
    staging->pinned.limit = opts->pinned_memory;
    staging->ipc_limit = opts->ipc_memory;
    struct fcx_link *lists[] = {&staging->runnable,     &staging->all,    &staging->unknown_senders,
                                &staging->copy_streams, &staging->fences, &staging->mappings,
                                &staging->stale_offers};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    for (size_t i = 0; i < FCX_SLOT_CLASSES; i++)
        fcx_list_init(&staging->slot_waiters[i]);
    fcx_pool_init(&staging->transfers, sizeof(struct fcx_transfer));
    fcx_pool_init(&staging->subops, sizeof(struct fcx_subop));
    fcx_pool_init(&staging->offers, sizeof(struct fcx_offer));
    fcx_ep_add_layer(ep, &staging->layer, &fcx_staging_class);
    fcx_staging_set_ctrl_handler(staging);
    return 0;
}

const struct fcx_layer_class fcx_staging_class = {
    .features = FABCTX_DEVICE,
    .slot = FCX_STAGING_SLOT,
    .op_size = sizeof(union fcx_staging_op),
    .has_tag_bit = true, /* for chunks */
    .urgent_receives = CHUNK_RECEIVES,
    .max_inject = FCX_EAGER_MAX,
    .interceptor = &(const struct fcx_interceptor){.post = intercept, .inject = inject},
    .create = create,
    .destroy = destroy,
    .progress = progress,
    .may_sleep = may_sleep,
    .peer_added = peer_added,
    .peer_gone = peer_gone,
    .before_transport_close = before_transport_close,
    .after_transport_close = after_transport_close,
};

int fabctx_ep_device_counters(struct fabctx_ep *ep, struct fabctx_device_counters *counters)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_DEVICE);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    struct fabctx_device_counters ours = fcx_staging_of(ep)->counters;
    ours.pinned_bytes = fcx_staging_of(ep)->pinned.words ? fcx_staging_of(ep)->pinned.limit : 0;
    fcx_unlock(fcx_ep_core(ep));
    return fcx_options_write("fabctx_device_counters", counters, &ours, sizeof(ours));
}

static int trim_locked(struct fcx_staging *staging)
{
    if (fcx_ep_core(staging->ep)->closing)
        return fcx_fail(-ESHUTDOWN, "fabctx_ep_trim: closing has begun, and will do it");
    fcx_fences_poll(staging);
    fcx_staging_run(staging);
    if (staging->fence_count)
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
    fcx_lock(fcx_ep_core(ep));
    return fcx_end_call(fcx_ep_core(ep), trim_locked(fcx_staging_of(ep)));
}
