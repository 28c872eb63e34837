#include "core/trace.h"

#include "core/error.h"
#include "core/options.h"
#include "core/quote.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define DEFAULT_EVENTS ((size_t)1 << 16)
#define MAX_EVENTS ((size_t)1 << 28)

/* All ranks and endpoints get the same name from the environment, and none may overwrite
 * another's trace, so a name that is taken gets "-PID-N" before its extension. */
static int create_file(const char *path, FILE **file)
{
    const char *slash = strrchr(path, '/'), *dot = strrchr(slash ? slash : path, '.');
    int stem = (int)(dot ? (size_t)(dot - path) : strlen(path));

    *file = fopen(path, "wxe");
    for (unsigned attempt = 1; !*file && errno == EEXIST; attempt++) {
        char other[PATH_MAX + 32];
        snprintf(other, sizeof(other), "%.*s-%d-%u%s", stem, path, (int)getpid(), attempt,
                 path + stem);
        *file = fopen(other, "wxe");
    }
    if (*file)
        return 0;
    int error = errno;
    return fcx_fail(error ? -error : -EIO,
                    "cannot create the trace file \"%s\": %s; name a file in a writable folder",
                    path, strerror(error));
}

int fcx_trace_open(const char *path, size_t events, struct fcx_trace **trace)
{
    char name[PATH_MAX];
    *trace = NULL;
    int status = fcx_setting_text(path, "FABCTX_TRACE", name, sizeof(name));
    if (status || (!*name && !events))
        return status;
    status = events ? 0 : fcx_setting_size("FABCTX_TRACE_EVENTS", &events);
    if (status)
        return status;
    if (!events)
        events = DEFAULT_EVENTS;
    if (events > MAX_EVENTS)
        return fcx_fail(-EINVAL, "a trace of %zu events is too long; the limit is %zu", events,
                        MAX_EVENTS);

    struct fcx_trace *ring = malloc(sizeof(*ring) + events * sizeof(ring->events[0]));
    if (!ring)
        return fcx_fail_memory("the trace");
    *ring = (struct fcx_trace){.next = ring->events,
                               .end = ring->events + events,
                               .first_ticks = fcx_ticks(),
                               .first_time = fcx_now()};
    status = *name ? create_file(name, &ring->file) : 0;
    if (status) {
        free(ring);
        return status;
    }
    *trace = ring;
    return 0;
}

uint64_t fcx_trace_dropped(const struct fcx_trace *trace)
{
    if (!trace || !trace->turns)
        return 0;
    return (trace->turns - 1) * (uint64_t)(trace->end - trace->events) +
           (uint64_t)(trace->next - trace->events);
}

struct writing {
    FILE *out;
    const struct fcx_trace *trace;
    double ns_per_tick;
    int pid;
};

/* Writes all but the closing brace. The time is printed as integers, which no locale changes. */
static void open_event(const struct writing *writing, const struct fcx_trace_event *event,
                       const char *name, char phase)
{
    int64_t ticks = (int64_t)(event->ticks - writing->trace->first_ticks);
    int64_t ns = writing->trace->first_time + (int64_t)((double)ticks * writing->ns_per_tick);
    fputs(",\n{\"name\":", writing->out);
    fcx_write_quoted(writing->out, name);
    fprintf(writing->out,
            ",\"cat\":\"fabctx\",\"ph\":\"%c\",\"id\":\"%p\",\"pid\":%d,\"tid\":%d,"
            "\"ts\":%" PRId64 ".%03d",
            phase, (const void *)event->record, writing->pid, writing->pid, ns / FCX_US,
            (int)(ns % FCX_US));
}

static void write_instant(const struct writing *writing, const struct fcx_trace_event *event,
                          const char *name)
{
    open_event(writing, event, name, 'n');
    fputc('}', writing->out);
}

static void write_event(const struct writing *writing, const struct fcx_trace_event *event)
{
    const char *name = event->name ? event->name : "(unnamed)";
    switch ((enum fcx_trace_point)event->point) {
    case FCX_TRACE_POST:
        open_event(writing, event, name, 'b');
        fprintf(writing->out, ",\"args\":{\"op\":\"%s\",\"tag\":\"0x%" PRIx64 "\"",
                fcx_kind_name(event->state), event->tag);
        if (event->peer != FCX_NO_PEER)
            fprintf(writing->out, ",\"peer\":%" PRIu32, event->peer);
        fputs("}}", writing->out);
        break;
    case FCX_TRACE_BACKLOG:
        write_instant(writing, event, "backlog");
        break;
    case FCX_TRACE_FIRST_CALLBACK:
        write_instant(writing, event, "first callback");
        break;
    case FCX_TRACE_COMPLETE:
        if (!(event->state & FCX_PARTIAL_RAN))
            write_instant(writing, event, "first callback");
        open_event(writing, event, name, 'e');
        fprintf(writing->out, ",\"args\":{\"status\":%d}}", -event->error);
        break;
    case FCX_TRACE_REFUSED:
        open_event(writing, event, name, 'e');
        fputs(",\"args\":{\"refused\":true}}", writing->out);
        break;
    }
}

static int fail_writing(void)
{
    int error = errno ? errno : EIO;
    return fcx_fail(-error, "cannot write the trace: %s", strerror(error));
}

int fcx_trace_write(const struct fcx_trace *trace, FILE *out)
{
    struct writing writing = {.out = out, .trace = trace, .pid = (int)getpid()};
    writing.ns_per_tick =
        (double)(fcx_now() - trace->first_time) / (double)(fcx_ticks() - trace->first_ticks + 1);

    fprintf(out,
            "{\"displayTimeUnit\":\"ns\","
            "\"otherData\":{\"fabctx_trace_version\":%d,\"dropped_events\":%" PRIu64 "},\n"
            "\"traceEvents\":[\n"
            "{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":",
            FORMAT_VERSION, fcx_trace_dropped(trace), writing.pid);
    fcx_write_quoted(out, program_invocation_short_name);
    fputs("}}", out);
    for (const struct fcx_trace_event *at = trace->next; trace->turns && at < trace->end; at++)
        write_event(&writing, at);
    for (const struct fcx_trace_event *at = trace->events; at < trace->next; at++)
        write_event(&writing, at);
    fputs("\n]}\n", out);
    return fflush(out) != 0 || ferror(out) ? fail_writing() : 0;
}

int fcx_trace_close(struct fcx_trace *trace)
{
    int status = 0;
    if (trace && trace->file) {
        status = fcx_trace_write(trace, trace->file);
        if (fclose(trace->file) != 0 && !status)
            status = fail_writing();
    }
    free(trace);
    return status;
}
