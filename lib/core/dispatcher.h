/* What adopted queues and endpoints share: the records in flight, their time-outs, and the running
 * of callbacks. Unless it says otherwise, a function here expects the lock to be held. */
#ifndef FCX_DISPATCHER_H
#define FCX_DISPATCHER_H

#include "core/compiler.h"
#include "core/pool.h"
#include "core/record.h"
#include "core/trace.h"
#include "core/wheel.h"

#include <fabctx/observe.h>

#include <pthread.h>
#include <stdatomic.h>

/* How often slow chores are done, and so the longest sleep. */
#define FCX_TICK (250 * FCX_MS)

/* State that does not fit in a record. An owner's own side object begins with this. */
struct fcx_side {
    struct fcx_timer timer;
    struct fcx_dispatcher *owner;
    struct fcx_record *record;
    int timeout_ms; /* negative if there is none */
};

/* What differs between the owners. */
struct fcx_driver {
    size_t side_size;
    /* Sets up the owner's part of a new side object. */
    void (*adopt_side)(struct fcx_side *);
    /* One round of progress, with the results of fabctx_progress. */
    int (*progress)(struct fcx_dispatcher *);
    /* Whether nothing is due. Sets `*nap` if the descriptor might miss what comes next. */
    bool (*may_sleep)(struct fcx_dispatcher *, bool *nap);
    /* The record's timer has fired. */
    void (*expire)(struct fcx_dispatcher *, struct fcx_record *);
    /* May be NULL. Runs about once every FCX_TICK. */
    void (*tick)(struct fcx_dispatcher *, int64_t now);
    bool knows_arguments; /* records hold their peer, tag and length */
};

struct fcx_waiters {
    int wake_fd;     /* an eventfd */
    int provider_fd; /* or -1 */
    int epoll_fd;    /* joins the two for the caller; -1 until asked for */
    atomic_bool wake_pending;
    atomic_uint wakers; /* threads inside a wake, which may have led to the close already */
    uint64_t wakes;
    unsigned count;
    bool sleeping; /* one thread sleeps on the descriptors, and the others on `changed` */
    bool watched;  /* someone, perhaps the caller in its own epoll, may be asleep on `wake_fd` */
    uint64_t callbacks_at_trywait;
    uint64_t rounds;          /* rounds of progress that ran callbacks */
    pthread_key_t seen_round; /* each thread's last sight of `rounds` */
    pthread_cond_t changed;
};

struct fcx_watchdog {
    fabctx_watchdog *callback;
    void *arg;
    int64_t stall;
    int64_t since; /* FCX_NEVER while there is no stall to time */
    uint64_t callbacks;
    bool barked;
};

struct fcx_dispatcher {
    struct fcx_link flight; /* the caller's records that are not ready */
    uint32_t gate;
    int polls_until_chores;
    struct fcx_link ready;
    uint64_t callbacks; /* of every kind, since open */
    bool threads;
    bool dispatching;
    bool closing;
    int deferred_error;
    struct fcx_trace *trace;
    const struct fcx_driver *driver;

    struct fcx_link internal; /* our own records that are not ready */
    uint64_t other_callbacks; /* those that are not a `complete` */
    struct fabctx_counters counters;
    struct fcx_pool sides;
    struct fcx_wheel wheel;
    int64_t next_tick;
    struct fcx_watchdog watchdog;
    struct fcx_waiters waiters;
    pthread_mutex_t mutex;
    pthread_t dispatching_thread;
    char deferred_text[512];
};

struct fcx_dispatcher_config {
    const struct fcx_driver *driver;
    bool threads;
    int provider_fd;
    const char *trace_path;
    size_t trace_events;
};

/* These two take no lock. Destroy gives the error of writing the trace. */
int fcx_dispatcher_init(struct fcx_dispatcher *d, const struct fcx_dispatcher_config *config);
int fcx_dispatcher_destroy(struct fcx_dispatcher *d);

/* ---- Locking, which exists only with FABCTX_THREADS ---- */

static inline void fcx_lock(struct fcx_dispatcher *d)
{
    if (fcx_unlikely(d->threads))
        pthread_mutex_lock(&d->mutex);
}

static inline void fcx_unlock(struct fcx_dispatcher *d)
{
    if (fcx_unlikely(d->threads))
        pthread_mutex_unlock(&d->mutex);
}

