/* The registration cache, which all endpoints and threads of a domain share. */
#ifndef FABCTX_CACHE_H
#define FABCTX_CACHE_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* Keep released host memory too. The caller promises to call fabctx_mem_invalidate before it
     * frees or unmaps memory that it has registered, or has used in an operation. */
    FABCTX_CACHE_KEEP_HOST = 1,
    /* Keep nothing that is released. Registrations in use are still shared. */
    FABCTX_CACHE_KEEP_NONE = 2
};

/** What a cache keeps of released registrations. Zero means the default in all but `size`. */
struct fabctx_cache_opts {
    size_t size;        /* sizeof this struct */
    uint64_t flags;     /* FABCTX_CACHE_* */
    size_t max_entries; /* else FABCTX_CACHE_ENTRIES; else 16,384 */
    size_t max_bytes;   /* else FABCTX_CACHE_BYTES; else 4 GiB */
    int64_t grace_ms;   /* else FABCTX_CACHE_GRACE_MS; else 5,000. Negative means no limit. */
};

/** Totals since the domain was opened. They include the registrations that operations make. */
struct fabctx_cache_counters {
    size_t size;             /* sizeof this struct, set by the caller */
    uint64_t hits;           /* requests that an existing entry served */
    uint64_t misses;         /* requests that needed a new entry */
    uint64_t uncached;       /* requests with FABCTX_MEM_UNCACHED */
    uint64_t registrations;  /* new entries that the provider registered */
    uint64_t by_dmabuf;      /* of those, how many by dma-buf */
    uint64_t retries;        /* refused registrations that were tried again after evicting */
    uint64_t fallbacks;      /* refused registrations of GPU memory that is staged instead */
    uint64_t failures;       /* requests that gave an error */
    uint64_t expired;        /* released entries that left after the grace period */
    uint64_t evicted;        /* that left for a cap, a retry or a trim */
    uint64_t stale;          /* entries whose GPU memory was found to have been freed */
    uint64_t invalidated;    /* entries that fabctx_mem_invalidate removed */
    uint64_t entries, bytes; /* now, in use or not */
    uint64_t idle_entries, idle_bytes; /* of those, the released ones */
};

/**
 * Set what the domain's cache keeps. NULL options mean all defaults. New limits apply at once.
 *
 * Ownership: the options are copied.
 * Threads: as fabctx_mem_register.
 * Errors: -EINVAL, and nothing is changed.
 */
FABCTX_API int fabctx_domain_configure(struct fabctx_domain *domain,
                                       const struct fabctx_cache_opts *opts);

/**
 * Read the cache's counters.
 *
 * Ownership: the struct stays the caller's.
 * Threads: as fabctx_mem_register.
 * Errors: -EINVAL if `counters->size` is not set.
 */
FABCTX_API int fabctx_domain_counters(struct fabctx_domain *domain,
                                      struct fabctx_cache_counters *counters);

/**
 * Forget every registration that overlaps a range, before that memory is freed or unmapped.
 *
 * Released ones are deregistered now, and the others when their last user has gone. GPU memory
 * needs no such call. This may free memory, so do not call it from a hook inside the allocator.
 *
 * Ownership: handles stay the caller's, and must still be released.
 * Threads: as fabctx_mem_register.
 * Errors: none. A NULL domain and an empty range are ignored.
 */
FABCTX_API void fabctx_mem_invalidate(struct fabctx_domain *domain, void *addr, size_t len);

/**
 * Deregister what has been released for longer than the grace period.
 *
 * An endpoint's progress does this, and so does every miss. On an adopted domain, call it from your
 * own progress a few times a second.
 *
 * Ownership: unchanged.
 * Threads: as fabctx_mem_register.
 * Errors: none. NULL is ignored.
 */
FABCTX_API void fabctx_domain_sweep(struct fabctx_domain *domain);

/**
 * Deregister all that has been released, now.
 *
 * Ownership: unchanged.
 * Threads: as fabctx_mem_register.
 * Errors: none. NULL is ignored.
 */
FABCTX_API void fabctx_domain_trim(struct fabctx_domain *domain);

#ifdef __cplusplus
}
#endif

#endif
