/*
 * This header registers memory, on an endpoint's domain or on a libfabric domain that you opened.
 * memory.md says when that is needed.
 */
#ifndef FABCTX_MEM_H
#define FABCTX_MEM_H

#include <fabctx/base.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The `access` flags of fabctx_mem_register. Local use of a registration needs none. */
enum {
    /** Peers may get from the memory. */
    FABCTX_MEM_REMOTE_READ = 1,
    /** Peers may put to the memory. Atomic operations need FABCTX_MEM_REMOTE_READ as well. */
    FABCTX_MEM_REMOTE_WRITE = 2,
    /**
     * The registration bypasses the cache, and remote access ends when it is released. Each remote
     * operation is checked for that, and so is slower.
     */
    FABCTX_MEM_UNCACHED = 4
};

/** The way in which the provider reaches a registration's memory. */
enum fabctx_mem_path {
    /** The provider uses the virtual address. */
    FABCTX_MEM_BY_ADDRESS,
    /** The provider uses a dma-buf of the GPU memory. */
    FABCTX_MEM_BY_DMABUF,
    /**
     * The provider cannot reach this GPU memory, so fabctx copies it. It serves everything but
     * atomic operations.
     */
    FABCTX_MEM_STAGED
};

/**
 * The location of a registration, and the provider's way to it.
 *
 * fabctx_mem_query fills it.
 */
struct fabctx_mem_info {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /**
     * The offset of the range within the provider's registration, in bytes. It can be above 0 when
     * the cache shares a larger registration.
     */
    size_t offset;
    /** How the provider reaches the memory. */
    enum fabctx_mem_path path;
    /** The CUDA ordinal of the GPU that holds the memory, or -1 for host memory. */
    int gpu;
};

/** No exported key is longer than this many bytes. */
#define FABCTX_KEY_MAX 1024

/**
 * Adopt a libfabric domain that you opened, so that you can register memory through the cache.
 *
 * `info` is the fi_info with which the domain was opened. The handle is stored in `*domain`. It
 * serves only for registration, so an endpoint cannot be opened on it.
 *
 * Ownership: `provider_domain` remains yours. It must stay open until you have called
 * fabctx_domain_release, and have released every registration. `info` is copied.
 * Threads: Any thread may call it at any time.
 * Errors:
 *   -EOPNOTSUPP: The domain demands FI_MR_RAW or FI_MR_RMA_EVENT.
 *   -EINVAL: `info` is incomplete, or one of the cache's environment variables has a wrong value.
 */
FABCTX_API int fabctx_domain_adopt(struct fid_domain *provider_domain, const struct fi_info *info,
                                   struct fabctx_domain **domain);

/**
 * Name the libfabric endpoint to which an adopted domain binds its registrations.
 *
 * This is needed if the provider demands FI_MR_ENDPOINT, and has no effect otherwise. Call it
 * before the first registration.
 *
 * Ownership: `ep` remains yours. Before you close it, release the registrations and call
 * fabctx_domain_trim.
 * Threads: Call it before other threads use the domain.
 * Errors: It returns -EINVAL if the domain was not adopted.
 */
FABCTX_API int fabctx_domain_bind(struct fabctx_domain *domain, struct fid_ep *ep);

/**
 * Allow an adopted domain to register GPU memory.
 *
 * Call it before the first registration. It loads the CUDA driver, and may wait for running
 * kernels. On the domain of an endpoint with FABCTX_DEVICE, it does nothing. A statically linked
 * program that neither calls it nor opens an endpoint contains no GPU code.
 *
 * Threads: Call it before other threads use the domain.
 * Errors:
 *   -EOPNOTSUPP: The domain lacks FI_HMEM, or the host has no usable GPU.
 *   -EINVAL: The domain belongs to an endpoint without FABCTX_DEVICE.
 */
FABCTX_API int fabctx_domain_enable_device(struct fabctx_domain *domain);

/**
 * Release an adopted domain.
 *
 * Ownership: Do not use the handle again. Its registrations remain valid, and the libfabric domain
 * must stay open until they have been released too.
 * Threads: Any thread may call it at any time.
 * Errors: It cannot fail. It ignores NULL, and the domain of an endpoint.
 */
FABCTX_API void fabctx_domain_release(struct fabctx_domain *domain);

