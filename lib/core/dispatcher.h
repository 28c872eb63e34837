/* The dispatcher is what adopted queues and endpoints, its "owners", share. It owns the lock, the
 * lists of records in flight, their time-outs, and the running of callbacks.
 *
 * Callbacks run inside a round: one call of progress, from fcx_begin_round to fcx_end_round. There
 * is at most one round at a time, and the lock is dropped around each of the user's callbacks. A
 * record in flight is on exactly one of `flight`, `internal` and `ready`.
 *
 * Unless it says otherwise, a function here expects the lock to be held. */
#ifndef FCX_DISPATCHER_H
#define FCX_DISPATCHER_H

#include "core/compiler.h"
#include "core/lock.h"
#include "core/pool.h"
#include "core/record.h"
#include "core/trace.h"
#include "core/wheel.h"

#include <fabctx/observe.h>

/* The period of the owner's `tick`, and so also the longest sleep. */
#define FCX_TICK (250 * FCX_MS)

/* An operation's extension: the state that does not fit in its record. It comes from a pool when
 * first needed, and goes back at completion. Each owner's own extension begins with this. */
struct fcx_op_ext {
    struct fcx_timer timer;
    struct fcx_dispatcher *owner;
    struct fcx_record *record;
    int timeout_ms; /* negative if there is none */
};

/* What an owner implements. */
struct fcx_dispatcher_ops {
    /* Sets up the owner's part of a new extension. */
    void (*init_ext)(struct fcx_op_ext *);
    /* One round, with the results of fabctx_progress. */
    int (*progress)(struct fcx_dispatcher *);
    /* Whether nothing is due. Sets `*poll_soon` if work may come that makes no file descriptor
     * readable, so that the sleep must be short. */
    bool (*may_sleep)(struct fcx_dispatcher *, bool *poll_soon);
    /* The record's timer has fired. */
    void (*expire)(struct fcx_dispatcher *, struct fcx_record *);
    /* May be NULL. Runs about once every FCX_TICK, inside a round. */
    void (*tick)(struct fcx_dispatcher *, int64_t now);
    bool stores_arguments; /* records hold their peer, tag and length */
};

/* Written by wait.c. */
struct fcx_waiters {
    int wake_fd;     /* an eventfd */
    int provider_fd; /* or -1 */
    int epoll_fd;    /* joins the two for the caller; -1 until asked for */
    atomic_bool wake_pending;
    atomic_uint wakers; /* threads inside fcx_wake; the thread that they woke may be closing */
    uint64_t wakes;     /* consumed so far; each ends the waits of all threads */
    unsigned count;     /* threads inside fcx_wait */
    bool sleeping;      /* one thread sleeps on the file descriptors, and the others on `changed` */
    bool watched; /* someone, perhaps the caller in its own epoll, may be asleep on `wake_fd` */
    uint64_t callbacks_at_trywait;
    uint64_t rounds;          /* rounds that ran callbacks */
    pthread_key_t seen_round; /* the value of `rounds` that each thread saw last */
    bool worked; /* something has finished with no callback, which also starts the sleeps anew */
    int64_t worked_at;
    pthread_cond_t changed;
    pthread_mutex_t mutex; /* serves only `changed`, and is taken under the lock */
};

struct fcx_watchdog {
    fabctx_watchdog *callback;
    void *arg;
    int64_t stall;
    int64_t since;      /* the start of the stall, or FCX_NEVER */
    uint64_t callbacks; /* the dispatcher's count at the last check */
    bool fired;         /* for this stall */
};

/* Work that a call needs beyond the common case. */
enum {
    FCX_NEEDS_LOCK = 1 << 0,
    FCX_NEEDS_TRACE = 1 << 1,
    FCX_NEEDS_REFUSAL = 1 << 2, /* closing has begun; never set with the lock, so test `closing` */
    FCX_NEEDS_MR = 1 << 3,      /* buffers must be registered, or checked for GPU memory */
    FCX_NEEDS_ENVELOPE = 1 << 4,
    FCX_NEEDS_MATCHER = 1 << 5, /* tagged messages do not go straight to the provider */
    FCX_NEEDS_ANY = (1 << 6) - 1
};

