/* The work of progress that depends on the time: time-outs, the watchdog, and the owner's tick. */
#include "core/dispatcher.h"

#include <errno.h>

/* How long a provider gets to answer a cancel before the record counts as overdue. */
#define GRACE (10 * FCX_MS)
/* With no timer armed and no watchdog, the clock is read only once in this many rounds. */
#define POLLS_BETWEEN_TIMERS 32

int fcx_start_timer(struct fcx_dispatcher *d, struct fcx_record *record, int64_t delay)
{
    int status = fcx_wheel_reserve(&d->wheel);
    if (status)
        return status;
    struct fcx_op_ext *ext = fcx_op_ext_get(d, record);
    if (!ext)
        return -ENOMEM;
    fcx_wheel_arm(&d->wheel, &ext->timer, fcx_now(), delay);
    d->polls_until_timers = 0;
    return 0;
}

void fcx_start_grace_period(struct fcx_dispatcher *d, struct fcx_record *record)
{
    /* Without memory only the report is lost: the record still completes. */
    if (!(record->state & (FCX_OVERDUE | FCX_INTERNAL)))
        fcx_start_timer(d, record, GRACE);
}

void fcx_report_overdue(struct fcx_dispatcher *d, struct fcx_record *record)
{
    if (record->state & FCX_OVERDUE)
        return;
    fcx_record_set(record, FCX_OVERDUE);
    d->counters.overdue++;
    void (*overdue)(struct fabctx_req *) = record->ops->overdue;
    if (overdue) {
        fcx_before_callback(d);
        overdue(fcx_req_of(record));
        fcx_after_callback(d);
    }
}

static void check_watchdog(struct fcx_dispatcher *d, int64_t now)
{
    struct fcx_watchdog *watchdog = &d->watchdog;
    if (watchdog->callbacks != d->callbacks || fcx_list_empty(&d->flight)) {
        watchdog->callbacks = d->callbacks;
        watchdog->since = FCX_NEVER;
        watchdog->fired = false;
    }
    if (watchdog->fired || fcx_list_empty(&d->flight))
        return;
    watchdog->since = fcx_earlier(watchdog->since, now);
    if (now - watchdog->since < watchdog->stall)
        return;

    /* A copy, since the callback or another thread may set a new watchdog. */
    struct fcx_watchdog stalled = *watchdog;
    watchdog->since = FCX_NEVER;
    watchdog->fired = true;
    watchdog->callbacks++; /* its own callback is no sign of progress */
    fcx_before_callback(d);
    stalled.callback(stalled.arg, (int)((now - stalled.since) / FCX_MS));
    fcx_after_callback(d);
}

void fcx_run_timers(struct fcx_dispatcher *d)
{
    bool precise = d->wheel.armed || d->watchdog.callback || d->waiters.count;
    int64_t now = precise ? fcx_now() : fcx_now_coarse();

    for (struct fcx_timer *timer; (timer = fcx_wheel_pop(&d->wheel, now));)
        d->ops->expire(d, fabctx_container_of(timer, struct fcx_op_ext, timer)->record);
    if (d->watchdog.callback)
        check_watchdog(d, now);
    if (now >= d->next_tick) {
        d->next_tick = now + FCX_TICK;
        if (d->ops->tick)
            d->ops->tick(d, now);
    }
    d->polls_until_timers = d->wheel.armed || d->watchdog.callback ? 0 : POLLS_BETWEEN_TIMERS;
}
