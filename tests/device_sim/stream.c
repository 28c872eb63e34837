/* The simulated driver's streams. Work runs in order, and no sooner than DELAY after it was
 * queued: on the driver's own thread, or in a query that finds it due. */
#include "core/clock.h"
#include "core/list.h"
#include "sim.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define DELAY (20 * FCX_US)
#define NAP_MAX (500 * FCX_US)
#define DRAIN_LIMIT (20 * FCX_SECOND)
/* Handles up to this one name a context's default streams. */
#define LAST_DEFAULT_HANDLE 2

struct work {
    struct work *next;
    int64_t due;
    enum {
        COPY,
        WRITE,
        AWAIT,
        RECORD,
        CALL
    } what;
    uintptr_t to, from;
    size_t len;
    uint32_t value;
    CUevent event;
    void (*function)(void *);
    void *arg;
};

struct CUstream_st {
    struct fcx_link link; /* on `busy` while it has work */
    CUcontext context;
    struct work *first, *last;
    bool capturing, destroyed;
};

struct CUevent_st {
    CUcontext context;
    unsigned pending;
    bool destroyed;
};

static struct fcx_link busy = {&busy, &busy};
static pthread_cond_t work_queued = PTHREAD_COND_INITIALIZER;
static struct CUstream_st default_streams[SIM_GPUS];
static bool held;

static void *reach(uintptr_t addr, size_t len)
{
    if (sim_in_space(addr) && !sim_range_is_live(addr, len))
        sim_abort("a stream", "touched memory that was freed while the work was queued");
    return sim_alias((void *)addr);
}

/* False if the work is a wait that has not ended. */
static bool perform(const struct work *work)
{
    switch (work->what) {
    case COPY:
        memmove(reach(work->to, work->len), reach(work->from, work->len), work->len);
        break;
    case WRITE:
        __atomic_store_n((uint32_t *)reach(work->to, 4), work->value, __ATOMIC_RELEASE);
        break;
    case AWAIT:
        return (int32_t)(__atomic_load_n((uint32_t *)reach(work->to, 4), __ATOMIC_ACQUIRE) -
                         work->value) >= 0;
    case RECORD:
        if (--work->event->pending == 0 && work->event->destroyed)
            free(work->event);
        break;
    case CALL:
        work->function(work->arg);
        break;
    }
    return true;
}

/* Returns whether anything ran. */
static bool run_due_work(void)
{
    int64_t now = fcx_now();
    bool ran = false;
    if (held)
        return false;
    FCX_FOR_EACH (link, &busy) {
        CUstream stream = (CUstream)link;
        struct work *work;
        while ((work = stream->first) && work->due <= now && perform(work)) {
            stream->first = work->next;
            free(work);
            ran = true;
        }
        if (stream->first)
            continue;
        fcx_list_remove(link);
        if (stream->destroyed)
            free(stream);
    }
    return ran;
}

static void nap_unlocked(int64_t time)
{
    pthread_mutex_unlock(&sim_lock);
    nanosleep(&(struct timespec){.tv_nsec = time}, NULL);
    pthread_mutex_lock(&sim_lock);
}

static void *run_streams(void *unused)
{
    prctl(PR_SET_TIMERSLACK, FCX_US);
    pthread_mutex_lock(&sim_lock);
    for (int64_t nap = DELAY;; nap = run_due_work() ? DELAY : fcx_earlier(nap + nap / 4, NAP_MAX)) {
        while (fcx_list_empty(&busy))
            pthread_cond_wait(&work_queued, &sim_lock);
        nap_unlocked(nap);
    }
    return unused;
}