struct fcx_dispatcher {
    /* Programs hold inline copies of fabctx_arm that use these two, so they cannot move. */
    struct fcx_link flight; /* records that are not READY: the caller's, and held internal ones */
    uint32_t gate;          /* the state that those copies accept: FCX_PLAIN_IDLE or FCX_NO_STATE */

    int polls_until_timers;
    struct fcx_link ready;
    uint64_t callbacks; /* the user's, of every kind, since open */
    uint8_t needs;      /* FCX_NEEDS_* */
    bool threads;
    bool dispatching; /* a round is under way */
    bool closing;
    int deferred_error;
    struct fcx_trace *trace;
    const struct fcx_dispatcher_ops *ops;

    struct fcx_link internal; /* the library's own records that are not READY */
    uint64_t other_callbacks; /* those among `callbacks` that are not a `complete` */
    struct fabctx_counters counters;
    struct fcx_pool op_exts;
    struct fcx_wheel wheel;
    int64_t next_tick;
    struct fcx_watchdog watchdog;
    struct fcx_waiters waiters;
    struct fcx_lock lock;
    char deferred_text[512];
};

struct fcx_dispatcher_config {
    const struct fcx_dispatcher_ops *ops;
    size_t ext_size;
    unsigned needs; /* FCX_NEEDS_TRACE is added if there is a trace */
    int provider_fd;
    const char *trace_path;
    size_t trace_events;
};

/* These two take no lock. Destroy gives the error of writing the trace. */
int fcx_dispatcher_init(struct fcx_dispatcher *d, const struct fcx_dispatcher_config *config);
int fcx_dispatcher_destroy(struct fcx_dispatcher *d);

/* The test at the start of every fast path, made without the lock. `handled` are the FCX_NEEDS_*
 * that the path takes care of, or that do not concern it. */
FCX_INLINE bool fcx_fast_path_open(const struct fcx_dispatcher *d, unsigned handled)
{
    return fcx_likely(!(d->needs & (FCX_NEEDS_ANY & ~handled)));
}

/* ---- Locking, which exists only with FABCTX_THREADS ---- */

static inline void fcx_lock(struct fcx_dispatcher *d)
{
    if (fcx_unlikely(d->threads))
        fcx_lock_take(&d->lock);
}

static inline void fcx_unlock(struct fcx_dispatcher *d)
{
    if (fcx_unlikely(d->threads))
        pthread_spin_unlock(&d->lock.spin);
}

void fcx_wake_sleeper(struct fcx_dispatcher *d);

/* Unlocks at the end of a call that may have made work for a sleeping thread. Returns `result`. */
static inline int fcx_end_call(struct fcx_dispatcher *d, int result)
{
    if (fcx_unlikely(d->threads)) {
        FCX_POKE(d->lock.last_user, fcx_this_thread());
        if (fcx_unlikely(d->waiters.watched))
            fcx_wake_sleeper(d);
        pthread_spin_unlock(&d->lock.spin);
    }
    return result;
}

static inline bool fcx_in_callback(const struct fcx_dispatcher *d)
{
    return d->dispatching && (!d->threads || FCX_PEEK(d->lock.poller) == fcx_this_thread());
}

/* -EDEADLK, described, inside a callback. */
int fcx_refuse_in_callback(const struct fcx_dispatcher *d, const char *call);

static inline void fcx_count_other_callbacks(struct fcx_dispatcher *d, unsigned count)
{
    d->callbacks += count;
    d->other_callbacks += count;
}

/* A user's callback other than `complete` goes between these. */
static inline void fcx_before_callback(struct fcx_dispatcher *d)
{
    fcx_count_other_callbacks(d, 1);
    fcx_unlock(d);
}

static inline void fcx_after_callback(struct fcx_dispatcher *d)
{
    fcx_lock(d);
}

/* ---- A record's life ---- */

static inline struct fcx_dispatcher *fcx_owner(const struct fcx_record *record)
{
    return record->state & FCX_HAS_EXT ? record->ext->owner : record->owner;
}

