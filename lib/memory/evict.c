/* Deciding which entries leave the cache. */
#include "memory/cache.h"

#include <fabctx/req.h>

/* `to_close` may be NULL if the entry has users. */
void fcx_entry_retire(struct fcx_cache *cache, struct fcx_cache_entry *entry,
                      struct fcx_link *to_close)
{
    if (!entry->indexed)
        return;
    entry->indexed = false;
    fcx_index_remove(&cache->index, &entry->range);
    if (entry->users)
        return;
    fcx_entry_leave_idle(cache, entry);
    fcx_list_append(to_close, &entry->idle);
}

void fcx_cache_unlock_and_close(struct fcx_cache *cache, struct fcx_link *to_close)
{
    FCX_FOR_EACH (link, to_close) {
        struct fcx_cache_entry *entry = fabctx_container_of(link, struct fcx_cache_entry, idle);
        cache->counters.entries--;
        cache->counters.bytes -= fcx_entry_len(entry);
    }
    fcx_cache_unlock(cache);
    fcx_entries_close(cache, to_close);
}

void fcx_cache_evict(struct fcx_cache *cache, int64_t now, struct fcx_link *to_close)
{
    const struct fcx_cache_limits *limits = &cache->limits;
    FCX_FOR_EACH (link, &cache->idle) {
        struct fcx_cache_entry *oldest = fabctx_container_of(link, struct fcx_cache_entry, idle);
        if (cache->idle_entries > limits->entries || cache->idle_bytes > limits->bytes)
            cache->counters.evicted++;
        else if (now - oldest->idle_since >= limits->grace)
            cache->counters.expired++;
        else
            break;
        fcx_entry_retire(cache, oldest, to_close);
    }
}

void fcx_cache_sweep(struct fcx_cache *cache, int64_t now)
{
    struct fcx_link to_close;
    fcx_list_init(&to_close);
    fcx_cache_lock(cache);
    fcx_cache_evict(cache, now, &to_close);
    fcx_cache_unlock_and_close(cache, &to_close);
}

size_t fcx_cache_empty(struct fcx_cache *cache)
{
    struct fcx_link to_close;
    fcx_list_init(&to_close);
    fcx_cache_lock(cache);
    size_t count = cache->idle_entries;
    cache->counters.evicted += count;
    FCX_FOR_EACH (link, &cache->idle)
        fcx_entry_retire(cache, fabctx_container_of(link, struct fcx_cache_entry, idle), &to_close);
    fcx_cache_unlock_and_close(cache, &to_close);
    return count;
}

struct purge {
    struct fcx_cache *cache;
    const struct fcx_cache_entry *new_entry;
    struct fcx_link *to_close;
};

static void retire_if_stale(void *arg, struct fcx_range *range)
{
    const struct purge *purge = arg;
    struct fcx_cache_entry *entry = (struct fcx_cache_entry *)range;
    if (!entry->on_device || entry->memory.id == purge->new_entry->memory.id ||
        purge->cache->device->unchanged(&entry->memory))
        return;
    purge->cache->counters.stale++;
    fcx_entry_retire(purge->cache, entry, purge->to_close);
}

void fcx_cache_purge_stale(struct fcx_cache *cache, const struct fcx_cache_entry *entry,
                           struct fcx_link *to_close)
{
    struct purge purge = {cache, entry, to_close};
    fcx_index_visit_overlaps(&cache->index, entry->range.start, entry->range.end, retire_if_stale,
                             &purge);
}

static void invalidate_one(void *arg, struct fcx_range *range)
{
    const struct purge *purge = arg;
    purge->cache->counters.invalidated++;
    fcx_entry_retire(purge->cache, (struct fcx_cache_entry *)range, purge->to_close);
}

void fcx_cache_invalidate(struct fcx_cache *cache, uintptr_t start, uintptr_t end)
{
    struct fcx_link to_close;
    struct purge purge = {.cache = cache, .to_close = &to_close};
    fcx_list_init(&to_close);
    fcx_cache_lock(cache);
    fcx_index_visit_overlaps(&cache->index, start, end, invalidate_one, &purge);
    fcx_cache_unlock_and_close(cache, &to_close);
}
