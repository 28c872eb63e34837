/* Tagged messages. */
#ifndef FABCTX_TAGGED_H
#define FABCTX_TAGGED_H

#include <fabctx/req.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The most pieces in one scatter-gather list. */
#define FABCTX_IOV_MAX 1024

/**
 * Send `len` bytes with `tag`. `complete` runs when the buffer may be reused.
 *
 * It never gives -EAGAIN: what the provider refuses waits in a backlog, and messages to one peer
 * match in the order of posting. `mem` is a registration that covers the buffer, or NULL; the
 * library registers the buffer itself where the provider demands that.
 *
 * Ownership: on success, record and buffer are the library's until `complete`. On failure no
 * callback runs.
 * Threads: one at a time on an endpoint, or any with FABCTX_THREADS. Callbacks may call it.
 * Errors: -EBUSY for a record in flight; -ENOENT for an unknown peer; -ECONNRESET for a failed
 * one; -EMSGSIZE past the peer's `max_message`; -EINVAL, also for a tag outside
 * `tag_mask`; -ESHUTDOWN; -ENOMEM; -EIO.
 */
FABCTX_API int fabctx_send(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                           size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * Receive one message whose tag equals `tag` in every bit that is clear in `ignore`.
 *
 * `from` is FABCTX_PEER_ANY, or with FABCTX_SOURCE a peer. The event has the length, the tag and,
 * with FABCTX_SOURCE, the sender if it has been added. A longer message fills the buffer and
 * completes with -EMSGSIZE, and traffic goes on. On opx it leaves the buffer alone, and the length
 * is 0.
 *
 * Ownership: as fabctx_send.
 * Threads: as fabctx_send.
 * Errors: -EBUSY; -ENOENT; -EINVAL; -ESHUTDOWN; -ENOMEM; -EIO; -EOPNOTSUPP for a nonzero `ignore`
 * where the endpoint has no `wildcards`.
 */
FABCTX_API int fabctx_recv(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                           void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * Send at most `max_inject` bytes of host memory with no record and no callback.
 *
 * A message may need further progress here to leave, if the peer is not connected or is behind.
 *
 * Ownership: the bytes are copied before it returns.
 * Threads: as fabctx_send.
 * Errors: -EAGAIN if the provider is busy or the peer has a backlog: make progress, then try
 * again, also inside a callback. There, -EDEADLK once 4,096 wait behind a send of GPU memory.
 * Otherwise as fabctx_send.
 */
FABCTX_API int fabctx_inject(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                             size_t len);

/**
 * Like fabctx_send, gathering the message from `count` pieces of host memory.
 *
 * A list that is longer than the provider takes is packed into a temporary buffer.
 *
 * Ownership: the list is copied. The pieces are the library's until `complete`.
 * Threads: as fabctx_send.
 * Errors: as fabctx_send; -EINVAL past FABCTX_IOV_MAX.
 */
FABCTX_API int fabctx_sendv(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag,
                            const struct iovec *iov, size_t count, struct fabctx_req *req);

/**
 * Like fabctx_recv, scattering the message over `count` pieces of host memory.
 *
 * Ownership: as fabctx_sendv.
 * Threads: as fabctx_send.
 * Errors: as fabctx_recv; -EINVAL past FABCTX_IOV_MAX; -EMSGSIZE past the provider's
 * longest message in all.
 */
FABCTX_API int fabctx_recvv(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                            const struct iovec *iov, size_t count, struct fabctx_req *req);

/**
 * Cancel an operation, if it is in a backlog or is a receive that has not matched.
 *
 * Zero does not mean cancelled: `complete` tells, with -ECANCELED or with the operation's own
 * result. The peer never sees a send that completes with -ECANCELED here.
 *
 * Ownership: the record stays in flight until `complete`.
 * Threads: as fabctx_send.
 * Errors: -EALREADY on an idle record; -EINVAL if it belongs to another endpoint.
 */
FABCTX_API int fabctx_cancel(struct fabctx_ep *ep, struct fabctx_req *req);

#ifdef __cplusplus
}
#endif

#endif