void fcx_rouse_sleeper(struct fcx_dispatcher *d);

/* Ends a call that may have made work for progress, and passes its result on. */
static inline int fcx_leave(struct fcx_dispatcher *d, int result)
{
    if (fcx_unlikely(d->threads)) {
        fcx_rouse_sleeper(d);
        pthread_mutex_unlock(&d->mutex);
    }
    return result;
}

static inline bool fcx_in_callback(const struct fcx_dispatcher *d)
{
    return d->dispatching && (!d->threads || pthread_equal(d->dispatching_thread, pthread_self()));
}

/* -EDEADLK, described, inside a callback. */
int fcx_refuse_in_callback(const struct fcx_dispatcher *d, const char *call);

/* A user's callback other than `complete` goes between these. */
static inline void fcx_before_callback(struct fcx_dispatcher *d)
{
    d->callbacks++;
    d->other_callbacks++;
    fcx_unlock(d);
}

static inline void fcx_after_callback(struct fcx_dispatcher *d)
{
    fcx_lock(d);
}

/* ---- A record's life ---- */

static inline struct fcx_dispatcher *fcx_owner(const struct fcx_record *record)
{
    return record->state & FCX_HAS_SIDE ? record->side->owner : record->owner;
}

/* Whether `req` may be posted now: 0 or a described error. */
int fcx_admit(const struct fcx_dispatcher *d, const char *call, struct fabctx_req *req);
/* Puts an admitted record in flight with the kind and flags in `what`, and starts its time-out.
 * Set `tag` and `peer` before, and `len` after. */
int fcx_begin(struct fcx_dispatcher *d, struct fcx_record *record, uint32_t what);
/* Undoes fcx_begin. */
void fcx_abandon(struct fcx_dispatcher *d, struct fcx_record *record);
/* The record's side object, made if need be; NULL, described, without memory. */
struct fcx_side *fcx_side_of(struct fcx_dispatcher *d, struct fcx_record *record);
/* Makes the record idle and runs its `complete`. The owner has let go of all else. */
void fcx_complete(struct fcx_dispatcher *d, struct fcx_record *record, struct fabctx_event *event);
/* Whether `req` is in flight here, and so may be cancelled: 0 or a described error. */
int fcx_require_in_flight(const struct fcx_dispatcher *d, const char *call, struct fabctx_req *req);

/* ---- Time-outs ---- */

/* Runs the driver's `expire` after `delay`. */
int fcx_start_timer(struct fcx_dispatcher *d, struct fcx_record *record, int64_t delay);
/* For a record that should have come back and may yet: `expire` runs again shortly, and the owner
 * then reports it if it is still there. */
void fcx_grant_grace(struct fcx_dispatcher *d, struct fcx_record *record);
void fcx_report_overdue(struct fcx_dispatcher *d, struct fcx_record *record);

/* ---- Rounds of progress ---- */

void fcx_run_chores(struct fcx_dispatcher *d);
/* Keeps `status` and the current text for a round that has no callbacks to report. */
void fcx_defer_error(struct fcx_dispatcher *d, int status);
int fcx_take_deferred_error(struct fcx_dispatcher *d);
void fcx_announce_round(struct fcx_dispatcher *d, bool ran_callbacks);

/* Returns a mark for fcx_end_round. No other round may be under way. */
FCX_INLINE uint64_t fcx_begin_round(struct fcx_dispatcher *d)
{
    d->dispatching = true;
    if (fcx_unlikely(d->threads))
        d->dispatching_thread = pthread_self();
    return d->callbacks;
}

/* Returns the number of callbacks that the round ran. */
FCX_INLINE int fcx_end_round(struct fcx_dispatcher *d, uint64_t mark)
{
    if (fcx_unlikely(--d->polls_until_chores < 0))
        fcx_run_chores(d);
    d->dispatching = false;
    int ran = (int)(d->callbacks - mark);
    if (fcx_unlikely(d->threads))
        fcx_announce_round(d, ran != 0);
    return fcx_unlikely(d->deferred_error) && !ran ? fcx_take_deferred_error(d) : ran;
}

/* Refuses further posts, ends all waits, and waits for other threads to leave. */
int fcx_begin_closing(struct fcx_dispatcher *d, const char *call);

#endif
