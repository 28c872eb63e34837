#include "core/observe.h"

#include "core/error.h"
#include "core/options.h"
#include "core/quote.h"

#include <inttypes.h>

static void count_records(struct fcx_link *list, struct fabctx_counters *counters)
{
    FCX_FOR_EACH (link, list) {
        const struct fcx_record *record = fcx_record_at(link);
        if (!(record->state & FCX_INTERNAL)) {
            counters->outstanding++;
            counters->backlog += fcx_is_backlogged(record);
        }
    }
}

/* These totals are derived here, since counting them would cost the fast path an instruction. */
static struct fabctx_counters current_counters(struct fcx_dispatcher *d)
{
    struct fabctx_counters counters = d->counters;
    count_records(&d->flight, &counters);
    count_records(&d->ready, &counters);
    counters.completed = d->callbacks - d->other_callbacks;
    counters.posted = counters.completed + counters.outstanding;
    counters.trace_dropped = fcx_trace_dropped(d->trace);
    return counters;
}

int fcx_read_counters(struct fcx_dispatcher *d, const char *call, struct fabctx_counters *counters)
{
    if (!d)
        return fcx_fail_null(call, "the handle");
    fcx_lock(d);
    struct fabctx_counters current = current_counters(d);
    fcx_unlock(d);
    return fcx_options_write("fabctx_counters", counters, &current, sizeof(current));
}

int fcx_set_watchdog(struct fcx_dispatcher *d, const char *call, int stall_ms,
                     fabctx_watchdog *callback, void *arg)
{
    if (!d)
        return fcx_fail_null(call, "the handle");
    if (callback && stall_ms <= 0)
        return fcx_fail(-EINVAL, "%s: stall_ms is %d; it must be positive", call, stall_ms);
    fcx_lock(d);
    d->watchdog = (struct fcx_watchdog){
        .callback = callback, .arg = arg, .stall = stall_ms * FCX_MS, .since = FCX_NEVER};
    d->polls_until_timers = 0;
    return fcx_end_call(d, 0);
}

int fcx_write_trace(struct fcx_dispatcher *d, const char *call, FILE *out)
{
    if (!d || !out)
        return fcx_fail_null(call, d ? "the stream" : "the handle");
    if (!d->trace)
        return fcx_fail(-EINVAL, "%s: tracing is off; set trace_events in the options", call);
    fcx_lock(d);
    int status = fcx_trace_write(d->trace, out);
    fcx_unlock(d);
    return status;
}

static const char *phase_name(const struct fcx_record *record)
{
    if (fcx_is_backlogged(record))
        return "backlog";
    switch (fcx_phase(record)) {
    case FCX_HELD:
        return "waiting";
    case FCX_READY:
        return "finished";
    default:
        return record->state & FCX_FINISHED ? "finished" : "posted";
    }
}

static void dump_record(const struct fcx_dispatcher *d, const struct fcx_record *record, FILE *out)
{
    static const struct {
        uint32_t flag;
        const char *name;
    } flags[] = {{FCX_CANCELLING, "cancelling"},
                 {FCX_TIMED_OUT, "timed-out"},
                 {FCX_PEER_LOST, "peer-lost"},
                 {FCX_OVERDUE, "overdue"}};

    fprintf(out, "  %p ", (const void *)record);
    fcx_write_quoted(out, fcx_record_name(record));
    fprintf(out, " %s", fcx_kind_name(record->state));
    if (d->ops->stores_arguments) {
        if (record->peer == FCX_NO_PEER)
            fputs(" peer=any", out);
        else
            fprintf(out, " peer=%" PRIu32, record->peer);
        if (fcx_kind(record) <= FCX_RECV)
            fprintf(out, " tag=0x%" PRIx64, record->tag);
        fprintf(out, " len=%zu", record->len);
    }
    fprintf(out, " state=%s", phase_name(record));
    for (size_t i = 0; i < FCX_COUNT(flags); i++)
        if (record->state & flags[i].flag)
            fprintf(out, ",%s", flags[i].name);
    fputc('\n', out);
}

void fcx_dump_records(struct fcx_dispatcher *d, FILE *out)
{
    struct fabctx_counters counters = current_counters(d);
    fprintf(out, ": %" PRIu64 " outstanding, %" PRIu64 " in the backlog, %" PRIu64 " completed\n",
            counters.outstanding, counters.backlog, counters.completed);
    struct fcx_link *lists[] = {&d->flight, &d->ready};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        FCX_FOR_EACH (link, lists[i])
            if (!(fcx_record_at(link)->state & FCX_INTERNAL))
                dump_record(d, fcx_record_at(link), out);
    fflush(out);
}
