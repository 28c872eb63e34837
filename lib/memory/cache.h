/* The registration cache of a domain, shared by its endpoints and threads. It owns every
 * registration with the provider. An entry is one such registration. A handle, struct fabctx_mem,
 * is one caller's use of a part of an entry.
 *
 *     pending -> in use <-> idle        an entry is idle while it has no handles
 *                  |          |
 *               retired  -> closed      a retired entry is not found, and ends with its last handle
 *
 * No hook tells the cache that host memory was freed. So a host entry is retired once no handle
 * covers all of it, unless the caller has promised to report frees. A GPU entry is checked against
 * the driver at each hit. The lock is never held across a call to the provider. */
#ifndef FCX_CACHE_H
#define FCX_CACHE_H

#include "core/list.h"
#include "core/pool.h"
#include "device.h"
#include "memory/guard.h"
#include "memory/index.h"
#include "transport.h"

#include <fabctx/cache.h>
#include <fabctx/mem.h>

#include <pthread.h>
#include <stdatomic.h>

#define FCX_MEM_REMOTE (FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE)

#define FCX_CACHE_LINE 64

/* A hit on host memory reads only the first cache line. */
struct fcx_cache_entry {
    _Alignas(FCX_CACHE_LINE) struct fcx_range range; /* its `flags` are the remote access */
    unsigned users;                                  /* handles */
    unsigned full_holders : 29;                      /* unreleased handles that cover all of it */
    bool indexed : 1;                                /* later calls can find it */
    bool pending : 1; /* a thread is still registering it, and alone uses `mr` and the rest */
    bool on_device : 1;
    struct fcx_link idle; /* on the idle list, or on a list to close */
    struct fcx_mr *mr;    /* NULL if the provider does not have it */
    int64_t idle_since;
    struct fcx_memory memory; /* pinned memory counts as FCX_MEMORY_HOST */
    bool by_dmabuf;
    bool revocable;          /* remote access must end with the release */
    struct fcx_guard *guard; /* from the first export of a revocable entry */
    char *refusal;           /* without `mr`: why, if the provider was asked; or NULL */
};

struct fabctx_mem {
    struct fcx_cache_entry *entry;
    struct fcx_cache *cache;
    struct fcx_mr *mr; /* the entry's */
    char *addr;
    size_t len;
    unsigned access;
    atomic_uint refs; /* one until it is released, and one for each operation in flight */
    bool released;
    bool on_device;      /* device or managed memory, which `entry->memory` describes */
    uint64_t staging_id; /* see staged.h; 0 until it is exported */
};

/* staged.c */
struct fcx_staged_table {
    struct fcx_staged_place {
        struct fabctx_mem *mem; /* NULL if it is free */
        uint32_t uses, next_free;
    } * places;
    uint32_t count, first_free;
};

struct fcx_cache_limits {
    size_t entries, bytes; /* of idle entries */
    int64_t grace;
    bool keep_host;
};

struct fcx_cache {
    struct fcx_pool handles;
    struct fcx_link idle; /* the oldest first */
    size_t idle_entries, idle_bytes;
    size_t holders; /* references to the domain: handles, and endpoints or the adopting caller */
    struct fcx_cache_limits limits;
    bool threads;
    bool can_stage; /* GPU memory that the provider refuses can still go through the host */
    struct fcx_fabric *fabric;
    const struct fcx_device *device; /* NULL while all memory counts as the host's */
    struct fabctx_cache_counters counters;
    pthread_mutex_t mutex;
    pthread_cond_t entry_ready; /* an entry is no longer pending */
    struct fcx_index index;
    struct fcx_guards guards;
    struct fcx_staged_table staged;
    atomic_int context_gpu; /* one more than that of fcx_cache_bind_context, or 0 */
};

/* Starts with one holder. The environment gives the limits. */
int fcx_cache_init(struct fcx_cache *cache, struct fcx_fabric *fabric, bool threads);
void fcx_cache_destroy(struct fcx_cache *cache);

static inline void fcx_cache_lock(struct fcx_cache *cache)
{
    if (cache->threads)
        pthread_mutex_lock(&cache->mutex);
}

