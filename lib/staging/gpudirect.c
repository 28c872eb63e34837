/* Whether the provider gets a buffer that is on a GPU. */
#include "staging/staging.h"

#include "core/error.h"
#include "memory/mem.h"

static void ignore(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req, (void)event;
}

/* Whether a library that finds GPU memory by itself does so depends on its build, on variables and
 * on whether a context was current when anyone first started it. It would crash on a GPU's pointer
 * otherwise, so it gets a receive that nothing matches. If it knows the memory for a GPU's, it sets
 * SYNC_MEMOPS on that. */
static bool provider_detects(struct fcx_staging *staging, int gpu)
{
    static const struct fabctx_req_ops ops = {.name = "GPU probe", .complete = ignore};
    const struct fcx_device *device = staging->device;
    if (staging->probe || device->alloc(gpu, 1, &staging->probe))
        return staging->provider_detects;
    staging->probe_gpu = gpu;
    device->bind_context(gpu);
    struct fcx_op op = {.code = FCX_OP_RECV,
                        .tag = fcx_match_new_data_tag(staging->ep),
                        .buf = staging->probe,
                        .len = 1,
                        .urgent = true};
    fabctx_req_init(&staging->probe_req, &ops);
    if (fcx_ep_post_internal(staging->ep, &staging->probe_req, FCX_NO_PEER, &op, NULL))
        return false;
    staging->provider_detects = device->has_sync_memops(staging->probe);
    return staging->provider_detects;
}

int fcx_gpudirect_check(struct fcx_staging *staging)
{
    const struct fcx_fabric *fabric = fcx_ep_attrs(staging->ep)->fabric;
    if (staging->forced != FABCTX_PATH_DIRECT)
        return 0;
    if (!fabric->device_memory)
        return fcx_fail(-EOPNOTSUPP,
                        "the path is forced to direct, but %s of %s takes no GPU memory; leave the "
                        "path to fabctx, or use a provider that was built with CUDA%s",
                        fabric->provider, fabric->version, fcx_advice_text(fabric->gpu_advice));
    int gpu = staging->device->default_gpu();
    if (fabric->detects_device_memory && !provider_detects(staging, gpu))
        return fcx_fail(-EOPNOTSUPP,
                        "the path is forced to direct, but %s takes no GPU memory, since it was "
                        "started without CUDA; call cudaSetDevice before the first open",
                        fabric->provider);
    /* Even a receive into host memory may have the provider map its sender's GPU. */
    fcx_cache_bind_context(&fcx_ep_attrs(staging->ep)->domain->cache, gpu);
    return 0;
}

/* Within one host, providers make GPU calls of their own, which can wait for the whole GPU and are
 * slower than the rings. */
static bool is_worth_trying(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    const struct fcx_fabric *fabric = fcx_ep_attrs(staging->ep)->fabric;
    return !staging->forced && !staging->holds_streams && fabric->device_memory &&
           !transfer->peer->pid && !fabric->host_only &&
           (!fabric->detects_device_memory || provider_detects(staging, transfer->gpu));
}

int fcx_gpudirect_try(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    bool forced = staging->forced == FABCTX_PATH_DIRECT;
    if (!transfer->on_device || transfer->gpudirect || !(forced || is_worth_trying(transfer)))
        return 0;

    struct fcx_op op = {.buf = transfer->buf, .len = transfer->len};
    struct fabctx_mem *held;
    /* A GPU that cannot flush would show a running kernel stale data. */
    int status = transfer->receives ? staging->device->flush_writes(transfer->gpu) : 0;
    if (!status)
        status = fcx_mem_get_mr(fcx_ep_attrs(staging->ep)->domain, transfer->mem,
                                transfer->mem != NULL, &op, &held);
    if (status)
        return forced ? status : 0;
    if (transfer->mem)
        fcx_mem_drop(transfer->mem);
    transfer->mem = held;
    transfer->gpudirect = true;
    return 0;
}
