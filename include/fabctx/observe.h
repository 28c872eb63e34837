/* Seeing a stall: dumps, counters, a watchdog and traces. */
#ifndef FABCTX_OBSERVE_H
#define FABCTX_OBSERVE_H

#include <fabctx/base.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Totals since open. They count the caller's records, not the library's own traffic. */
struct fabctx_counters {
    size_t size;            /* sizeof this struct, set by the caller */
    uint64_t posted;        /* posts accepted */
    uint64_t completed;     /* `complete` callbacks started, whatever their status */
    uint64_t outstanding;   /* records in flight now */
    uint64_t backlog;       /* of those, how many the provider has not taken yet */
    uint64_t backlogged;    /* posts that had to wait in a backlog */
    uint64_t cancelled;     /* completions with -ECANCELED */
    uint64_t timed_out;     /* with -ETIMEDOUT */
    uint64_t truncated;     /* with -EMSGSIZE */
    uint64_t failed;        /* with any other error */
    uint64_t overdue;       /* records that became overdue */
    uint64_t unowned;       /* entries with no context */
    uint64_t stray;         /* entries whose context was not a record in flight */
    uint64_t failed_peers;  /* peers found to have failed */
    uint64_t sleeps;        /* times that a wait slept */
    uint64_t trace_dropped; /* trace events overwritten by newer ones */
};

/** Learns that work has been outstanding for `stalled_ms` with no completion. */
typedef void fabctx_watchdog(void *arg, int stalled_ms);

/**
 * List every outstanding record, one to a line: vtable name, operation, peer, tag and state.
 *
 * The text is for people, and may change between releases.
 *
 * Ownership: the stream stays the caller's.
 * Threads: one at a time on an endpoint, or any with FABCTX_THREADS. Callbacks may call it.
 * Errors: none; see ferror. NULL arguments are ignored.
 */
FABCTX_API void fabctx_ep_dump(struct fabctx_ep *ep, FILE *out);

/**
 * Read the counters. It takes time in proportion to the outstanding records.
 *
 * Ownership: the struct stays the caller's.
 * Threads: as fabctx_ep_dump.
 * Errors: -EINVAL if `counters->size` is not set.
 */
FABCTX_API int fabctx_ep_counters(struct fabctx_ep *ep, struct fabctx_counters *counters);

/**
 * Call back from progress, once for each stall, when records are outstanding and none has
 * completed for `stall_ms`. A NULL callback switches the watchdog off.
 *
 * Ownership: `arg` stays the caller's.
 * Threads: as fabctx_ep_dump.
 * Errors: -EINVAL unless `stall_ms` is positive.
 */
FABCTX_API int fabctx_ep_watchdog(struct fabctx_ep *ep, int stall_ms, fabctx_watchdog *callback,
                                  void *arg);

/**
 * Write the trace so far as Chrome trace JSON, which Perfetto opens.
 *
 * Ownership: the stream stays the caller's.
 * Threads: as fabctx_ep_dump.
 * Errors: -EINVAL if tracing is off; the error of writing.
 */
FABCTX_API int fabctx_ep_write_trace(struct fabctx_ep *ep, FILE *out);

/**
 * Like fabctx_ep_dump, for an adopted queue. Peers and tags are unknown there.
 *
 * Ownership: the stream stays the caller's.
 * Threads: as fabctx_cq_poll.
 * Errors: none.
 */
FABCTX_API void fabctx_cq_dump(struct fabctx_cq *cq, FILE *out);

/**
 * Like fabctx_ep_counters, for an adopted queue.
 *
 * Ownership: the struct stays the caller's.
 * Threads: as fabctx_cq_poll.
 * Errors: as fabctx_ep_counters.
 */
FABCTX_API int fabctx_cq_counters(struct fabctx_cq *cq, struct fabctx_counters *counters);

/**
 * Like fabctx_ep_watchdog, for an adopted queue.
 *
 * Ownership: `arg` stays the caller's.
 * Threads: as fabctx_cq_poll.
 * Errors: as fabctx_ep_watchdog.
 */
FABCTX_API int fabctx_cq_watchdog(struct fabctx_cq *cq, int stall_ms, fabctx_watchdog *callback,
                                  void *arg);

/**
 * Like fabctx_ep_write_trace, for an adopted queue.
 *
 * Ownership: the stream stays the caller's.
 * Threads: as fabctx_cq_poll.
 * Errors: as fabctx_ep_write_trace.
 */
FABCTX_API int fabctx_cq_write_trace(struct fabctx_cq *cq, FILE *out);

#ifdef __cplusplus
}
#endif

#endif
