/* Finding, making and giving back registrations. */
#include "memory/cache.h"

#include "core/clock.h"
#include "core/error.h"

#include <stdlib.h>

static bool covers_entry(const struct fabctx_mem *mem)
{
    return mem->len == fcx_entry_len(mem->entry);
}

/* Static functions here expect the lock, unless they say otherwise. */
FCX_INLINE void attach(struct fcx_cache *cache, struct fabctx_mem *mem,
                       struct fcx_cache_entry *entry)
{
    mem->entry = entry;
    mem->mr = entry->mr;
    mem->on_device = entry->on_device;
    entry->full_holders += covers_entry(mem);
    entry->users++;
    cache->holders++;
}

/* Unlocks. */
static FCX_OUT_OF_LINE void evict_now(struct fcx_cache *cache)
{
    struct fcx_link to_close;
    fcx_list_init(&to_close);
    fcx_cache_evict(cache, fcx_now_coarse(), &to_close);
    fcx_cache_unlock_and_close(cache, &to_close);
}

/* Unlocks. */
static FCX_OUT_OF_LINE void end_entry(struct fcx_cache *cache, struct fcx_cache_entry *entry)
{
    struct fcx_link to_close;
    fcx_list_init(&to_close);
    if (entry->indexed)
        fcx_index_remove(&cache->index, &entry->range);
    fcx_list_append(&to_close, &entry->idle);
    fcx_cache_unlock_and_close(cache, &to_close);
}

/* Frees the handle, unlocks, and returns whether no holder is left. */
FCX_INLINE bool detach(struct fcx_cache *cache, struct fabctx_mem *mem)
{
    struct fcx_cache_entry *entry = mem->entry;
    const struct fcx_cache_limits *limits = &cache->limits;

    fcx_pool_give(&cache->handles, mem);
    /* A caller who passes a released handle gets an error, so all but `entry` stays readable. */
    FCX_UNPOISON(&mem->cache, sizeof(*mem) - offsetof(struct fabctx_mem, cache));
    if (--entry->users)
        return fcx_cache_leave(cache);
    /* An entry that is too large by itself must not push all the others out first. */
    if (fcx_unlikely(!entry->indexed || !limits->entries || fcx_entry_len(entry) > limits->bytes)) {
        end_entry(cache, entry);
    } else {
        entry->idle_since = fcx_now_coarse();
        fcx_list_append(&cache->idle, &entry->idle);
        cache->idle_bytes += fcx_entry_len(entry);
        if (fcx_likely(++cache->idle_entries <= limits->entries &&
                       cache->idle_bytes <= limits->bytes))
            return fcx_cache_leave(cache);
        evict_now(cache);
    }
    /* The domain's reference goes last, so that no thread destroys it during the calls above. */
    fcx_cache_lock(cache);
    return fcx_cache_leave(cache);
}

/* Once no handle covers all of a host entry, the caller may free a part of it unseen. The entry is
 * then retired, unless the caller has promised to call fabctx_mem_invalidate. */
FCX_INLINE void mark_released(struct fcx_cache *cache, struct fabctx_mem *mem)
{
    struct fcx_cache_entry *entry = mem->entry;
    mem->released = true;
    entry->full_holders -= covers_entry(mem);
    if (!mem->on_device && !cache->limits.keep_host && !entry->full_holders)
        fcx_entry_retire(cache, entry, NULL);
}

/* Needs no lock. */
FCX_INLINE bool drop_reference(struct fabctx_mem *mem)
{
    unsigned refs = atomic_load_explicit(&mem->refs, memory_order_acquire);
    if (refs == 1)
        return true;
    if (mem->cache->threads)
        return atomic_fetch_sub_explicit(&mem->refs, 1, memory_order_acq_rel) == 1;
    atomic_store_explicit(&mem->refs, refs - 1, memory_order_relaxed);
    return false;
}

bool fcx_cache_release(struct fabctx_mem *mem)
{
    struct fcx_cache *cache = mem->cache;
    fcx_cache_lock(cache);
    mark_released(cache, mem);
    if (fcx_likely(drop_reference(mem)))
        return detach(cache, mem);
    fcx_cache_unlock(cache);
    return false;
}

bool fcx_cache_drop(struct fabctx_mem *mem)
{
    struct fcx_cache *cache = mem->cache;
    if (!drop_reference(mem))
        return false;
    fcx_cache_lock(cache);
    if (!mem->released)
        mark_released(cache, mem);
    return detach(cache, mem);
}

