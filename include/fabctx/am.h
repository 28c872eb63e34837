/*
 * This header declares active messages, which are small messages that run a handler at the peer.
 * They need FABCTX_AM. active-messages.md explains their flow control.
 */
#ifndef FABCTX_AM_H
#define FABCTX_AM_H

#include <fabctx/base.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Every handler id is below this number. */
#define FABCTX_AM_IDS 256

/**
 * The callback that handles one active message.
 *
 * `arg` is the argument that was given to fabctx_am_handle, and `source` is the sender. The `len`
 * bytes at `payload` are aligned to 8 bytes, and last until the handler returns.
 */
typedef void fabctx_am_handler(void *arg, fabctx_peer source, const void *payload, size_t len);

/**
 * Set the handler for the active messages that have `id`.
 *
 * A NULL `handler` removes it. Set the handlers before you first make progress. A message that
 * finds no handler is counted and dropped, and progress returns -EBADMSG. A handler is a callback
 * like any other: it runs inside progress, and never inside another callback.
 *
 * Ownership: The endpoint keeps `handler` and `arg` until they are replaced, or until it is closed.
 * Errors:
 *   -EINVAL: `id` is not below FABCTX_AM_IDS.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_AM.
 */
FABCTX_API int fabctx_am_handle(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler,
                                void *arg);

/**
 * Send `len` bytes of host memory to the handler `id` of the peer `to`.
 *
 * `len` is at most the `max_am` of struct fabctx_ep_info. The payload is copied before the call
 * returns. Each message is delivered once, and the messages to one peer are delivered in order. If
 * one is lost, no later one is delivered, and the peer fails.
 *
 * Messages to one peer are collected in a pack, which travels as one provider message. A pack
 * leaves when it is full, or at the next progress, wait, fabctx_am_flush or close. Where a peer
 * gets one short message between two calls of progress, that may leave at once. Messages for which
 * the peer has made no room within the `drain_ms` of the close are lost.
 *
 * Inside a callback, a send is accepted even if the buffers then exceed the `am_memory` of struct
 * fabctx_ep_opts. If handlers send replies that are much larger than the messages they answer,
 * limit how many of those messages are outstanding.
 *
 * Errors:
 *   -EAGAIN: The buffers are full. Make progress, and then try again. fabctx_wait returns, perhaps
 *     with 0, when another attempt may succeed. This error never occurs inside a callback.
 *   -EMSGSIZE: The payload is longer than `max_am`.
 *   -EINVAL: `id` is not below FABCTX_AM_IDS.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_AM, or the peer does not use fabctx.
 *   -ENOENT, -ECONNRESET and -ESHUTDOWN mean the same as for fabctx_send.
 */
FABCTX_API int fabctx_am_send(struct fabctx_ep *ep, fabctx_peer to, unsigned id,
                              const void *payload, size_t len);

/**
 * Send one active message that is gathered from `count` pieces of host memory, such as a header and
 * a payload.
 *
 * The pieces are copied straight into the pack. In all else it is the same as fabctx_am_send.
 *
 * Errors: It fails as fabctx_am_send does. It also returns -EINVAL if `count` is above
 * FABCTX_IOV_MAX.
 */
FABCTX_API int fabctx_am_sendv(struct fabctx_ep *ep, fabctx_peer to, unsigned id,
                               const struct iovec *iov, size_t count);

/**
 * Send every partly filled pack of active messages now, as far as the peers have room.
 * It does not wait, and it runs no callback. fabctx_am_test_sent also tells whether all have left.
 *
 * Errors: It returns -EOPNOTSUPP if the endpoint lacks FABCTX_AM.
 */
FABCTX_API int fabctx_am_flush(struct fabctx_ep *ep);

/**
 * Do as fabctx_am_flush, and tell whether every active message for the peer `to` has left.
 *
 * `to` may be FABCTX_PEER_ANY, which stands for all peers that have not failed. A message has left
 * when the provider has completed its pack, which does not mean that it has been handled.
 *
 * Errors:
 *   -EAGAIN: Messages are left. Make progress, and then try again. fabctx_wait returns,
 *     perhaps with 0, when another attempt may succeed.
 *   -ECONNRESET: The peer has failed or closed, so messages may have been dropped.
 *   -ENOENT: There is no such peer.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_AM.
 */
FABCTX_API int fabctx_am_test_sent(struct fabctx_ep *ep, fabctx_peer to);

/**
 * The counters of an endpoint's active messages.
 *
 * fabctx_ep_am_counters fills it. The counts are totals since the endpoint was opened.
 *
 * They can detect the end of a computation, provided that no peer is lost. Sum them over all ranks,
 * twice in succession. No message is under way if the two sums are the same, and `sent` equals
 * `handled` plus `unhandled`.
 */
struct fabctx_am_counters {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /** The messages that fabctx_am_send accepted. */
    uint64_t sent;
    /** The messages for which a handler was called. */
    uint64_t handled;
    /** The messages that arrived but found no handler. */
    uint64_t unhandled;
    /** The packs that arrived but could not be decoded. */
    uint64_t malformed;
    /** The accepted messages that were discarded, as when their peer failed or was removed. */
    uint64_t dropped;
    /** The packs of messages that were sent. */
    uint64_t packs;
    /** The size of the buffers that are allocated now, in bytes. */
    uint64_t memory;
    /** The highest value that `memory` has had, in bytes. */
    uint64_t peak_memory;
    /** The times that a sender was refused, by the arrival callback or by the library. */
    uint64_t refused;
};

/**
 * Read the counters of an endpoint's active messages.
 *
 * Errors:
 *   -EINVAL: `counters->size` is not set.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_AM.
 */
FABCTX_API int fabctx_ep_am_counters(struct fabctx_ep *ep, struct fabctx_am_counters *counters);

#ifdef __cplusplus
}
#endif

#endif
