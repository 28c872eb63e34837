/* Registering an entry with the provider, and what to do when that fails. */
#include "memory/cache.h"

#include "core/error.h"
#include "core/readable.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int try_dmabuf(struct fcx_cache *cache, struct fcx_cache_entry *entry,
                      struct fcx_region region)
{
    region.dmabuf_fd = cache->device->dmabuf_export(&entry->memory, region.addr, region.len,
                                                    &region.dmabuf_offset);
    if (region.dmabuf_fd < 0)
        return region.dmabuf_fd;
    int status = cache->fabric->ops->mem_register(cache->fabric, &region, &entry->mr);
    /* The NIC's driver has its own reference, and a full cache would use up the fds. */
    close(region.dmabuf_fd);
    return status;
}

static int try_register(struct fcx_cache *cache, struct fcx_cache_entry *entry)
{
    const struct fcx_region region = {.addr = (void *)entry->range.start,
                                      .len = fcx_entry_len(entry),
                                      .access = entry->range.flags,
                                      .revocable = entry->revocable,
                                      .on_device = fcx_entry_on_device(entry),
                                      .memory = &entry->memory,
                                      .dmabuf_fd = -1};
    entry->by_dmabuf = cache->device && cache->fabric->dmabuf && entry->memory.rdma &&
                       try_dmabuf(cache, entry, region) == 0;
    if (entry->by_dmabuf)
        return 0;
    int status = cache->fabric->ops->mem_register(cache->fabric, &region, &entry->mr);
    if (status)
        entry->mr = NULL;
    return status;
}

/* Providers report a lack of room by many errors. So idle entries are evicted and the registration
 * is tried again after any error, except one that is plainly permanent. */
static int register_or_make_room(struct fcx_cache *cache, struct fcx_cache_entry *entry)
{
    int status = try_register(cache, entry);
    if (!status || status == -EOPNOTSUPP || (fcx_entry_on_device(entry) && !entry->memory.rdma) ||
        !fcx_cache_empty(cache))
        return status;
    fcx_cache_lock(cache);
    cache->counters.retries++;
    fcx_cache_unlock(cache);
    return try_register(cache, entry);
}

int fcx_entry_refuse(const struct fcx_cache *cache, const struct fcx_cache_entry *entry,
                     const char *purpose)
{
    const char *provider = cache->fabric->provider;
    if (entry->refusal)
        return fcx_fail(-EOPNOTSUPP, "%s needs a registration that %s refused: %s", purpose,
                        provider, entry->refusal);
    if (entry->memory.kind == FCX_MEMORY_MANAGED)
        return fcx_fail(-EOPNOTSUPP,
                        "%s needs memory that stays in place, and managed memory moves; use "
                        "cudaMalloc, or send and receive",
                        purpose);
    return fcx_fail(-EOPNOTSUPP,
                    "%s needs a provider that takes GPU memory directly, and %s on %s does not; "
                    "use host memory, or send and receive",
                    purpose, provider, cache->fabric->version);
}

static int register_device_memory(struct fcx_cache *cache, struct fcx_cache_entry *entry)
{
    bool may_stage = cache->can_stage;
    struct fcx_link to_close;

    fcx_list_init(&to_close);
    fcx_cache_lock(cache);
    fcx_cache_purge_stale(cache, entry, &to_close);
    fcx_cache_unlock_and_close(cache, &to_close);

    int status = cache->device->sync_memops(&entry->memory);
    if (status && status != -EOPNOTSUPP)
        return status;
    if (!cache->fabric->device_memory || entry->memory.kind == FCX_MEMORY_MANAGED)
        return may_stage ? 0
                         : fcx_entry_refuse(cache, entry,
                                            entry->range.flags ? "remote access to GPU memory"
                                                               : "registering GPU memory");
    fcx_cache_bind_context(cache, entry->memory.gpu);
    if (!status)
        status = register_or_make_room(cache, entry);
    if (!status || !may_stage)
        return status;
    entry->refusal = strdup(fabctx_last_error());
    return entry->refusal ? 0 : status;
}

int fcx_entry_register(struct fcx_cache *cache, struct fcx_cache_entry *entry)
{
    struct fcx_memory memory = {.kind = FCX_MEMORY_HOST};
    if (cache->device) {
        int status =
            cache->device->classify((void *)entry->range.start, fcx_entry_len(entry), &memory);
        if (status)
            return status;
    } else if (cache->fabric->device_memory && !fcx_cpu_can_read((void *)entry->range.start)) {
        return fcx_fail(-EFAULT,
                        "%p is not host memory; for GPU memory, open the endpoint with "
                        "FABCTX_DEVICE, or call fabctx_domain_enable_device on an adopted domain",
                        (void *)entry->range.start);
    }
    if (memory.kind == FCX_MEMORY_HOST || memory.kind == FCX_MEMORY_PINNED)
        return register_or_make_room(cache, entry);
    entry->memory = memory;
    return register_device_memory(cache, entry);
}

void fcx_entries_close(struct fcx_cache *cache, struct fcx_link *to_close)
{
    FCX_FOR_EACH (link, to_close) {
        struct fcx_cache_entry *entry = fabctx_container_of(link, struct fcx_cache_entry, idle);
        if (entry->guard)
            fcx_guard_revoke(&cache->guards, entry->guard);
        if (entry->mr)
            cache->fabric->ops->mem_deregister(cache->fabric, entry->mr);
        free(entry->refusal);
        free(entry);
    }
}
