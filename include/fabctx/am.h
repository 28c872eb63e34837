/* Active messages: small messages, packed, that run a handler at the peer. */
#ifndef FABCTX_AM_H
#define FABCTX_AM_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Handler ids are below this. */
#define FABCTX_AM_IDS 256

/** Handles one message. The payload is 8-byte aligned, and lasts until the handler returns. */
typedef void fabctx_am_handler(void *arg, fabctx_peer source, const void *payload, size_t len);

/**
 * Set the handler for `id`, or clear it with NULL.
 *
 * Set handlers before the first progress: a message that finds none is counted, reported by
 * progress as -EBADMSG, and dropped. Handlers run inside progress, never nested, and each counts
 * as a callback.
 *
 * Ownership: `arg` stays the caller's.
 * Threads: one at a time on an endpoint, or any with FABCTX_THREADS. Callbacks may call it.
 * Errors: -EINVAL for a bad id; -EOPNOTSUPP without FABCTX_AM.
 */
FABCTX_API int fabctx_am_handle(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler,
                                void *arg);

/**
 * Send at most `max_am` bytes of host memory to the handler `id` of a peer.
 *
 * Each message is delivered once, in order for each peer. Messages are packed: a pack leaves when
 * it is full, and at the next progress, wait, fabctx_am_flush or close. What the peer has not made
 * room for within the close's `drain_ms` is lost.
 *
 * A send from a callback is always taken, even past `am_memory`. Two peers that flood each other
 * with requests whose replies are far larger can so exceed it; limit the requests outstanding.
 *
 * Ownership: the payload is copied before it returns.
 * Threads: as fabctx_am_handle.
 * Errors: -EAGAIN, only outside callbacks, when the buffers are full: make progress, then try
 * again; fabctx_wait returns, perhaps with 0, once that may succeed. -EMSGSIZE past `max_am`;
 * -EINVAL for a bad id; -ENOENT; -ECONNRESET; -ESHUTDOWN; -EOPNOTSUPP without FABCTX_AM; -ENOMEM.
 */
FABCTX_API int fabctx_am_send(struct fabctx_ep *ep, fabctx_peer to, unsigned id,
                              const void *payload, size_t len);

/**
 * Let every open pack leave now, as far as credits allow. No callback runs.
 *
 * Ownership: unchanged.
 * Threads: as fabctx_am_handle.
 * Errors: -EOPNOTSUPP without FABCTX_AM; -EINVAL.
 */
FABCTX_API int fabctx_am_flush(struct fabctx_ep *ep);

/**
 * Totals since open. A job has terminated when, in two successive sums over all ranks, `sent`
 * equals `handled` plus `unhandled`, and none has changed. That holds while no peer is lost.
 */
struct fabctx_am_counters {
    size_t size;        /* sizeof this struct, set by the caller */
    uint64_t sent;      /* messages accepted by fabctx_am_send */
    uint64_t handled;   /* messages whose handler has run */
    uint64_t unhandled; /* messages that found no handler */
    uint64_t malformed; /* packs that could not be decoded */
    uint64_t dropped;   /* messages that never left, because their peer failed or was removed */
    uint64_t packs;     /* packs sent */
    uint64_t memory;    /* bytes of buffers held now */
    uint64_t peak_memory;
};

/**
 * Read the counters of active messages.
 *
 * Ownership: the struct stays the caller's.
 * Threads: as fabctx_am_handle.
 * Errors: -EINVAL if `counters->size` is not set; -EOPNOTSUPP without FABCTX_AM.
 */
FABCTX_API int fabctx_ep_am_counters(struct fabctx_ep *ep, struct fabctx_am_counters *counters);

#ifdef __cplusplus
}
#endif

#endif
