/* A trace: a bounded ring of events in the lives of the caller's records, written out in Chrome's
 * trace format. Only the holder of the dispatcher's lock appends to it. When it is full, the oldest
 * events are overwritten. */
#ifndef FCX_TRACE_H
#define FCX_TRACE_H

#include "core/clock.h"
#include "core/record.h"

#include <stdio.h>

enum fcx_trace_point {
    FCX_TRACE_POST,
    FCX_TRACE_BACKLOG,
    FCX_TRACE_FIRST_CALLBACK,
    FCX_TRACE_COMPLETE,
    FCX_TRACE_REFUSED
};

struct fcx_trace_event {
    uint64_t ticks;
    const struct fcx_record *record; /* only its address is used, since it may have been freed */
    const char *name;
    uint64_t tag;
    uint32_t peer;
    uint16_t state; /* the low half, for the kind and FCX_PARTIAL_RAN */
    uint8_t point;
    uint8_t error;
};

struct fcx_trace {
    struct fcx_trace_event *next, *end;
    uint64_t turns; /* how often `next` has wrapped round */
    uint64_t first_ticks;
    int64_t first_time;
    FILE *file;
    struct fcx_trace_event events[];
};

/* Leaves `*trace` NULL if neither the options nor FABCTX_TRACE ask for one. */
int fcx_trace_open(const char *path, size_t events, struct fcx_trace **trace);
/* Writes the trace to its file if it has one, and frees it. NULL is ignored. */
int fcx_trace_close(struct fcx_trace *trace);
int fcx_trace_write(const struct fcx_trace *trace, FILE *out);
uint64_t fcx_trace_dropped(const struct fcx_trace *trace);

/* The cycle counter costs a third of the clock, and is converted when the trace is written. */
static inline uint64_t fcx_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return (uint64_t)fcx_now();
#endif
}

static inline void fcx_trace_add(struct fcx_trace *trace, const struct fcx_record *record,
                                 enum fcx_trace_point point, int status)
{
    if (!trace || record->state & FCX_INTERNAL)
        return;
    *trace->next = (struct fcx_trace_event){
        .ticks = fcx_ticks(),
        .record = record,
        .name = record->ops->name,
        .tag = record->tag,
        .peer = record->peer,
        .state = (uint16_t)record->state,
        .point = (uint8_t)point,
        .error = (uint8_t)-status,
    };
    if (++trace->next == trace->end) {
        trace->next = trace->events;
        trace->turns++;
    }
}

#endif
