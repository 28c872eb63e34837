/* This header sends and receives tagged messages on an endpoint. */
#ifndef FABCTX_TAGGED_H
#define FABCTX_TAGGED_H

#include <fabctx/req.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The greatest number of pieces in one iovec. */
#define FABCTX_IOV_MAX 1024

/**
 * Send the `len` bytes at `buf` to the peer `to`, with `tag`.
 *
 * The request completes when the buffer may be reused, which does not mean that the message has
 * been received. Messages to one peer match receives in the order in which they were posted. The
 * call never returns -EAGAIN: a send for which the provider has no room waits in a backlog. With
 * FABCTX_MATCH, the message may leave only at the next progress.
 *
 * `mem` is a registration that covers the buffer, or NULL. If it is NULL and the provider demands a
 * registration, fabctx makes one or copies the bytes. With FABCTX_DEVICE, the buffer may be in GPU
 * memory.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts.
 * Errors:
 *   -EBUSY: The request is already in flight.
 *   -ENOENT: There is no such peer.
 *   -ECONNRESET: The peer has failed.
 *   -EMSGSIZE: The message is longer than the peer's `max_message`; see struct fabctx_ep_info.
 *   -EINVAL: The request was not initialised, the tag has bits outside `tag_mask`, or `mem` does
 *     not cover the buffer.
 *   -EFAULT: The buffer is GPU memory that has been freed.
 *   -ERANGE: The buffer reaches past the end of its GPU allocation.
 *   -EOPNOTSUPP: The GPU path that `device_path` forces cannot carry this buffer.
 *   -ESHUTDOWN: The endpoint is being closed.
 *   -EIO: The provider or the GPU failed.
 */
FABCTX_API int fabctx_send(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                           size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * Receive one message into the `len` bytes at `buf`.
 *
 * A message matches if its tag equals `tag` in every bit that is not set in `ignore`. `from` is
 * FABCTX_PEER_ANY or, with FABCTX_SOURCE or FABCTX_MATCH, the only peer whose messages match. That
 * peer may have failed, since its earlier messages can still be received. `mem` is used as in
 * fabctx_send.
 *
 * The struct fabctx_event of the completion gives the length and the tag of the message. With
 * either of those features it also gives the sender, if that has been added as a peer.
 *
 * A message that is too long fills the buffer, and the request completes with -EMSGSIZE. Other
 * messages are not affected. On opx, such a message leaves the buffer unchanged, and the event's
 * length is 0.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts.
 * Errors:
 *   -EBUSY: The request is already in flight.
 *   -ENOENT: There is no such peer.
 *   -EINVAL: `from` names a peer without a feature, or an argument is wrong as for fabctx_send.
 *   -EOPNOTSUPP: `ignore` is not 0, and the endpoint has no `wildcards`; see struct fabctx_ep_info.
 *   -EFAULT, -ERANGE, -ESHUTDOWN and -EIO mean the same as for fabctx_send.
 */
FABCTX_API int fabctx_recv(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                           void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * Send a short message from host memory, with no request and no callback.
 *
 * `len` is at most the `max_inject` of struct fabctx_ep_info. The bytes are copied before the call
 * returns. If the peer is not yet connected or has fallen behind, the message may leave only during
 * later progress.
 *
 * Errors:
 *   -EAGAIN: The provider has no room, or earlier sends to this peer are waiting. Make progress,
 *     and then try again. That also works inside a callback.
 *   -EDEADLK: Inside a callback, with FABCTX_MATCH, the injected messages that wait for the peer's
 *     credit, or behind a send of GPU memory, take all of `unexpected_memory`.
 *   -EMSGSIZE: The message is longer than `max_inject`.
 *   -EINVAL: The buffer is GPU memory, or the tag has bits outside `tag_mask`.
 *   -ENOENT, -ECONNRESET, -ESHUTDOWN and -EIO mean the same as for fabctx_send.
 */
FABCTX_API int fabctx_inject(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                             size_t len);

/**
 * Send one message that is gathered from `count` pieces of host memory.
 *
 * In all else it is the same as fabctx_send. If the provider cannot take the pieces as they are,
 * fabctx copies them into a temporary buffer.
 *
 * Ownership: The array `iov` is copied. On success, the request and the pieces belong to the
 * library until `complete` starts.
 * Errors: It fails as fabctx_send does. It also returns -EINVAL if `count` is above FABCTX_IOV_MAX,
 * or if a piece is GPU memory.
 */
FABCTX_API int fabctx_sendv(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag,
                            const struct iovec *iov, size_t count, struct fabctx_req *req);

/**
 * Receive one message, and scatter it over `count` pieces of host memory.
 *
 * In all else it is the same as fabctx_recv.
 *
 * Ownership: The array `iov` is copied. On success, the request and the pieces belong to the
 * library until `complete` starts.
 * Errors: It fails as fabctx_recv does. It also returns -EINVAL if `count` is above FABCTX_IOV_MAX
 * or a piece is GPU memory, and -EMSGSIZE if the pieces together are longer than the provider's
 * longest message.
 */
FABCTX_API int fabctx_recvv(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                            const struct iovec *iov, size_t count, struct fabctx_req *req);

/**
 * Try to cancel an operation that was posted on an endpoint.
 *
 * An operation can be cancelled while it waits in a backlog, a receive until it has matched a
 * message, and a flush while it waits. With FABCTX_MATCH, so can a long or synchronous send until
 * it has matched, which takes progress at its receiver. Success does not mean that the operation
 * was cancelled. Its `complete` reports either -ECANCELED or the operation's own result. If a send
 * completes with -ECANCELED because of this call, the peer never sees it.
 *
 * Ownership: The request stays in flight until its `complete` starts.
 * Errors:
 *   -EALREADY: The request is idle.
 *   -EINVAL: The request was posted on another endpoint, or was not initialised.
 */
FABCTX_API int fabctx_cancel(struct fabctx_ep *ep, struct fabctx_req *req);

#ifdef __cplusplus
}
#endif

#endif
