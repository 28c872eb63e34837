/* The cache's life, its limits, and the public calls that steer it. */
#include "core/clock.h"
#include "core/error.h"
#include "core/options.h"

#include "memory/domain.h"
#include <stdlib.h>

#include <inttypes.h>

#define DEFAULT_ENTRIES 16384
#define DEFAULT_BYTES ((size_t)4 << 30)
#define DEFAULT_GRACE_MS 5000

static int read_limits(const struct fabctx_cache_opts *given, struct fcx_cache_limits *limits)
{
    struct fabctx_cache_opts opts;
    size_t entries = DEFAULT_ENTRIES, bytes = DEFAULT_BYTES;
    int64_t grace_ms = DEFAULT_GRACE_MS;

    int status = fcx_options_read("fabctx_cache_opts", &opts, sizeof(opts), given);
    if (!status)
        status = fcx_setting_size("FABCTX_CACHE_ENTRIES", &entries);
    if (!status)
        status = fcx_setting_size("FABCTX_CACHE_BYTES", &bytes);
    if (!status)
        status = fcx_setting_integer("FABCTX_CACHE_GRACE_MS", &grace_ms);
    if (status)
        return status;
    if (opts.flags && opts.flags != FABCTX_CACHE_KEEP_HOST && opts.flags != FABCTX_CACHE_KEEP_NONE)
        return fcx_fail(-EINVAL,
                        "the cache's flags are 0x%" PRIx64 "; give FABCTX_CACHE_KEEP_HOST, "
                        "FABCTX_CACHE_KEEP_NONE or 0",
                        opts.flags);
    if (opts.max_entries)
        entries = opts.max_entries;
    if (opts.grace_ms)
        grace_ms = opts.grace_ms;
    *limits = (struct fcx_cache_limits){
        .entries = opts.flags & FABCTX_CACHE_KEEP_NONE ? 0 : entries,
        .bytes = opts.max_bytes ? opts.max_bytes : bytes,
        .grace = grace_ms < 0 || grace_ms > FCX_NEVER / FCX_MS ? FCX_NEVER : grace_ms * FCX_MS,
        .keep_host = opts.flags & FABCTX_CACHE_KEEP_HOST};
    return 0;
}

int fcx_cache_init(struct fcx_cache *cache, struct fcx_fabric *fabric, bool threads)
{
    *cache = (struct fcx_cache){.holders = 1, .threads = threads, .fabric = fabric};
    int status = read_limits(NULL, &cache->limits);
    if (!status)
        status = fcx_index_init(&cache->index);
    if (status)
        return status;
    fcx_pool_init(&cache->handles, sizeof(struct fabctx_mem));
    fcx_list_init(&cache->idle);
    fcx_guards_init(&cache->guards);
    pthread_mutex_init(&cache->mutex, NULL);
    pthread_cond_init(&cache->entry_ready, NULL);
    return 0;
}

void fcx_cache_destroy(struct fcx_cache *cache)
{
    fcx_cache_empty(cache);
    free(cache->staged.places);
    fcx_guards_destroy(&cache->guards, cache->fabric);
    fcx_index_destroy(&cache->index);
    fcx_pool_destroy(&cache->handles);
    pthread_mutex_destroy(&cache->mutex);
    pthread_cond_destroy(&cache->entry_ready);
}

int fabctx_domain_configure(struct fabctx_domain *domain, const struct fabctx_cache_opts *opts)
{
    struct fcx_cache_limits limits;
    if (!domain)
        return fcx_fail_null(__func__, "the domain");
    int status = read_limits(opts, &limits);
    if (status)
        return status;

    struct fcx_cache *cache = &domain->cache;
    fcx_cache_lock(cache);
    bool stops_keeping_host = cache->limits.keep_host && !limits.keep_host;
    cache->limits = limits;
    fcx_cache_unlock(cache);
    if (stops_keeping_host)
        fcx_cache_invalidate(cache, 0, UINTPTR_MAX);
    fcx_cache_sweep(cache, fcx_now_coarse());
    return 0;
}

int fabctx_domain_counters(struct fabctx_domain *domain, struct fabctx_cache_counters *counters)
{
    if (!domain)
        return fcx_fail_null(__func__, "the domain");
    struct fcx_cache *cache = &domain->cache;
    fcx_cache_lock(cache);
    struct fabctx_cache_counters now = cache->counters;
    now.idle_entries = cache->idle_entries;
    now.idle_bytes = cache->idle_bytes;
    fcx_cache_unlock(cache);
    return fcx_options_write("fabctx_cache_counters", counters, &now, sizeof(now));
}

void fabctx_mem_invalidate(struct fabctx_domain *domain, void *addr, size_t len)
{
    uintptr_t start = (uintptr_t)addr;
    if (domain && len)
        fcx_cache_invalidate(&domain->cache, start,
                             len > UINTPTR_MAX - start ? UINTPTR_MAX : start + len);
}

void fabctx_domain_sweep(struct fabctx_domain *domain)
{
    if (domain)
        fcx_cache_sweep(&domain->cache, fcx_now_coarse());
}

void fabctx_domain_trim(struct fabctx_domain *domain)
{
    if (domain)
        fcx_cache_empty(&domain->cache);
}
