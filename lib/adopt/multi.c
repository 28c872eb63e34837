/* Multi-receive: every message goes to `partial`, and `complete` waits for the last of them. */
#include "adopt/queue.h"

#include "ofi/quirks.h"

/* How long to wait for late messages, when those seen so far cannot prove that there is none. */
#define QUIET_PERIOD (200 * FCX_MS)

static bool releases_early(const struct fabctx_cq *cq)
{
    return cq->quirks & FCX_QUIRK_EARLY_MULTI_RELEASE;
}

static bool is_cancellation(const struct fabctx_cq *cq, const struct fcx_record *record, int status)
{
    /* rxm uses the same error for one message whose sender died. */
    return status == -ECANCELED && (!releases_early(cq) || record->state & FCX_CANCELLING);
}

bool fcx_multi_releases(const struct fabctx_cq *cq, const struct fcx_record *record, uint64_t flags,
                        int status)
{
    return flags & FI_MULTI_RECV || is_cancellation(cq, record, status) ||
           (releases_early(cq) && status == -EMSGSIZE);
}

static void finish(struct fabctx_cq *cq, struct fcx_record *record, int status, const void *native)
{
    fcx_complete(
        &cq->core, record,
        &(struct fabctx_event){.status = status, .source = FABCTX_PEER_ANY, .native = native});
}

static void deliver_message(struct fabctx_cq *cq, struct fcx_record *record,
                            const struct fabctx_event *event)
{
    if (!(record->state & FCX_PARTIAL_RAN))
        fcx_trace_add(cq->core.trace, record, FCX_TRACE_FIRST_CALLBACK, 0);
    fcx_record_set(record, FCX_PARTIAL_RAN);
    fcx_before_callback(&cq->core);
    record->ops->partial(fcx_req_of(record), event);
    fcx_after_callback(&cq->core);
}

static void add_to_coverage(struct fcx_coverage *coverage, const struct fabctx_event *event)
{
    uintptr_t start = (uintptr_t)event->buf;
    if (!start || !(event->valid & FABCTX_EV_LEN)) {
        coverage->uncertain = true;
        return;
    }
    if (!coverage->low || start < coverage->low)
        coverage->low = start;
    if (start + event->len > coverage->high)
        coverage->high = start + event->len;
    coverage->bytes += event->len;
}

/* A provider releases a buffer once less than its minimum is left, so no message can follow. */
static bool leaves_too_little(const struct fcx_queue_ext *ext)
{
    size_t minimum = 0, size = sizeof(minimum);
    fi_getopt(&ext->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &size);
    return ext->coverage.limit - ext->coverage.high < minimum;
}

/* Messages lie end to end from the start of the buffer, so a gap is one that is still landing. */
static void finish_when_covered(struct fabctx_cq *cq, struct fcx_record *record)
{
    struct fcx_queue_ext *ext = fcx_queue_ext(record);
    struct fcx_coverage *coverage = &ext->coverage;
    uintptr_t start = coverage->base ? coverage->base : coverage->low;
    bool gap = coverage->high && coverage->high - start != coverage->bytes;
    bool exact = coverage->base && !coverage->uncertain;

    bool was_in_quiet_period = coverage->quiet_period;
    coverage->quiet_period =
        coverage->uncertain || (!gap && (!exact || coverage->saw_last || leaves_too_little(ext)));
    /* Even a buffer that is known to be full waits for one more read of the queue, by a timer
     * that is due already: a separate release entry may follow a truncation. */
    if (coverage->quiet_period)
        fcx_start_timer(&cq->core, record, exact ? -FCX_MS : QUIET_PERIOD);
    else if (was_in_quiet_period && ext->core.timeout_ms >= 0)
        fcx_start_timer(&cq->core, record, ext->core.timeout_ms * FCX_MS);
    else if (was_in_quiet_period)
        fcx_wheel_stop(&cq->core.wheel, &ext->core.timer);
}

void fcx_multi_end_quiet_period(struct fabctx_cq *cq, struct fcx_record *record)
{
    FCX_FOR_EACH (link, &cq->stash)
        if (((struct fcx_stashed *)link)->entry.tagged.op_context == record)
            return; /* delivering that entry starts the period again */
    finish(cq, record, fcx_queue_ext(record)->coverage.status, NULL);
}

void fcx_multi_deliver(struct fabctx_cq *cq, struct fcx_record *record, uint64_t flags,
                       struct fabctx_event *event)
{
    bool cancelled = is_cancellation(cq, record, event->status);
    bool released = fcx_multi_releases(cq, record, flags, event->status);
    /* An empty message uses no room, so it is never the one that releases the buffer. */
    bool has_message = !cancelled && (!released || event->status || event->len);

    if (released)
        fcx_record_set(record, FCX_FINISHED);
    if (has_message)
        deliver_message(cq, record, event);
    if (!releases_early(cq)) {
        if (released)
            finish(cq, record, cancelled ? -ECANCELED : 0, event->native);
        return;
    }

    struct fcx_coverage *coverage = &fcx_queue_ext(record)->coverage;
    if (has_message)
        add_to_coverage(coverage, event);
    if (cancelled) {
        coverage->status = -ECANCELED;
        coverage->uncertain = true;
    }
    coverage->saw_last |= released && has_message;
    coverage->released |= released;
    if (coverage->released && !cq->core.closing)
        finish_when_covered(cq, record);
}