/**
 * Register the `len` bytes at `addr`, and store the handle in `*mem`.
 *
 * `access` is 0, or any of FABCTX_MEM_REMOTE_READ, FABCTX_MEM_REMOTE_WRITE and FABCTX_MEM_UNCACHED.
 * If the domain's cache has a registration that covers the range, the handle shares that one.
 *
 * With FABCTX_DEVICE or after fabctx_domain_enable_device, the range may be GPU memory. It must
 * then lie in one allocation, or in consecutive mapped segments. On an endpoint's domain, a
 * registration succeeds even if the provider cannot reach GPU memory. fabctx_mem_query then
 * reports FABCTX_MEM_STAGED.
 *
 * Ownership: The handle is yours until fabctx_mem_release. Do not free the memory before then.
 * Threads: Any number of threads may call it at once if the domain is adopted or has
 * FABCTX_THREADS. Otherwise only one thread at a time may use the domain and its endpoints.
 * Errors:
 *   -EFAULT: The range is GPU memory that has been freed.
 *   -ERANGE: The range reaches past the end of its GPU allocation.
 *   -EOPNOTSUPP: Remote access was asked for on a domain without one-sided operations. Or the
 *     provider cannot reach this GPU memory, and staging is not possible.
 *   -EIO: The provider refused the registration.
 */
FABCTX_API int fabctx_mem_register(struct fabctx_domain *domain, void *addr, size_t len,
                                   unsigned access, struct fabctx_mem **mem);

/**
 * Release a registration.
 *
 * Operations in flight keep the registration alive until they complete. The cache may keep it for
 * longer, and a peer's key then goes on working. If remote access must end with the release,
 * register with FABCTX_MEM_UNCACHED. A peer's later operations then fail with -EACCES.
 *
 * Even so, a long transfer that has already begun may continue, and will crash this process if the
 * memory has been unmapped. Before you free the memory, have every peer flush and tell you that it
 * has.
 *
 * Ownership: Do not use the handle again.
 * Threads: The rule of fabctx_mem_register applies.
 * Errors: It cannot fail. It ignores NULL.
 */
FABCTX_API void fabctx_mem_release(struct fabctx_mem *mem);

/**
 * Return the memory descriptor of a registration, which is the `desc` of your own fi_* calls.
 *
 * Ownership: The memory descriptor lasts as long as the registration.
 * Threads: Any thread may call it at any time.
 * Errors: It returns NULL if `mem` is NULL or is staged.
 */
FABCTX_API void *fabctx_mem_desc(const struct fabctx_mem *mem);

/**
 * Return the libfabric memory region of a registration on an adopted domain, as for fi_mr_key.
 *
 * The region may be larger than the range that you registered. Without FI_MR_VIRT_ADDR, peers must
 * therefore address the range at the `offset` that fabctx_mem_query reports, and not at 0.
 *
 * Ownership: The region lasts as long as the registration. Do not close it.
 * Threads: Any thread may call it at any time.
 * Errors: It returns NULL if `mem` is NULL or belongs to an endpoint's domain.
 */
FABCTX_API struct fid_mr *fabctx_mem_fid(const struct fabctx_mem *mem);

/**
 * Report where a registration's memory is, and how the provider reaches it.
 *
 * Threads: Any thread may call it at any time.
 * Errors:
 *   -EFAULT: The registration's GPU memory has been freed.
 *   -EINVAL: `info->size` is not set.
 */
FABCTX_API int fabctx_mem_query(const struct fabctx_mem *mem, struct fabctx_mem_info *info);

/**
 * Make the puts that have arrived in a registration's GPU memory visible to running kernels.
 *
 * Call it at the target once you know that the puts have arrived, for example from the message of
 * fabctx_put_notify. It does not wait for any kernel, and it does nothing for host memory. A
 * completed receive or get needs no such call.
 *
 * Threads: Any thread may call it at any time.
 * Errors:
 *   -EOPNOTSUPP: The GPU has no means to do this.
 *   -EFAULT: The GPU memory has been freed.
 *   -EIO: The CUDA driver failed.
 */
FABCTX_API int fabctx_mem_acquire(struct fabctx_mem *mem);

/**
 * Write the key of a registration into `key`, for a peer to pass to fabctx_remote_import.
 *
 * On entry, `*len` is the size of the buffer, for which FABCTX_KEY_MAX is always enough. On return,
 * it is the length of the key.
 *
 * Threads: The rule of fabctx_mem_register applies.
 * Errors:
 *   -ENOSPC: The buffer is too small or NULL. `*len` has been set to the size that is needed.
 *   -EACCES: The registration allows no remote access.
 *   -EFAULT: The registration's GPU memory has been freed.
 *   -EIO: The provider failed.
 */
FABCTX_API int fabctx_mem_export(const struct fabctx_mem *mem, void *key, size_t *len);

#ifdef __cplusplus
}
#endif

#endif
