#include "core/dispatcher.h"

#include "core/error.h"
#include "core/wait.h"

#include <string.h>

int fcx_dispatcher_init(struct fcx_dispatcher *d, const struct fcx_dispatcher_config *config)
{
    *d = (struct fcx_dispatcher){.driver = config->driver, .threads = config->threads};
    fcx_list_init(&d->flight);
    fcx_list_init(&d->ready);
    fcx_list_init(&d->internal);
    fcx_pool_init(&d->sides, d->driver->side_size);
    fcx_wheel_init(&d->wheel);

    int status = fcx_waiters_init(d, config->provider_fd);
    if (status)
        return status;
    status = fcx_trace_open(config->trace_path, config->trace_events, &d->trace);
    if (status) {
        fcx_waiters_destroy(d);
        return status;
    }
    pthread_mutex_init(&d->mutex, NULL);
    d->gate = d->threads || d->trace ? FCX_GATE_SHUT : FCX_PLAIN_IDLE;
    return 0;
}

int fcx_dispatcher_destroy(struct fcx_dispatcher *d)
{
    pthread_mutex_destroy(&d->mutex);
    fcx_waiters_destroy(d);
    fcx_wheel_destroy(&d->wheel);
    fcx_pool_destroy(&d->sides);
    return fcx_trace_close(d->trace);
}

int fcx_refuse_in_callback(const struct fcx_dispatcher *d, const char *call)
{
    if (!fcx_in_callback(d))
        return 0;
    return fcx_fail(-EDEADLK, "%s cannot be called from a callback; call it after progress returns",
                    call);
}

int fcx_begin_closing(struct fcx_dispatcher *d, const char *call)
{
    int status = fcx_refuse_in_callback(d, call);
    if (status)
        return status;
    d->closing = true;
    /* Other threads read the gate without the lock, but for them it is never open. */
    if (!d->threads)
        d->gate = FCX_GATE_SHUT;
    fcx_dismiss_waiters(d);
    return 0;
}

int fcx_admit(const struct fcx_dispatcher *d, const char *call, struct fabctx_req *req)
{
    if (!req || (fcx_record_of(req)->state & ~(uint32_t)FCX_TIMED) != FCX_PLAIN_IDLE) {
        int status = fcx_require_idle(call, req);
        if (status)
            return status;
    }
    return d->closing ? fcx_fail(-ESHUTDOWN, "%s: closing has begun; post nothing more", call) : 0;
}

int fcx_require_in_flight(const struct fcx_dispatcher *d, const char *call, struct fabctx_req *req)
{
    int status = fcx_require_initialised(call, req);
    if (status)
        return status;
    if (fcx_phase(fcx_record_of(req)) == FCX_IDLE)
        return fcx_fail(-EALREADY, "%s: the record is idle, so there is nothing to cancel", call);
    if (fcx_owner(fcx_record_of(req)) != d)
        return fcx_fail(-EINVAL, "%s: the record was posted elsewhere; cancel it there", call);
    return 0;
}

struct fcx_side *fcx_side_of(struct fcx_dispatcher *d, struct fcx_record *record)
{
    if (record->state & FCX_HAS_SIDE)
        return record->side;
    struct fcx_side *side = fcx_pool_take(&d->sides);
    if (!side) {
        (void)fcx_fail_memory("an operation's state");
        return NULL;
    }
    fcx_list_init(&side->timer.link);
    side->owner = d;
    side->record = record;
    side->timeout_ms = -1;
    d->driver->adopt_side(side);
    record->side = side;
    record->state |= FCX_HAS_SIDE;
    return side;
}

static void make_idle(struct fcx_dispatcher *d, struct fcx_record *record)
{
    if (record->state & FCX_HAS_SIDE) {
        fcx_wheel_stop(&d->wheel, &record->side->timer);
        fcx_pool_give(&d->sides, record->side);
    }
    fcx_list_remove(&record->link);
    record->state = FCX_PLAIN_IDLE;
}

int fcx_begin(struct fcx_dispatcher *d, struct fcx_record *record, uint32_t what)
{
    uint32_t idle_state = record->state;
    record->owner = d;
    record->state = FCX_PLAIN_POSTED | what | (d->threads || d->trace ? FCX_CAREFUL : 0);
    fcx_list_append(what & FCX_INTERNAL ? &d->internal : &d->flight, &record->link);
    if (idle_state & FCX_TIMED) {
        int status = fcx_start_timer(d, record, (int64_t)record->len * FCX_MS);
        if (status) {
            make_idle(d, record);
            record->state = idle_state;
            return status;
        }
        record->side->timeout_ms = (int)record->len;
    }
    fcx_trace_add(d->trace, record, FCX_TRACE_POST, 0);
    return 0;
}

void fcx_abandon(struct fcx_dispatcher *d, struct fcx_record *record)
{
    int timeout_ms = record->state & FCX_HAS_SIDE ? record->side->timeout_ms : -1;
    fcx_trace_add(d->trace, record, FCX_TRACE_REFUSED, 0);
    make_idle(d, record);
    fabctx_req_timeout(fcx_req_of(record), timeout_ms);
}

/* Counts a failure, and words it. The owner words an -EIO, which only it understands. */
static void account_for(struct fcx_dispatcher *d, const struct fcx_record *record, int status)
{
    const char *name = fcx_record_name(record), *kind = fcx_kind_name(record->state);
    /* An owner that knows the peer has just described what became of it. */
    bool cause = d->driver->knows_arguments;
    switch (status) {
    case -ECANCELED:
        d->counters.cancelled++;
        break;
    case -ETIMEDOUT:
        d->counters.timed_out++;
        fcx_describe(status, "the %s \"%s\" was cancelled by its time-out", kind, name);
        break;
    case -EMSGSIZE:
        d->counters.truncated++;
        fcx_describe(status, "the message for \"%s\" was truncated; post a larger buffer", name);
        break;
    case -ECONNRESET:
        d->counters.failed++;
        fcx_describe(status, "the peer of the %s \"%s\" has failed or was removed%s%s", kind, name,
                     cause ? "; " : "", cause ? fabctx_last_error() : "");
        break;
    default:
        d->counters.failed++;
        break;
    }
}

void fcx_complete(struct fcx_dispatcher *d, struct fcx_record *record, struct fabctx_event *event)
{
    uint32_t state = record->state;
    if (event->status == -ECANCELED && state & (FCX_TIMED_OUT | FCX_PEER_LOST))
        event->status = state & FCX_TIMED_OUT ? -ETIMEDOUT : -ECONNRESET;
    if (state & FCX_INTERNAL) {
        make_idle(d, record);
        record->ops->complete(fcx_req_of(record), event);
        return;
    }
    if (event->status)
        account_for(d, record, event->status);
    fcx_trace_add(d->trace, record, FCX_TRACE_COMPLETE, event->status);
    make_idle(d, record);
    d->callbacks++;
    const struct fabctx_req_ops *ops = record->ops;
    fcx_unlock(d);
    ops->complete(fcx_req_of(record), event);
    fcx_lock(d);
}

void fcx_defer_error(struct fcx_dispatcher *d, int status)
{
    if (d->deferred_error)
        return;
    d->deferred_error = status;
    snprintf(d->deferred_text, sizeof(d->deferred_text), "%s", fabctx_last_error());
}

int fcx_take_deferred_error(struct fcx_dispatcher *d)
{
    int status = d->deferred_error;
    d->deferred_error = 0;
    return fcx_fail(status, "%s", d->deferred_text);
}