/* Unlocks. Other threads that want the range find the entry pending, and wait for it. */
static FCX_OUT_OF_LINE int miss(struct fcx_cache *cache, struct fabctx_mem *mem)
{
    struct fcx_cache_entry *entry = aligned_alloc(FCX_CACHE_LINE, sizeof(*entry));
    if (!entry) {
        fcx_pool_give(&cache->handles, mem);
        fcx_cache_unlock(cache);
        return fcx_fail_memory("a registration");
    }
    uintptr_t start = (uintptr_t)mem->addr;
    *entry = (struct fcx_cache_entry){
        .range = {.start = start, .end = start + mem->len, .flags = mem->access & FCX_MEM_REMOTE},
        .users = 1,
        .indexed = !(mem->access & FABCTX_MEM_UNCACHED),
        .pending = true,
        .revocable = mem->access & FABCTX_MEM_UNCACHED && mem->access & FCX_MEM_REMOTE};
    cache->counters.entries++;
    cache->counters.bytes += mem->len;
    if (entry->indexed)
        fcx_index_add(&cache->index, &entry->range);
    *(entry->indexed ? &cache->counters.misses : &cache->counters.uncached) += 1;
    /* An adopted domain has no progress to expire its entries, so misses do it too. */
    evict_now(cache);

    int status = fcx_entry_register(cache, entry);

    fcx_cache_lock(cache);
    entry->users = 0;
    entry->pending = false;
    entry->on_device = fcx_entry_on_device(entry);
    if (cache->threads)
        pthread_cond_broadcast(&cache->entry_ready);
    if (status) {
        cache->counters.failures++;
        fcx_pool_give(&cache->handles, mem);
        end_entry(cache, entry);
        return status;
    }
    cache->counters.registrations += entry->mr != NULL;
    cache->counters.by_dmabuf += entry->by_dmabuf;
    cache->counters.fallbacks += entry->refusal != NULL;
    attach(cache, mem, entry);
    fcx_cache_unlock(cache);
    return 0;
}

/* Undoes a hit on GPU memory that has been freed. Expects no lock. */
static FCX_OUT_OF_LINE void reject_hit(struct fcx_cache *cache, struct fabctx_mem *mem)
{
    fcx_cache_lock(cache);
    cache->counters.hits--;
    cache->counters.stale += mem->entry->indexed;
    fcx_entry_retire(cache, mem->entry, NULL);
    detach(cache, mem);
}

FCX_INLINE struct fcx_cache_entry *find(struct fcx_cache *cache, uintptr_t start, size_t len,
                                        unsigned access)
{
    /* No entry has FABCTX_MEM_UNCACHED among its flags, so asking for it always misses. */
    for (;;) {
        struct fcx_cache_entry *entry =
            (struct fcx_cache_entry *)fcx_index_find(&cache->index, start, start + len, access);
        if (fcx_likely(!entry || !entry->pending))
            return entry;
        pthread_cond_wait(&cache->entry_ready, &cache->mutex);
    }
}

int fcx_cache_acquire(struct fcx_cache *cache, char *addr, size_t len, unsigned access,
                      struct fabctx_mem **out)
{
    if (fcx_unlikely(len - 1 >= FCX_RANGE_MAX || len > UINTPTR_MAX - (uintptr_t)addr))
        return fcx_fail(-EINVAL, "%zu bytes at %p are no range of memory; check the length", len,
                        (void *)addr);
    for (;;) {
        fcx_cache_lock(cache);
        struct fcx_cache_entry *entry = find(cache, (uintptr_t)addr, len, access);
        struct fabctx_mem *mem = fcx_pool_take(&cache->handles);
        if (fcx_unlikely(!mem)) {
            fcx_cache_unlock(cache);
            return fcx_fail_memory("a registration");
        }
        *mem = (struct fabctx_mem){
            .cache = cache, .addr = addr, .len = len, .access = access, .refs = 1};
        if (fcx_unlikely(!entry)) {
            int status = miss(cache, mem);
            *out = status ? NULL : mem;
            return status;
        }
        if (!entry->users)
            fcx_entry_leave_idle(cache, entry);
        attach(cache, mem, entry);
        cache->counters.hits++;
        fcx_cache_unlock(cache);
        if (!mem->on_device || fcx_likely(cache->device->unchanged(&entry->memory))) {
            *out = mem;
            return 0;
        }
        reject_hit(cache, mem);
    }
}