static inline void fcx_cache_unlock(struct fcx_cache *cache)
{
    if (cache->threads)
        pthread_mutex_unlock(&cache->mutex);
}

/* Takes one holder away, unlocks, and returns whether it was the last. */
static inline bool fcx_cache_leave(struct fcx_cache *cache)
{
    bool last = --cache->holders == 0;
    fcx_cache_unlock(cache);
    return last;
}

/* For a provider with `needs_gpu_context`, which is about to get memory of this GPU. */
static inline void fcx_cache_bind_context(struct fcx_cache *cache, int gpu)
{
    if (!cache->fabric->needs_gpu_context)
        return;
    atomic_store_explicit(&cache->context_gpu, gpu + 1, memory_order_relaxed);
    cache->device->bind_context(gpu);
}

/* From then on, any thread that drives the provider needs the context too. */
static inline void fcx_cache_renew_context(struct fcx_cache *cache)
{
    int gpu = atomic_load_explicit(&cache->context_gpu, memory_order_relaxed) - 1;
    if (gpu >= 0)
        cache->device->bind_context(gpu);
}

/* Whether the provider can carry out puts and gets on it. */
static inline bool fcx_mem_is_one_sided(const struct fabctx_mem *mem)
{
    return mem->mr && !(mem->on_device && mem->cache->fabric->detects_device_memory);
}

/* ---- cache.c ---- */

/* A handle with one reference. For GPU memory that can be staged, its `mr` may be NULL. */
int fcx_cache_acquire(struct fcx_cache *cache, char *addr, size_t len, unsigned access,
                      struct fabctx_mem **out);
/* Each gives up one reference, the owner's or an operation's. True if no holder is left. */
bool fcx_cache_release(struct fabctx_mem *mem);
bool fcx_cache_drop(struct fabctx_mem *mem);

/* ---- register.c: these expect no lock ---- */

/* Finds out what kind of memory the entry covers, and registers it if the provider can take it. */
int fcx_entry_register(struct fcx_cache *cache, struct fcx_cache_entry *entry);
/* Deregisters and frees a list of entries, linked through `idle`. */
void fcx_entries_close(struct fcx_cache *cache, struct fcx_link *to_close);
/* -EOPNOTSUPP, with the reason why the provider does not have this GPU memory. */
int fcx_entry_refuse(const struct fcx_cache *cache, const struct fcx_cache_entry *entry,
                     const char *purpose);

/* ---- evict.c ---- */

/* These three expect the lock. What they add to `to_close` goes to fcx_cache_unlock_and_close. */
/* Nothing finds the entry again, and it ends with its last user. */
void fcx_entry_retire(struct fcx_cache *cache, struct fcx_cache_entry *entry,
                      struct fcx_link *to_close);
/* Evicts what is past the caps, or has been idle for the grace period. */
void fcx_cache_evict(struct fcx_cache *cache, int64_t now, struct fcx_link *to_close);
/* Retires the entries that overlap `entry` and whose GPU memory has been freed since. */
void fcx_cache_purge_stale(struct fcx_cache *cache, const struct fcx_cache_entry *entry,
                           struct fcx_link *to_close);
void fcx_cache_unlock_and_close(struct fcx_cache *cache, struct fcx_link *to_close);

void fcx_cache_sweep(struct fcx_cache *cache, int64_t now);
/* Evicts every idle entry, and returns how many. */
size_t fcx_cache_empty(struct fcx_cache *cache);
void fcx_cache_invalidate(struct fcx_cache *cache, uintptr_t start, uintptr_t end);

static inline size_t fcx_entry_len(const struct fcx_cache_entry *entry)
{
    return entry->range.end - entry->range.start;
}

static inline bool fcx_entry_on_device(const struct fcx_cache_entry *entry)
{
    return entry->memory.kind != FCX_MEMORY_HOST;
}

static inline void fcx_entry_leave_idle(struct fcx_cache *cache, struct fcx_cache_entry *entry)
{
    fcx_list_remove(&entry->idle);
    cache->idle_entries--;
    cache->idle_bytes -= fcx_entry_len(entry);
}

#endif
