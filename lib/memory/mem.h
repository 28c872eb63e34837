/* Registrations, as operations use them. cache.h has struct fabctx_mem. */
#ifndef FCX_MEM_H
#define FCX_MEM_H

#include "memory/domain.h"

/* 0 if the caller's handle is this domain's, covers the buffer, and its memory still exists. */
int fcx_mem_check(const struct fabctx_domain *domain, const struct fabctx_mem *mem, const void *buf,
                  size_t len);

/* One more reference, for an operation. */
static inline void fcx_mem_hold(struct fabctx_mem *mem)
{
    if (mem->cache->threads)
        atomic_fetch_add_explicit(&mem->refs, 1, memory_order_relaxed);
    else
        atomic_store_explicit(&mem->refs,
                              atomic_load_explicit(&mem->refs, memory_order_relaxed) + 1,
                              memory_order_relaxed);
}

/* Gives up such a reference, or a handle that the library itself acquired. */
void fcx_mem_drop(struct fabctx_mem *mem);

/* Sets `op->mr` and `op->on_device` for `op->buf`: from `given`, or by registering if the provider
 * demands it. GPU memory that the provider does not take gives -EOPNOTSUPP. On success `*held` is a
 * reference for the operation to drop, or NULL. `ours` says that the buffer is the library's, which
 * frees it without telling the cache. */
int fcx_mem_get_mr(struct fabctx_domain *domain, struct fabctx_mem *given, bool ours,
                   struct fcx_op *op, struct fabctx_mem **held);

#endif
