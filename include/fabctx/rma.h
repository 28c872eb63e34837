/* One-sided operations. Remote memory is addressed by offset on every provider. */
#ifndef FABCTX_RMA_H
#define FABCTX_RMA_H

#include <fabctx/req.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A peer's registration, as this endpoint may reach it. */
struct fabctx_remote;

/**
 * Import a key that `peer` made with fabctx_mem_export.
 *
 * Ownership: the key is copied. The handle is the caller's until fabctx_remote_release, which may
 * come before or after fabctx_ep_close.
 * Threads: one at a time on an endpoint, or any with FABCTX_THREADS. Callbacks may call it.
 * Errors: -EINVAL for a cut-off, damaged or foreign key; -EPROTO for one of another format version
 * or provider; -ENOENT for an unknown peer; -EOPNOTSUPP without FABCTX_RMA; -ENOMEM.
 */
FABCTX_API int fabctx_remote_import(struct fabctx_ep *ep, fabctx_peer peer, const void *key,
                                    size_t len, struct fabctx_remote **remote);

/**
 * Give an imported key up. Operations in flight keep it alive until they complete.
 *
 * Ownership: the handle must not be used again.
 * Threads: as fabctx_remote_import.
 * Errors: none. NULL is ignored.
 */
FABCTX_API void fabctx_remote_release(struct fabctx_remote *remote);

/**
 * The size in bytes of the registration behind an imported key.
 *
 * Ownership: unchanged.
 * Threads: any.
 * Errors: 0 for NULL.
 */
FABCTX_API size_t fabctx_remote_size(const struct fabctx_remote *remote);

/**
 * Write `len` bytes at `offset` in the peer's registration.
 *
 * `complete` runs when the buffer may be reused. The bytes are visible to the peer once a later
 * fabctx_flush has completed. One-sided operations are not ordered among themselves, and on most
 * providers they need the peer to make progress.
 *
 * Ownership: on success, record and buffer are the library's until `complete`. On failure no
 * callback runs.
 * Threads: as fabctx_remote_import.
 * Errors: -ERANGE outside the registration; -EACCES if it lacks FABCTX_MEM_REMOTE_WRITE or is
 * known to be released; else as fabctx_send.
 */
FABCTX_API int fabctx_put(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                          const void *buf, size_t len, struct fabctx_mem *mem,
                          struct fabctx_req *req);

/**
 * Like fabctx_put, then send the peer an empty message with `tag`, which never overtakes the data.
 *
 * The peer takes it with fabctx_recv. It leaves only when the data is visible, so sends posted
 * later may overtake it. `complete` runs when it has left. Once the put has left, neither a cancel
 * nor a time-out stops the notice.
 *
 * Ownership: as fabctx_put.
 * Threads: as fabctx_put.
 * Errors: as fabctx_put.
 */
FABCTX_API int fabctx_put_notify(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                                 const void *buf, size_t len, struct fabctx_mem *mem, uint64_t tag,
                                 struct fabctx_req *req);

/**
 * Read `len` bytes at `offset` in the peer's registration. `complete` runs when they are in `buf`.
 *
 * Ownership: as fabctx_put.
 * Threads: as fabctx_put.
 * Errors: as fabctx_put, with -EACCES if the registration lacks FABCTX_MEM_REMOTE_READ.
 */
FABCTX_API int fabctx_get(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                          void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * Complete when every one-sided operation posted so far to `peer`, or with FABCTX_PEER_ANY to any
 * peer, has finished and is visible at its target.
 *
 * Its status is the first error among the operations that it had to wait for. If it fails, the
 * next flush covers the same puts again.
 *
 * Ownership: on success, the record is the library's until `complete`.
 * Threads: as fabctx_put.
 * Errors: -EBUSY; -ENOENT; -ECONNRESET; -EOPNOTSUPP without FABCTX_RMA; -EINVAL; -ESHUTDOWN;
 * -ENOMEM.
 */
FABCTX_API int fabctx_flush(struct fabctx_ep *ep, fabctx_peer peer, struct fabctx_req *req);

/** Atomic operations on unsigned words. */
enum fabctx_atomic_op {
    FABCTX_ADD,         /* add `operand`; no result */
    FABCTX_FETCH_ADD,   /* add `operand` */
    FABCTX_SWAP,        /* store `operand` */
    FABCTX_COMPARE_SWAP /* store `operand` if the word equals `compare` */
};

/**
 * Update the 64-bit word at `offset` in the peer's registration atomically.
 *
 * The word's old value is in `*result` when `complete` runs; `result` may be NULL. Atomicity holds
 * among fabctx's atomics of one width, not against the peer's own stores.
 *
 * Ownership: on success, the record and `*result` are the library's until `complete`.
 * Threads: as fabctx_put.
 * Errors: -EINVAL for a misaligned word; -EACCES unless the registration has both remote flags;
 * -EOPNOTSUPP without FABCTX_ATOMIC; else as fabctx_put.
 */
FABCTX_API int fabctx_atomic64(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                               enum fabctx_atomic_op op, uint64_t operand, uint64_t compare,
                               uint64_t *result, struct fabctx_req *req);

/**
 * Like fabctx_atomic64, on a 32-bit word.
 *
 * Ownership: as fabctx_atomic64.
 * Threads: as fabctx_put.
 * Errors: as fabctx_atomic64.
 */
FABCTX_API int fabctx_atomic32(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                               enum fabctx_atomic_op op, uint32_t operand, uint32_t compare,
                               uint32_t *result, struct fabctx_req *req);

#ifdef __cplusplus
}
#endif

#endif
