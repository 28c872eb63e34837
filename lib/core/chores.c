/* The work of progress that depends on the time: time-outs, the watchdog, and the owner's tick. */
#include "core/dispatcher.h"

#include <errno.h>

/* How long a provider gets to answer a cancel before the record counts as overdue. */
#define GRACE (10 * FCX_MS)
/* With nothing urgent, even the coarse clock is read only this rarely. */
#define POLLS_BETWEEN_CHORES 32

int fcx_start_timer(struct fcx_dispatcher *d, struct fcx_record *record, int64_t delay)
{
    int status = fcx_wheel_reserve(&d->wheel);
    if (status)
        return status;
    struct fcx_side *side = fcx_side_of(d, record);
    if (!side)
        return -ENOMEM;
    fcx_wheel_arm(&d->wheel, &side->timer, fcx_now(), delay);
    d->polls_until_chores = 0;
    return 0;
}

void fcx_grant_grace(struct fcx_dispatcher *d, struct fcx_record *record)
{
    /* Without memory only the report is lost: the record still completes. */
    if (!(record->state & (FCX_OVERDUE | FCX_INTERNAL)))
        fcx_start_timer(d, record, GRACE);
}

void fcx_report_overdue(struct fcx_dispatcher *d, struct fcx_record *record)
{
    if (record->state & FCX_OVERDUE)
        return;
    record->state |= FCX_OVERDUE;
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
    struct fcx_watchdog *dog = &d->watchdog;
    if (dog->callbacks != d->callbacks || fcx_list_empty(&d->flight)) {
        dog->callbacks = d->callbacks;
        dog->since = FCX_NEVER;
        dog->barked = false;
    }
    if (dog->barked || fcx_list_empty(&d->flight))
        return;
    dog->since = fcx_earlier(dog->since, now);
    if (now - dog->since < dog->stall)
        return;

    struct fcx_watchdog stalled = *dog;
    dog->since = FCX_NEVER;
    dog->barked = true;
    dog->callbacks++;
    fcx_before_callback(d);
    stalled.callback(stalled.arg, (int)((now - stalled.since) / FCX_MS));
    fcx_after_callback(d);
}

void fcx_run_chores(struct fcx_dispatcher *d)
{
    bool urgent = d->wheel.armed || d->watchdog.callback || d->waiters.count;
    int64_t now = urgent ? fcx_now() : fcx_now_coarse();

    for (struct fcx_timer *timer; (timer = fcx_wheel_pop(&d->wheel, now));)
        d->driver->expire(d, fabctx_container_of(timer, struct fcx_side, timer)->record);
    if (d->watchdog.callback)
        check_watchdog(d, now);
    if (now >= d->next_tick) {
        d->next_tick = now + FCX_TICK;
        if (d->driver->tick)
            d->driver->tick(d, now);
    }
    d->polls_until_chores = d->wheel.armed || d->watchdog.callback ? 0 : POLLS_BETWEEN_CHORES;
}