void sim_streams_start(void)
{
    pthread_t thread;
    sigset_t all, before;

    for (int gpu = 0; gpu < SIM_GPUS; gpu++)
        default_streams[gpu].context = sim_context_of(gpu);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run_streams, NULL))
        sim_abort("cuInit", "could not start its thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void sim_hold_streams(bool on)
{
    pthread_mutex_lock(&sim_lock);
    held = on;
    pthread_mutex_unlock(&sim_lock);
}

/* NULL stands for all streams. */
static void drain(const char *call, CUstream stream)
{
    int64_t deadline = fcx_now() + DRAIN_LIMIT;
    while (stream ? stream->first != NULL : !fcx_list_empty(&busy)) {
        if (fcx_now() > deadline)
            sim_abort(call, "waits for a stream that never finishes");
        nap_unlocked(DELAY);
    }
}

void sim_drain(const char *call)
{
    drain(call, NULL);
}

/* Like sim_begin, and replaces a default handle by its stream. */
static CUresult begin_on(const char *call, CUstream *stream)
{
    CUresult result = sim_begin(call, SIM_NEEDS_CONTEXT);
    if (!result && (uintptr_t)*stream <= LAST_DEFAULT_HANDLE)
        *stream = &default_streams[sim_current()->gpu];
    return result;
}

static bool is_pageable(uintptr_t addr)
{
    return !sim_in_space(addr) && !sim_block_at(addr);
}

static bool is_valid(const struct work *work, CUstream stream)
{
    switch (work->what) {
    case COPY:
        return (is_pageable(work->to) || sim_range_is_live(work->to, work->len)) &&
               (is_pageable(work->from) || sim_range_is_live(work->from, work->len));
    case WRITE:
    case AWAIT:
        return work->to % 4 == 0 && sim_range_is_live(work->to, 4);
    case RECORD:
        return work->event->context == stream->context;
    default:
        return true;
    }
}

static CUresult queue(const char *call, CUstream stream, struct work work)
{
    CUresult result = begin_on(call, &stream);
    if (result || !is_valid(&work, stream))
        return sim_end(result ? result : CUDA_ERROR_INVALID_VALUE);
    if (stream->capturing)
        sim_abort(call, "went into a graph that is being captured");

    struct work *queued = sim_calloc(sizeof(*queued));
    *queued = work;
    queued->due = fcx_now() + DELAY;
    if (work.what == RECORD)
        work.event->pending++;
    if (stream->first) {
        stream->last->next = queued;
    } else {
        stream->first = queued;
        fcx_list_append(&busy, &stream->link);
    }
    stream->last = queued;
    pthread_cond_signal(&work_queued);
    /* The real driver, too, may block in a copy from or to memory that is not pinned. */
    if (work.what == COPY && (is_pageable(work.to) || is_pageable(work.from)))
        drain(call, stream);
    return sim_end(CUDA_SUCCESS);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t len, CUstream stream)
{
    return queue(__func__, stream, (struct work){.what = COPY, .to = to, .from = from, .len = len});
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    if (copy->WidthInBytes > copy->srcPitch || copy->WidthInBytes > copy->dstPitch)
        return CUDA_ERROR_INVALID_VALUE;
    if (copy->srcMemoryType != CU_MEMORYTYPE_HOST || copy->dstMemoryType != CU_MEMORYTYPE_DEVICE)
        sim_abort(__func__, "is simulated only from the host to the device");
    for (size_t row = 0; row < copy->Height && !result; row++)
        result = queue(__func__, stream,
                       (struct work){.what = COPY,
                                     .to = copy->dstDevice + row * copy->dstPitch,
                                     .from = (uintptr_t)copy->srcHost + row * copy->srcPitch,
                                     .len = copy->WidthInBytes});
    return result;
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr word, uint32_t value, unsigned flags)
{
    (void)flags;
    return queue(__func__, stream, (struct work){.what = WRITE, .to = word, .value = value});
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr word, uint32_t value, unsigned flags)
{
    if (flags != CU_STREAM_WAIT_VALUE_GEQ)
        sim_abort(__func__, "is simulated only for CU_STREAM_WAIT_VALUE_GEQ");
    return queue(__func__, stream, (struct work){.what = AWAIT, .to = word, .value = value});
}

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *arg)
{
    return queue(__func__, stream, (struct work){.what = CALL, .function = function, .arg = arg});
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return queue(__func__, stream, (struct work){.what = RECORD, .event = event});
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    CUresult result = sim_begin(__func__, SIM_NEEDS_CONTEXT);
    if (flags != CU_STREAM_NON_BLOCKING)
        sim_abort(__func__, "made a stream that would wait for the default stream");
    if (!result) {
        *stream = sim_calloc(sizeof(**stream));
        (*stream)->context = sim_current();
        sim_live_objects++;
    }
    return sim_end(result);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    CUresult result = sim_begin(__func__, 0);
    if (result)
        return sim_end(result);
    sim_live_objects--;
    stream->destroyed = true;
    if (!stream->first)
        free(stream);
    return sim_end(CUDA_SUCCESS);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    bool is_default = (uintptr_t)stream <= LAST_DEFAULT_HANDLE;
    CUresult result = sim_begin(__func__, is_default ? SIM_NEEDS_CONTEXT : 0);
    *context = is_default ? sim_current() : stream->context;
    return sim_end(result);
}

CUresult cuStreamQuery(CUstream stream)
{
    CUresult result = begin_on(__func__, &stream);
    run_due_work();
    return sim_end(!result && stream->first ? CUDA_ERROR_NOT_READY : result);
}

CUresult cuStreamIsCapturing(CUstream stream, unsigned *status)
{
    CUresult result = begin_on(__func__, &stream);
    if (!result)
        *status =
            stream->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return sim_end(result);
}

static CUresult set_capturing(const char *call, CUstream stream, bool capturing)
{
    CUresult result = begin_on(call, &stream);
    if (!result)
        stream->capturing = capturing;
    return sim_end(result);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, unsigned mode)
{
    (void)mode;
    return set_capturing(__func__, stream, true);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    *graph = NULL;
    return set_capturing(__func__, stream, false);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    CUresult result = sim_begin(__func__, SIM_NEEDS_CONTEXT);
    (void)flags;
    if (!result) {
        *event = sim_calloc(sizeof(**event));
        (*event)->context = sim_current();
        sim_live_objects++;
    }
    return sim_end(result);
}

CUresult cuEventDestroy_v2(CUevent event)
{
    CUresult result = sim_begin(__func__, 0);
    if (result)
        return sim_end(result);
    sim_live_objects--;
    event->destroyed = true;
    if (!event->pending)
        free(event);
    return sim_end(CUDA_SUCCESS);
}

CUresult cuEventQuery(CUevent event)
{
    CUresult result = sim_begin(__func__, 0);
    if (result)
        return sim_end(result);
    run_due_work();
    return sim_end(event->pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS);
}
