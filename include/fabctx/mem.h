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
    FABCTX_MEM_UNCACHED = 4      /* bypass the cache; remote access is checked, and slower */
};

/** How the provider reaches a registration. */
enum fabctx_mem_path {
    FABCTX_MEM_BY_ADDRESS,
    FABCTX_MEM_BY_DMABUF,
    FABCTX_MEM_STAGED /* it does not: GPU memory that can be sent and received, and no more */
};

/** What a registration really is. */
struct fabctx_mem_info {
    size_t size;   /* sizeof this struct, set by the caller */
    size_t offset; /* of the range in the provider's registration, which may be a larger one */
    enum fabctx_mem_path path;
    int gpu; /* the CUDA ordinal, or -1 for host memory */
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
 * Ownership: the endpoint stays the caller's. Before closing it, release the registrations and call
 * fabctx_domain_trim.
 * Threads: before the domain is shared.
 * Errors: -EINVAL, also for a domain that was not adopted.
 */
FABCTX_API int fabctx_domain_bind(struct fabctx_domain *domain, struct fid_ep *ep);

/**
 * Let an adopted domain register GPU memory. Call it before the first registration.
 *
 * It loads the CUDA driver, and may wait for running kernels. A static program that never calls it
 * links no GPU code. On the domain of an endpoint with FABCTX_DEVICE it does nothing.
 *
 * Ownership: unchanged.
 * Threads: before the domain is shared.
 * Errors: -EOPNOTSUPP if the domain lacks FI_HMEM, or the host a GPU; -EINVAL.
 */
FABCTX_API int fabctx_domain_enable_device(struct fabctx_domain *domain);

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
 * Register `len` bytes at `addr`, or share a registration of the domain's cache that covers them.
 *
 * With FABCTX_DEVICE the range may be GPU memory, within one allocation or a run of mapped
 * segments. If the provider does not take it, a registration without remote access succeeds all the
 * same on an endpoint's domain, and is staged; fabctx_mem_query tells.
 *
 * Ownership: the handle is the caller's until fabctx_mem_release. Keep the memory until then.
 * Threads: one at a time on a domain, or any if it is adopted or has FABCTX_THREADS.
 * Errors: -EFAULT for a freed GPU pointer; -ERANGE for a range past its GPU allocation; -EOPNOTSUPP
 * for remote access without FABCTX_RMA, or to GPU memory that the provider does not take; -EINVAL;
 * -ENOMEM; -EIO.
 */
FABCTX_API int fabctx_mem_register(struct fabctx_domain *domain, void *addr, size_t len,
                                   unsigned access, struct fabctx_mem **mem);

/**
 * Give a registration up. Operations in flight keep it alive until they complete.
 *
 * The cache may keep it, and a peer's key then goes on working. To end remote access with the
 * release, register with FABCTX_MEM_UNCACHED: a peer's later operations then give -EACCES.
 * A long transfer that has begun may still go on, and crashes this process if the memory is
 * unmapped. Before freeing it, have the peers flush and tell you so.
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
 * Errors: NULL for NULL, and for a staged registration.
 */
FABCTX_API void *fabctx_mem_desc(const struct fabctx_mem *mem);

/**
 * The provider's registration on an adopted domain, for fi_mr_key.
 *
 * Without FI_MR_VIRT_ADDR, peers find the range at `offset` of fabctx_mem_query, not at 0.
 *
 * Ownership: the library's; do not close it. It lasts as long as the registration.
 * Threads: any.
 * Errors: NULL for NULL, and on an endpoint's domain.
 */
FABCTX_API struct fid_mr *fabctx_mem_fid(const struct fabctx_mem *mem);

/**
 * Learn where a registration's memory is, and how the provider reaches it.
 *
 * Ownership: the struct stays the caller's.
 * Threads: any.
 * Errors: -EFAULT if its GPU memory has been freed; -EINVAL.
 */
FABCTX_API int fabctx_mem_query(const struct fabctx_mem *mem, struct fabctx_mem_info *info);

/**
 * At the target of puts to GPU memory: make those that have arrived visible to running kernels.
 *
 * Call it once you know that they have, as from fabctx_put_notify. It waits for no kernel, and
 * does nothing for host memory. A completed receive or get needs no such call.
 *
 * Ownership: unchanged.
 * Threads: any.
 * Errors: -EOPNOTSUPP if the GPU has no way to do it; -EFAULT if the memory has been freed;
 * -EINVAL; -EIO.
 */
FABCTX_API int fabctx_mem_acquire(struct fabctx_mem *mem);

/**
 * Write the key with which a peer can reach the registration.
 *
 * Ownership: the buffer stays the caller's.
 * Threads: as fabctx_mem_register.
 * Errors: -ENOSPC if the room is too small or `key` is NULL, with the length in `*len`; -EACCES
 * without a remote flag; -EFAULT if its GPU memory has been freed; -EINVAL; -ENOMEM; -EIO.
 */
FABCTX_API int fabctx_mem_export(const struct fabctx_mem *mem, void *key, size_t *len);

#ifdef __cplusplus
}
#endif

#endif