/* -ESHUTDOWN, described, once closing has begun. */
int fcx_refuse_closing(const struct fcx_dispatcher *d, const char *call);
/* Whether `req` may be posted now: 0 or a described error. */
int fcx_check_post(const struct fcx_dispatcher *d, const char *call, struct fabctx_req *req);
/* Puts a checked record in flight with the kind and flags in `what`, and starts its time-out. Set
 * `tag` and `peer` before, for the trace, and `len` after, since it holds the time-out. */
int fcx_begin(struct fcx_dispatcher *d, struct fcx_record *record, uint32_t what);
/* Makes the record idle without a callback, and gives it its time-out back. */
void fcx_undo_begin(struct fcx_dispatcher *d, struct fcx_record *record);
/* The record's extension, made if need be; NULL, described, without memory. */
struct fcx_op_ext *fcx_op_ext_get(struct fcx_dispatcher *d, struct fcx_record *record);
/* Makes the record idle and runs its `complete`. The owner has released all else that it held. */
void fcx_complete(struct fcx_dispatcher *d, struct fcx_record *record, struct fabctx_event *event);

/* The same for a plain record. `may_lock` is a constant: without it there must be no lock. */
FCX_INLINE void fcx_complete_plain(struct fcx_dispatcher *d, struct fcx_record *record,
                                   struct fabctx_event *event, bool may_lock)
{
    const struct fabctx_req_ops *ops = record->ops;
    fcx_record_release(record);
    d->callbacks++;
    if (may_lock)
        fcx_unlock(d);
    ops->complete(fcx_req_of(record), event);
    if (may_lock)
        fcx_lock(d);
}

/* Whether `req` is in flight here, and so may be cancelled: 0 or a described error. */
int fcx_require_in_flight(const struct fcx_dispatcher *d, const char *call, struct fabctx_req *req);

/* ---- Time-outs ---- */

/* Runs the owner's `expire` after `delay`. */
int fcx_start_timer(struct fcx_dispatcher *d, struct fcx_record *record, int64_t delay);
/* After a cancel that the provider may ignore: `expire` runs again shortly, and the owner then
 * reports the record as overdue if it is still in flight. */
void fcx_start_grace_period(struct fcx_dispatcher *d, struct fcx_record *record);
void fcx_report_overdue(struct fcx_dispatcher *d, struct fcx_record *record);

/* ---- Rounds ---- */

void fcx_run_timers(struct fcx_dispatcher *d);
/* For an error that belongs to no request. Keeps `status` and the current text until a call of
 * progress has no callbacks to report. Only the first is kept. */
void fcx_defer_error(struct fcx_dispatcher *d, int status);
int fcx_take_deferred_error(struct fcx_dispatcher *d);
/* With threads, at the end of a round. If it `ran` callbacks, this ends the waits of the others,
 * whose requests it may have completed. */
void fcx_leave_round(struct fcx_dispatcher *d, bool ran);
/* Ends all waits, for an event that runs no callback. */
void fcx_signal_event(struct fcx_dispatcher *d);

/* Returns a mark for fcx_end_round. */
FCX_INLINE uint64_t fcx_begin_round(struct fcx_dispatcher *d)
{
    FCX_ASSERT(!d->dispatching);
    d->dispatching = true;
    if (fcx_unlikely(d->threads))
        FCX_POKE(d->lock.poller, fcx_this_thread());
    return d->callbacks;
}

/* Returns the number of callbacks that the round ran, or if none, the deferred error. */
FCX_INLINE int fcx_end_round(struct fcx_dispatcher *d, uint64_t mark)
{
    if (fcx_unlikely(--d->polls_until_timers < 0))
        fcx_run_timers(d);
    d->dispatching = false;
    int ran = (int)(d->callbacks - mark);
    if (fcx_unlikely(d->threads))
        fcx_leave_round(d, ran);
    return fcx_unlikely(d->deferred_error) && !ran ? fcx_take_deferred_error(d) : ran;
}

/* Refuses further posts, ends all waits, and waits for other threads to leave. */
int fcx_begin_closing(struct fcx_dispatcher *d, const char *call);

#endif
