/* The layer's hooks in the endpoint, its options, and the calls that concern it as a whole. */
#include "staging/layer.h"

#include "core/error.h"
#include "core/options.h"
#include "staging/staging.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define DEFAULT_PINNED ((size_t)64 << 20)
#define DEFAULT_DEVICE_RING ((size_t)128 << 20)
#define DEVICE_RING_LEAST ((size_t)256 << 10)
/* This part of the pinned memory is the ring's. */
#define RING_DIVISOR 4
#define DEFAULT_IPC (SIZE_MAX > UINT32_MAX ? (size_t)(UINT64_C(16) << 30) : SIZE_MAX)
/* Chunks run no callbacks, so a wait would go to sleep in the middle of a transfer. It keeps
 * polling until no transfer has advanced for this long. */
#define BUSY_FOR (2 * FCX_MS)

static struct fcx_staging *from_layer(struct fcx_layer *layer)
{
    return fabctx_container_of(layer, struct fcx_staging, layer);
}

static void poll_gpus(struct fcx_staging *staging)
{
    fcx_fences_poll(staging);
    fcx_copy_streams_poll(staging);
    int64_t now = fcx_now_coarse();
    if (now >= staging->next_health_check) {
        staging->next_health_check = now + FCX_HEALTH_PERIOD;
        fcx_copy_streams_check_health(staging);
        fcx_fences_check_health(staging);
    }
}

static void progress(struct fcx_layer *layer)
{
    struct fcx_staging *staging = from_layer(layer);
    fcx_cache_renew_context(&fcx_ep_attrs(staging->ep)->domain->cache);
    if (staging->copies || staging->fence_count)
        poll_gpus(staging);
    unsigned slots = staging->pinned.short_in.free;
    FCX_FOR_EACH (link, &staging->stashed) {
        if (!slots--)
            break;
        fcx_transfer_wake(FCX_TRANSFER_AT(link, queue));
    }
    if (!fcx_list_empty(&staging->blocked))
        fcx_list_move_span(&staging->runnable, staging->blocked.next, staging->blocked.prev);
    fcx_staging_run(staging);
}

static bool may_sleep(struct fcx_layer *layer, bool *poll_soon)
{
    struct fcx_staging *staging = from_layer(layer);
    *poll_soon |= !fcx_list_empty(&staging->owing);
    if (fcx_list_empty(&staging->all))
        return true;
    int64_t now = fcx_now();
    if (staging->events_seen != staging->events) {
        staging->events_seen = staging->events;
        staging->quiet_since = now;
    }
    /* No file descriptor says when the GPU has written a word. */
    *poll_soon |= staging->copies || staging->fence_count || !fcx_list_empty(&staging->blocked);
    return fcx_list_empty(&staging->runnable) && now - staging->quiet_since > BUSY_FOR;
}

static void before_transport_close(struct fcx_layer *layer)
{
    struct fcx_staging *staging = from_layer(layer);
    staging->closed = true;
    /* The buffers are about to be the user's again. */
    FCX_FOR_EACH (link, &staging->all)
        if (!FCX_TRANSFER_AT(link, all)->receives)
            fcx_send_withdraw(FCX_TRANSFER_AT(link, all));
    fcx_fences_cancel(staging);
}

static void after_transport_close(struct fcx_layer *layer)
{
    fcx_copy_streams_destroy(from_layer(layer));
}

static void free_own_memory(struct fcx_staging *staging)
{
    fcx_copy_streams_destroy(staging);
    fcx_pinned_free(&staging->pinned, staging->device);
    fcx_rings_free(staging);
    free(staging->fence_table);
    staging->fence_table = NULL;
}

