/* This header has the tagged calls that need FABCTX_MATCH: probes, claims and synchronous sends. */
#ifndef FABCTX_MATCH_H
#define FABCTX_MATCH_H

#include <fabctx/req.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A message that fabctx_probe has set aside, so that no other receive or probe can match it.
 *
 * fabctx_recv_claimed or fabctx_ep_close frees the handle.
 */
struct fabctx_claim;

/**
 * Look for the first message that a receive with these arguments would match now.
 *
 * The call never waits, and makes no progress: it sees what earlier progress has brought in. Unless
 * `found` is NULL, it stores the length, the tag and the sender of the message there, as the
 * completion of a receive would. Unless `claim` is NULL, it also claims the message, and stores the
 * handle in `*claim`. If the call fails, `*claim` is NULL.
 *
 * A message that is not claimed may be gone by the next call, because another thread has received
 * it, or its sender has cancelled it or failed.
 *
 * Ownership: A claim is yours until you pass it to fabctx_recv_claimed, or close the endpoint.
 * Errors:
 *   -ENOMSG: No such message has arrived.
 *   -ENOENT: There is no such peer.
 *   -ESHUTDOWN: The endpoint is being closed.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_MATCH.
 */
FABCTX_API int fabctx_probe(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                            struct fabctx_event *found, struct fabctx_claim **claim);

/**
 * Receive a claimed message into the `len` bytes at `buf`.
 *
 * The receive has matched already, so it cannot be cancelled. If the bytes of the message were
 * still with a sender that has since failed or been removed, it completes with -ECONNRESET. In all
 * else it is the same as fabctx_recv.
 *
 * Ownership: On success, the claim is freed, and the request and the buffer belong to the library
 * until `complete` starts. After an error, the claim is still yours.
 * Errors: It fails as fabctx_recv does. It also returns -EINVAL if `claim` is not one that this
 * endpoint has open, and -EOPNOTSUPP if the endpoint lacks FABCTX_MATCH.
 */
FABCTX_API int fabctx_recv_claimed(struct fabctx_ep *ep, struct fabctx_claim *claim, void *buf,
                                   size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * Send a message, and complete only once a receive has matched it.
 *
 * A claim does not count until its receive is posted. In all else it is the same as fabctx_send.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts.
 * Errors: It fails as fabctx_send does. It also returns -EOPNOTSUPP if the endpoint lacks
 * FABCTX_MATCH.
 */
FABCTX_API int fabctx_send_sync(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                                size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * What an endpoint holds of messages that have arrived before their receives.
 *
 * fabctx_ep_match_counters fills it. Claimed messages count until they are received.
 */
struct fabctx_match_counters {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /** The messages that wait for a receive, with their bytes or as announcements. */
    uint64_t unexpected;
    /** Those of them that are announcements, whose senders wait too. */
    uint64_t announcements;
    /** The memory that counts against the option `unexpected_memory`, in bytes. */
    uint64_t memory;
    /** The highest value that `memory` has had, in bytes. */
    uint64_t peak_memory;
    /** The senders that must now announce every message, or wait, because a limit is reached. */
    uint64_t throttled;
};

/**
 * Read what an endpoint holds of messages that have arrived before their receives.
 *
 * Errors:
 *   -EINVAL: `counters->size` is not set.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_MATCH.
 */
FABCTX_API int fabctx_ep_match_counters(struct fabctx_ep *ep,
                                        struct fabctx_match_counters *counters);

#ifdef __cplusplus
}
#endif

#endif
