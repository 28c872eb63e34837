/*
 * This header declares one-sided operations, which need FABCTX_RMA. On every provider, remote
 * memory is addressed by its offset in the peer's registration. one-sided.md describes their
 * ordering and their limits.
 */
#ifndef FABCTX_RMA_H
#define FABCTX_RMA_H

#include <fabctx/req.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A peer's registration, which is the target of one-sided operations.
 *
 * fabctx_remote_import creates the handle, and fabctx_remote_release frees it. It is valid only on
 * the endpoint that imported it.
 */
struct fabctx_remote;

/**
 * Import a key that `peer` made with fabctx_mem_export, and store the handle in `*remote`.
 *
 * Ownership: The key is copied. The handle is yours until fabctx_remote_release, which you may call
 * before or after fabctx_ep_close.
 * Errors:
 *   -EINVAL: The key is truncated or damaged, is not a key of fabctx, or was made by another peer.
 *   -EPROTO: The key has another format version or provider.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_RMA.
 *   -ENOENT, -ECONNRESET and -ESHUTDOWN mean the same as for fabctx_send.
 */
FABCTX_API int fabctx_remote_import(struct fabctx_ep *ep, fabctx_peer peer, const void *key,
                                    size_t len, struct fabctx_remote **remote);

/**
 * Release an imported key.
 *
 * Operations in flight keep the key alive until they complete.
 *
 * Ownership: Do not use the handle again.
 * Threads: It counts as a call on the endpoint that imported the key.
 * Errors: It cannot fail. It ignores NULL.
 */
FABCTX_API void fabctx_remote_release(struct fabctx_remote *remote);

/**
 * Return the size of a peer's registration, in bytes.
 *
 * Threads: Any thread may call it at any time.
 * Errors: It returns 0 if `remote` is NULL.
 */
FABCTX_API size_t fabctx_remote_size(const struct fabctx_remote *remote);

/**
 * Write the `len` bytes at `buf` to `offset` in a peer's registration.
 *
 * The request completes when the buffer may be reused. The bytes are certain to be visible to the
 * peer only when a later fabctx_flush has completed. One-sided operations are not ordered among
 * themselves, and on most providers the peer must make progress for them to finish. `mem` is a
 * registration that covers `buf`, or NULL, as in fabctx_send.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts.
 * Errors:
 *   -ERANGE: The range does not lie within the peer's registration.
 *   -EACCES: The registration lacks FABCTX_MEM_REMOTE_WRITE, or is known to have been released.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_RMA. Or one end is GPU memory that the provider cannot
 *     reach, and an endpoint lacks FABCTX_DEVICE.
 *   -EINVAL: `remote` was imported on another endpoint.
 *   Any error of fabctx_send.
 */
FABCTX_API int fabctx_put(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                          const void *buf, size_t len, struct fabctx_mem *mem,
                          struct fabctx_req *req);

/**
 * Put data, and then send the peer an empty message with `tag` that never overtakes the data.
 *
 * The put is that of fabctx_put, and the peer receives the message with fabctx_recv. The message is
 * sent only when the data is visible, so sends that you post later may overtake it. The request
 * completes when the message has been sent. Once the put has started, neither a cancel nor a
 * time-out stops the message.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts.
 * Errors: It fails as fabctx_put does.
 */
FABCTX_API int fabctx_put_notify(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                                 const void *buf, size_t len, struct fabctx_mem *mem, uint64_t tag,
                                 struct fabctx_req *req);

/**
 * Read `len` bytes from `offset` in a peer's registration into `buf`.
 *
 * The request completes when the bytes are in `buf`. In all else it is the same as fabctx_put.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts.
 * Errors: It fails as fabctx_put does, except that -EACCES refers to FABCTX_MEM_REMOTE_READ.
 */
FABCTX_API int fabctx_get(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                          void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * Post a request that completes when the earlier one-sided operations to a peer have taken effect.
 *
 * It waits until every such operation that has been posted so far has finished, and is visible at
 * the target. With FABCTX_PEER_ANY, it covers all peers. The event's status is the first error
 * among the operations for which it had to wait. If a flush fails, the next one covers the same
 * puts again.
 *
 * Ownership: On success, the request belongs to the library until `complete` starts.
 * Errors:
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_RMA.
 *   -EBUSY, -ENOENT, -ECONNRESET and -ESHUTDOWN mean the same as for fabctx_send.
 */
FABCTX_API int fabctx_flush(struct fabctx_ep *ep, fabctx_peer peer, struct fabctx_req *req);

/** The operations of fabctx_atomic64 and fabctx_atomic32, which treat words as unsigned. */
enum fabctx_atomic_op {
    /** Add `operand` to the word, and fetch nothing. */
    FABCTX_ADD,
    /** Add `operand` to the word, and fetch its old value. */
    FABCTX_FETCH_ADD,
    /** Store `operand` in the word, and fetch its old value. */
    FABCTX_SWAP,
    /**
     * Store `operand` in the word if that equals `compare`, and fetch its old value in any case.
     */
    FABCTX_COMPARE_SWAP
};

/**
 * Update the 64-bit word at `offset` in a peer's registration atomically.
 *
 * Unless `op` is FABCTX_ADD or `result` is NULL, the word's old value is in `*result` when the
 * request completes. `result` must point to host memory. The update is atomic with respect to
 * fabctx's other atomic operations of the same width, but not to the peer's own stores.
 *
 * Ownership: On success, the request and `*result` belong to the library until `complete` starts.
 * Errors:
 *   -EINVAL: The word's address at the peer is not a multiple of its size, or `op` is unknown.
 *   -EACCES: The registration lacks FABCTX_MEM_REMOTE_READ or FABCTX_MEM_REMOTE_WRITE.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_ATOMIC, or the word is in GPU memory that the provider
 *     cannot reach.
 *   Any error of fabctx_put.
 */
FABCTX_API int fabctx_atomic64(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                               enum fabctx_atomic_op op, uint64_t operand, uint64_t compare,
                               uint64_t *result, struct fabctx_req *req);

/**
 * Update the 32-bit word at `offset` in a peer's registration atomically.
 *
 * In all else it is the same as fabctx_atomic64.
 *
 * Ownership: On success, the request and `*result` belong to the library until `complete` starts.
 * Errors: It fails as fabctx_atomic64 does.
 */
FABCTX_API int fabctx_atomic32(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                               enum fabctx_atomic_op op, uint32_t operand, uint32_t compare,
                               uint32_t *result, struct fabctx_req *req);

#ifdef __cplusplus
}
#endif

#endif
