/*
 * This header controls the registration cache, which all endpoints and threads of a domain share.
 * An entry of the cache is idle when no handle and no operation uses it. memory.md describes the
 * cache.
 */
#ifndef FABCTX_CACHE_H
#define FABCTX_CACHE_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The `flags` of struct fabctx_cache_opts. At most one of them may be given. */
enum {
    /**
     * Keep idle entries of host memory too. You must then call fabctx_mem_invalidate before you
     * free or unmap any memory that you have registered, or have used in an operation.
     */
    FABCTX_CACHE_KEEP_HOST = 1,
    /** Keep no idle entries. Entries that are in use are still shared. */
    FABCTX_CACHE_KEEP_NONE = 2
};

/**
 * The options of fabctx_domain_configure.
 *
 * They limit the idle entries of the cache, which are those that no handle and no operation uses.
 */
struct fabctx_cache_opts {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /** FABCTX_CACHE_KEEP_HOST or FABCTX_CACHE_KEEP_NONE. By default only GPU memory is kept. */
    uint64_t flags;
    /**
     * The limit on the number of idle entries. The default is the environment variable
     * FABCTX_CACHE_ENTRIES, or else 16,384.
     */
    size_t max_entries;
    /**
     * The limit on the total size of the idle entries, in bytes. The default is the environment
     * variable FABCTX_CACHE_BYTES, or else 4 GiB.
     */
    size_t max_bytes;
    /**
     * How long an entry may stay idle, in milliseconds. A negative value means no limit. The
     * default is the environment variable FABCTX_CACHE_GRACE_MS, or else 5,000.
     */
    int64_t grace_ms;
};

/**
 * The counters of a domain's registration cache.
 *
 * fabctx_domain_counters fills it. The counts are totals since the domain was opened, unless they
 * say "now". A lookup is a call of fabctx_mem_register, or a registration that an operation makes
 * for its buffer.
 */
struct fabctx_cache_counters {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /** The lookups that an existing entry served. */
    uint64_t hits;
    /** The lookups that needed a new entry. */
    uint64_t misses;
    /** The lookups that bypassed the cache, as with FABCTX_MEM_UNCACHED. */
    uint64_t uncached;
    /** The new entries that the provider registered. */
    uint64_t registrations;
    /** The part of `registrations` that used a dma-buf. */
    uint64_t by_dmabuf;
    /** The registrations that the provider refused, and that were tried again after an eviction. */
    uint64_t retries;
    /** The new entries of GPU memory that the provider refused, and that are staged instead. */
    uint64_t fallbacks;
    /** The new entries that could be neither registered nor staged. */
    uint64_t failures;
    /** The idle entries that were removed because `grace_ms` had passed. */
    uint64_t expired;
    /** The idle entries that were removed for a limit, for a retry, or by fabctx_domain_trim. */
    uint64_t evicted;
    /** The entries whose GPU memory was found to have been freed. */
    uint64_t stale;
    /** The entries that fabctx_mem_invalidate removed. */
    uint64_t invalidated;
    /** The entries that exist now, whether in use or idle. */
    uint64_t entries;
    /** The total size of those entries, in bytes. */
    uint64_t bytes;
    /** The entries that are idle now. */
    uint64_t idle_entries;
    /** The total size of the idle entries, in bytes. */
    uint64_t idle_bytes;
};

/**
 * Set which idle entries the registration cache of a domain keeps.
 *
 * The new limits apply at once, and replace all earlier ones. If `opts` is NULL, every option has
 * its default.
 *
 * Threads: The rule of fabctx_mem_register applies.
 * Errors: It returns -EINVAL if an option or its environment variable has a wrong value, and then
 * changes nothing.
 */
FABCTX_API int fabctx_domain_configure(struct fabctx_domain *domain,
                                       const struct fabctx_cache_opts *opts);

/**
 * Read the counters of a domain's registration cache.
 *
 * Threads: The rule of fabctx_mem_register applies.
 * Errors: It returns -EINVAL if `counters->size` is not set.
 */
FABCTX_API int fabctx_domain_counters(struct fabctx_domain *domain,
                                      struct fabctx_cache_counters *counters);

/**
 * Remove every entry that overlaps the `len` bytes at `addr` from the registration cache.
 *
 * With FABCTX_CACHE_KEEP_HOST, call it before you free or unmap host memory. GPU memory needs no
 * such call. Idle entries are deregistered at once, and the others when their last use ends. The
 * call may itself free memory, so do not make it from a hook inside the allocator.
 *
 * Ownership: You must still release your handles to the range.
 * Threads: The rule of fabctx_mem_register applies.
 * Errors: It cannot fail. It ignores a NULL domain and an empty range.
 */
FABCTX_API void fabctx_mem_invalidate(struct fabctx_domain *domain, void *addr, size_t len);

/**
 * Deregister the entries of the cache that have been idle for longer than `grace_ms`.
 *
 * Progress on an endpoint does this, and so does every cache miss. For an adopted domain, call it
 * from your own progress loop a few times a second.
 *
 * Threads: The rule of fabctx_mem_register applies.
 * Errors: It cannot fail. It ignores NULL.
 */
FABCTX_API void fabctx_domain_sweep(struct fabctx_domain *domain);

/**
 * Deregister all idle entries of the cache now.
 *
 * Threads: The rule of fabctx_mem_register applies.
 * Errors: It cannot fail. It ignores NULL.
 */
FABCTX_API void fabctx_domain_trim(struct fabctx_domain *domain);

#ifdef __cplusplus
}
#endif

#endif
