#include "core/dispatcher.h"

#include "core/error.h"
#include "core/log.h"
#include "core/wait.h"

#include <string.h>

static void set_needs(struct fcx_dispatcher *d, unsigned needs)
{
    d->needs = (uint8_t)needs;
    d->gate = fcx_fast_path_open(d, 0) ? FCX_PLAIN_IDLE : FCX_NO_STATE;
}

int fcx_dispatcher_init(struct fcx_dispatcher *d, const struct fcx_dispatcher_config *config)
{
    *d = (struct fcx_dispatcher){.ops = config->ops, .threads = config->needs & FCX_NEEDS_LOCK};
    fcx_list_init(&d->flight);
    fcx_list_init(&d->ready);
    fcx_list_init(&d->internal);
    fcx_pool_init(&d->op_exts, config->ext_size);
    fcx_wheel_init(&d->wheel);

    int status = fcx_waiters_init(d, config->provider_fd);
    if (status)
        return status;
    status = fcx_trace_open(config->trace_path, config->trace_events, &d->trace);
    if (status) {
        fcx_waiters_destroy(d);
        return status;
    }
    pthread_spin_init(&d->lock.spin, PTHREAD_PROCESS_PRIVATE);
    set_needs(d, config->needs | (d->trace ? FCX_NEEDS_TRACE : 0));
    return 0;
}

int fcx_dispatcher_destroy(struct fcx_dispatcher *d)
{
    pthread_spin_destroy(&d->lock.spin);
    fcx_waiters_destroy(d);
    fcx_wheel_destroy(&d->wheel);
    fcx_pool_destroy(&d->op_exts);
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
    /* Other threads read `needs` without the lock, and for them no fast path is open anyway. */
    if (!d->threads)
        set_needs(d, d->needs | FCX_NEEDS_REFUSAL);
    fcx_end_waits(d);
    return 0;
}

int fcx_refuse_closing(const struct fcx_dispatcher *d, const char *call)
{
    return d->closing ? fcx_fail(-ESHUTDOWN, "%s: closing has begun; post nothing more", call) : 0;
}

int fcx_check_post(const struct fcx_dispatcher *d, const char *call, struct fabctx_req *req)
{
    int status = fcx_plain_idle(req) ? 0 : fcx_require_idle(call, req);
    return status ? status : fcx_refuse_closing(d, call);
}

int fcx_require_in_flight(const struct fcx_dispatcher *d, const char *call, struct fabctx_req *req)
{
    int status = fcx_require_initialised(call, req);
    if (status)
        return status;
    if (fcx_phase(fcx_record_of(req)) == FCX_IDLE)
        return fcx_fail(-EALREADY, "%s: the request record is idle, so there is nothing to cancel",
                        call);
    if (fcx_owner(fcx_record_of(req)) != d)
        return fcx_fail(-EINVAL, "%s: the request record was posted elsewhere; cancel it there",
                        call);
    return 0;
}

struct fcx_op_ext *fcx_op_ext_get(struct fcx_dispatcher *d, struct fcx_record *record)
{
    if (record->state & FCX_HAS_EXT)
        return record->ext;
    struct fcx_op_ext *ext = fcx_pool_take(&d->op_exts);
    if (!ext) {
        (void)fcx_fail_memory("an operation's state");
        return NULL;
    }
    fcx_list_init(&ext->timer.link);
    ext->owner = d;
    ext->record = record;
    ext->timeout_ms = -1;
    d->ops->init_ext(ext);
    record->ext = ext;
    fcx_record_set(record, FCX_HAS_EXT);
    return ext;
}

static void make_idle(struct fcx_dispatcher *d, struct fcx_record *record)
{
    if (record->state & FCX_HAS_EXT) {
        fcx_wheel_stop(&d->wheel, &record->ext->timer);
        fcx_pool_give(&d->op_exts, record->ext);
    }
    fcx_record_release(record);
}

int fcx_begin(struct fcx_dispatcher *d, struct fcx_record *record, uint32_t what)
{
    bool timed = record->state & FCX_TIMED;
    if (d->needs & FCX_NEEDS_TRACE)
        what |= FCX_SLOW_COMPLETION;
    record->owner = d;
    fcx_record_start(record, FCX_AT_PROVIDER | what,
                     what & FCX_INTERNAL ? &d->internal : &d->flight);
    if (timed) {
        int timeout_ms = (int)record->len;
        int status = fcx_start_timer(d, record, timeout_ms * FCX_MS);
        if (status) {
            make_idle(d, record);
            fcx_record_set_timeout(record, timeout_ms);
            return status;
        }
        record->ext->timeout_ms = timeout_ms;
    }
    fcx_trace_add(d->trace, record, FCX_TRACE_POST, 0);
    return 0;
}

void fcx_undo_begin(struct fcx_dispatcher *d, struct fcx_record *record)
{
    int timeout_ms = record->state & FCX_HAS_EXT ? record->ext->timeout_ms : -1;
    fcx_trace_add(d->trace, record, FCX_TRACE_REFUSED, 0);
    make_idle(d, record);
    fcx_record_set_timeout(record, timeout_ms);
}

/* Counts a failure, and sets the error text. For -EIO the owner has set it, knowing the cause. */
static void report_failure(struct fcx_dispatcher *d, const struct fcx_record *record, int status)
{
    const char *name = fcx_record_name(record), *kind = fcx_kind_name(record->state);
    /* An owner that knows the peer has left the cause of its loss in the current text. */
    bool has_cause = d->ops->stores_arguments;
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
                     has_cause ? "; " : "", has_cause ? fabctx_last_error() : "");
        break;
    default:
        d->counters.failed++;
        break;
    }
}

void fcx_complete(struct fcx_dispatcher *d, struct fcx_record *record, struct fabctx_event *event)
{
    event->status = fcx_reported_status(record, event->status);
    if (record->state & FCX_INTERNAL) {
        make_idle(d, record);
        record->ops->complete(fcx_req_of(record), event);
        return;
    }
    if (event->status)
        report_failure(d, record, event->status);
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
    fcx_log(FABCTX_LOG_ERROR, "%s", fabctx_last_error());
    snprintf(d->deferred_text, sizeof(d->deferred_text), "%s", fabctx_last_error());
}

int fcx_take_deferred_error(struct fcx_dispatcher *d)
{
    int status = d->deferred_error;
    d->deferred_error = 0;
    return fcx_fail(status, "%s", d->deferred_text);
}