static void destroy(struct fcx_layer *layer)
{
    struct fcx_staging *staging = from_layer(layer);
    FCX_FOR_EACH (link, &staging->all)
        fcx_transfer_destroy(FCX_TRANSFER_AT(link, all));
    fcx_staging_close_peers(staging);
    fcx_mappings_trim(staging, true);
    free_own_memory(staging);
    if (staging->probe)
        staging->device->free(staging->probe_gpu, staging->probe);
    free(staging->exports);
    fcx_pool_destroy(&staging->transfers);
    fcx_pool_destroy(&staging->subops);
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
    if (!status)
        status = fcx_setting_size_or("FABCTX_DEVICE_RING_MEMORY", DEFAULT_DEVICE_RING,
                                     &opts->device_ring_memory);
    if (status)
        return status;
    if (opts->device_ring_memory < DEVICE_RING_LEAST)
        return fcx_fail(-EINVAL,
                        "a device ring of %zu bytes is too small; give `device_ring_memory` or "
                        "FABCTX_DEVICE_RING_MEMORY 256 KiB at least",
                        opts->device_ring_memory);
    if (opts->pinned_memory < FCX_PINNED_LEAST)
        return fcx_fail(-EINVAL,
                        "a cap of %zu bytes on pinned memory is too small; give `pinned_memory` or "
                        "FABCTX_PINNED_MEMORY 1 MiB at least",
                        opts->pinned_memory);
    return 0;
}

static int create(struct fabctx_ep *ep, const struct fabctx_ep_opts *opts)
{
    struct fcx_staging *staging = calloc(1, sizeof(*staging));
    if (!staging)
        return fcx_fail_memory("the state of GPU transfers");

    staging->ep = ep;
    staging->device = fcx_ep_attrs(ep)->domain->cache.device;
    staging->forced = (unsigned)opts->device_path;
    staging->rings.pinned_size = opts->pinned_memory / RING_DIVISOR / FCX_SHORT_MAX * FCX_SHORT_MAX;
    staging->rings.device_size = opts->device_ring_memory;
    staging->pinned.size = opts->pinned_memory - staging->rings.pinned_size;
    staging->ipc_limit = opts->ipc_memory;
    size_t max_receives = fcx_ep_transport(ep)->max_receives;
    staging->max_posted_chunks = max_receives ? max_receives / 4 : SIZE_MAX;
    struct fcx_link *lists[] = {&staging->runnable, &staging->all,          &staging->blocked,
                                &staging->stashed,  &staging->copy_streams, &staging->fences,
                                &staging->mappings, &staging->peers,        &staging->owing};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    fcx_pool_init(&staging->transfers, sizeof(struct fcx_transfer));
    fcx_pool_init(&staging->subops, sizeof(struct fcx_subop));
    fcx_ep_add_layer(ep, &staging->layer, &fcx_staging_class);
    fcx_match_set_mover(ep, &fcx_staging_mover, FCX_SHORT_MAX);
    return fcx_gpudirect_check(staging);
}

const struct fcx_layer_class fcx_staging_class = {
    .features = FABCTX_DEVICE,
    .slot = FCX_STAGING_SLOT,
    .op_size = sizeof(struct fcx_transfer *),
    .create = create,
    .destroy = destroy,
    .progress = progress,
    .may_sleep = may_sleep,
    .access = fcx_access_post,
    .before_transport_close = before_transport_close,
    .after_transport_close = after_transport_close,
};

int fabctx_ep_device_counters(struct fabctx_ep *ep, struct fabctx_device_counters *counters)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_DEVICE);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    const struct fcx_staging *staging = fcx_staging_of(ep);
    struct fabctx_device_counters ours = staging->counters;
    ours.pinned_bytes = (staging->pinned.words ? staging->pinned.size : 0) +
                        (staging->rings.pinned ? staging->rings.pinned_size : 0);
    ours.device_ring_bytes = staging->rings.device.base ? staging->rings.device_size : 0;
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
    fcx_mappings_trim(staging, true);
    staging->stranded = 0;
    if (fcx_list_empty(&staging->all))
        free_own_memory(staging);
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
