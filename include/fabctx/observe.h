/*
 * This header helps to diagnose a stall, with dumps, counters, a watchdog and traces. observing.md
 * shows their output.
 */
#ifndef FABCTX_OBSERVE_H
#define FABCTX_OBSERVE_H

#include <fabctx/base.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The counters of an endpoint or an adopted queue.
 *
 * fabctx_ep_counters and fabctx_cq_counters fill it. The counts are totals since the open or the
 * adoption, unless they say "now". They cover your requests, and not the library's own traffic.
 */
struct fabctx_counters {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /** The posts that succeeded. */
    uint64_t posted;
    /** The `complete` callbacks that have started, whatever their status. */
    uint64_t completed;
    /** The requests that are in flight now. */
    uint64_t outstanding;
    /** The requests that are waiting in a backlog now. They are included in `outstanding`. */
    uint64_t backlog;
    /** The posts that had to wait in a backlog. */
    uint64_t backlogged;
    /** The completions with -ECANCELED. */
    uint64_t cancelled;
    /** The completions with -ETIMEDOUT. */
    uint64_t timed_out;
    /** The completions with -EMSGSIZE. */
    uint64_t truncated;
    /** The completions with any other error. */
    uint64_t failed;
    /** The requests that became overdue, whether or not they have an `overdue` callback. */
    uint64_t overdue;
    /** The entries of an adopted queue whose context was NULL. */
    uint64_t unowned;
    /** The provider's completions whose context was not a request in flight here. */
    uint64_t stray;
    /** The peers that were found to have failed. */
    uint64_t failed_peers;
    /** The times that a wait went to sleep. */
    uint64_t sleeps;
    /** The trace events that were overwritten by newer ones. */
    uint64_t trace_dropped;
};

/**
 * The callback that reports a stall.
 *
 * `arg` is the argument that was given with the callback. Requests have been outstanding for
 * `stalled_ms` milliseconds, and no callback has run in that time.
 */
typedef void fabctx_watchdog(void *arg, int stalled_ms);

/**
 * Write a line for each outstanding request of an endpoint to `out`.
 *
 * Each line gives the request's name, operation, peer, tag, length and state. The text is meant for
 * people, and may change between releases.
 *
 * Errors: It reports none; use `ferror` to detect a failed write. It ignores NULL arguments.
 */
FABCTX_API void fabctx_ep_dump(struct fabctx_ep *ep, FILE *out);

/**
 * Read the counters of an endpoint.
 *
 * It takes time in proportion to the number of outstanding requests.
 *
 * Errors: It returns -EINVAL if `counters->size` is not set.
 */
FABCTX_API int fabctx_ep_counters(struct fabctx_ep *ep, struct fabctx_counters *counters);

/**
 * Set a callback that progress runs when an endpoint has stalled.
 *
 * An endpoint has stalled when requests are outstanding, and no callback has run for `stall_ms`
 * milliseconds. The callback runs once for each stall. A NULL `callback` switches the watchdog off.
 *
 * Ownership: The endpoint keeps `callback` and `arg` until they are replaced, or until it is
 * closed.
 * Errors: It returns -EINVAL if there is a callback, and `stall_ms` is not positive.
 */
FABCTX_API int fabctx_ep_watchdog(struct fabctx_ep *ep, int stall_ms, fabctx_watchdog *callback,
                                  void *arg);

/**
 * Write the trace that an endpoint has recorded so far to `out`.
 *
 * The format is Chrome's trace JSON, which Perfetto can open.
 *
 * Errors:
 *   -EINVAL: Tracing is off. `trace_events` of struct fabctx_ep_opts switches it on.
 *   Any errno of writing to `out`.
 */
FABCTX_API int fabctx_ep_write_trace(struct fabctx_ep *ep, FILE *out);

/**
 * Write a line for each outstanding request of an adopted queue to `out`.
 *
 * It is the same as fabctx_ep_dump, except that a queue knows no peers, tags or lengths.
 *
 * Errors: It reports none; use `ferror` to detect a failed write. It ignores NULL arguments.
 */
FABCTX_API void fabctx_cq_dump(struct fabctx_cq *cq, FILE *out);

/**
 * Read the counters of an adopted queue.
 *
 * It takes time in proportion to the number of outstanding requests.
 *
 * Errors: It returns -EINVAL if `counters->size` is not set.
 */
FABCTX_API int fabctx_cq_counters(struct fabctx_cq *cq, struct fabctx_counters *counters);

/**
 * Set a callback that polling runs when an adopted queue has stalled.
 *
 * In all else it is the same as fabctx_ep_watchdog.
 *
 * Ownership: The queue keeps `callback` and `arg` until they are replaced, or until it is released.
 * Errors: It fails as fabctx_ep_watchdog does.
 */
FABCTX_API int fabctx_cq_watchdog(struct fabctx_cq *cq, int stall_ms, fabctx_watchdog *callback,
                                  void *arg);

/**
 * Write the trace that an adopted queue has recorded so far to `out`.
 *
 * In all else it is the same as fabctx_ep_write_trace.
 *
 * Errors: It fails as fabctx_ep_write_trace does.
 */
FABCTX_API int fabctx_cq_write_trace(struct fabctx_cq *cq, FILE *out);

#ifdef __cplusplus
}
#endif

#endif
