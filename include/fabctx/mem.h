/* Memory registration. */
#ifndef FABCTX_MEM_H
#define FABCTX_MEM_H

#include <fabctx/base.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What peers may do with a registration. Local use needs no flag. */
enum {
    FABCTX_MEM_REMOTE_READ = 1,  /* get */
    FABCTX_MEM_REMOTE_WRITE = 2, /* put; atomics need both */
    FABCTX_MEM_UNCACHED = 4      /* bypass the registration cache */
};

/** No exported key is longer than this. */
#define FABCTX_KEY_MAX 1024

/**
 * Register memory on a libfabric domain that the caller opened.
 *
 * Ownership: `provider_domain` stays the caller's, and must stay open until fabctx_domain_release.
 * Threads: any.
 * Errors: -EINVAL; -EOPNOTSUPP for an mr_mode that cannot be met; -ENOMEM.
 */
FABCTX_API int fabctx_domain_adopt(struct fid_domain *provider_domain, const struct fi_info *info,
                                   struct fabctx_domain **domain);

/**
 * Name the endpoint to which an adopted domain's registrations are bound, where the provider has
 * FI_MR_ENDPOINT. Elsewhere it does nothing. Call it before the first registration.
 *
 * Ownership: the endpoint stays the caller's. Release the registrations before closing it.
 * Threads: before the domain is shared.
 * Errors: -EINVAL, also for a domain that was not adopted.
 */
FABCTX_API int fabctx_domain_bind(struct fabctx_domain *domain, struct fid_ep *ep);

/**
 * Give an adopted domain up.
 *
 * Ownership: the handle must not be used again. Its registrations stay valid, and the provider's
 * domain must stay open until they are released too.
 * Threads: any.
 * Errors: none. NULL, or an endpoint's domain, is ignored.
 */
FABCTX_API void fabctx_domain_release(struct fabctx_domain *domain);

/**
 * Register `len` bytes at `addr`.
 *
 * Ownership: the handle is the caller's until fabctx_mem_release.
 * Threads: one at a time on a domain, or any if it has FABCTX_THREADS.
 * Errors: -EINVAL; -ENOMEM; -EIO.
 */
FABCTX_API int fabctx_mem_register(struct fabctx_domain *domain, void *addr, size_t len,
                                   unsigned access, struct fabctx_mem **mem);

/**
 * Give a registration up. Operations in flight keep it alive until they complete.
 *
 * Ownership: the handle must not be used again.
 * Threads: as fabctx_mem_register.
 * Errors: none. NULL is ignored.
 */
FABCTX_API void fabctx_mem_release(struct fabctx_mem *mem);

/**
 * The descriptor of a registration, for the caller's own fi_* calls.
 *
 * Ownership: it lasts as long as the registration.
 * Threads: any.
 * Errors: NULL for NULL.
 */
FABCTX_API void *fabctx_mem_desc(const struct fabctx_mem *mem);

/**
 * Write the key with which a peer can reach the registration.
 *
 * Ownership: the buffer stays the caller's.
 * Threads: as fabctx_mem_register.
 * Errors: -ENOSPC if the room is too small or `key` is NULL, with the length in `*len`; -EINVAL.
 */
FABCTX_API int fabctx_mem_export(const struct fabctx_mem *mem, void *key, size_t *len);

#ifdef __cplusplus
}
#endif

#endif
