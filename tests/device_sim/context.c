/* The simulated driver's life, its contexts, and the switches that tests turn. */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALLS_MAX 96
#define STACK_MAX 8

pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;
long sim_live_objects;

static CUresult state = CUDA_ERROR_NOT_INITIALIZED;
static bool started, resident;
bool sim_peer_access = true;
static int visible_gpus = SIM_GPUS, first_visible;
static struct CUctx_st contexts[SIM_GPUS] = {{.gpu = 0}, {.gpu = 1}};
static _Thread_local CUcontext stack[STACK_MAX];
static _Thread_local int depth;

static struct tally {
    char call[48];
    unsigned long made;
    unsigned to_fail;
} tallies[CALLS_MAX];

void sim_abort(const char *what, const char *why)
{
    fprintf(stderr, "simulated GPU: %s %s\n", what, why);
    abort();
}

void __lsan_ignore_object(const void *object) __attribute__((weak));

/* A driver's objects end with the process. Tests that care count them through live_objects. */
void *sim_calloc(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        sim_abort("calloc", "failed");
    if (__lsan_ignore_object)
        __lsan_ignore_object(memory);
    return memory;
}

static struct tally *tally_of(const char *call)
{
    size_t slot = strlen(call) * 7 % CALLS_MAX;
    while (*tallies[slot].call && strcmp(tallies[slot].call, call) != 0)
        slot = (slot + 1) % CALLS_MAX;
    if (!*tallies[slot].call)
        snprintf(tallies[slot].call, sizeof(tallies[slot].call), "%s", call);
    return &tallies[slot];
}

CUcontext sim_current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

CUcontext sim_context_of(int gpu)
{
    return &contexts[gpu];
}

CUresult sim_begin(const char *call, unsigned traits)
{
    pthread_mutex_lock(&sim_lock);
    struct tally *tally = tally_of(call);
    tally->made++;
    if (state)
        return state;
    if (tally->to_fail) {
        tally->to_fail--;
        return CUDA_ERROR_UNKNOWN;
    }
    if (traits & SIM_NEEDS_CONTEXT && !sim_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (traits & SIM_STALLS) {
        if (resident)
            sim_abort(call, "would wait for the resident kernel");
        sim_drain(call);
    }
    return CUDA_SUCCESS;
}

CUresult sim_end(CUresult result)
{
    pthread_mutex_unlock(&sim_lock);
    return result;
}

static void shut_down(void)
{
    pthread_mutex_lock(&sim_lock);
    state = CUDA_ERROR_DEINITIALIZED;
    pthread_mutex_unlock(&sim_lock);
}

static void before_fork(void)
{
    pthread_mutex_lock(&sim_lock);
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&sim_lock);
}

/* As with the real driver, the child of a process that has used the GPU cannot. */
static void after_fork_in_child(void)
{
    state = CUDA_ERROR_NOT_INITIALIZED;
    pthread_mutex_unlock(&sim_lock);
}

CUresult cuInit(unsigned flags)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (flags || (visible && !*visible))
        return CUDA_ERROR_NO_DEVICE;
    pthread_mutex_lock(&sim_lock);
    if (!started) {
        started = true;
        if (visible && !strchr(visible, ',')) {
            visible_gpus = 1;
            first_visible = *visible == '1';
        }
        state = CUDA_SUCCESS;
        sim_space_init();
        sim_streams_start();
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
        atexit(shut_down);
    }
    return sim_end(state);
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
    *text = result == CUDA_ERROR_NO_DEVICE       ? "no simulated GPU is visible"
            : result == CUDA_ERROR_DEINITIALIZED ? "the simulated driver has shut down"
                                                 : "simulated failure";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = visible_gpus;
    return sim_end(sim_begin(__func__, 0));
}

/* With CUDA_VISIBLE_DEVICES=1, a process has only the second GPU, and calls it 0. */
int sim_physical_gpu(int gpu)
{
    return gpu + first_visible;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, int gpu)
{
    *uuid = (CUuuid){{'G', 'P', 'U', (char)sim_physical_gpu(gpu)}};
    return sim_end(sim_begin(__func__, 0));
}

CUresult cuDeviceCanAccessPeer(int *can, int gpu, int peer)
{
    CUresult result = sim_begin(__func__, 0);
    *can = sim_peer_access && gpu != peer;
    return sim_end(result);
}

/* These GPUs export dma-bufs, and a NIC's writes to them need a flush. */
CUresult cuDeviceGetAttribute(int *value, unsigned attribute, int gpu)
{
    (void)gpu;
    *value = attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED ||
             attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS;
    return sim_end(sim_begin(__func__, 0));
}

CUresult cuFlushGPUDirectRDMAWrites(unsigned target, unsigned scope)
{
    (void)target, (void)scope;
    return sim_end(sim_begin(__func__, SIM_NEEDS_CONTEXT));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int gpu)
{
    CUresult result = sim_begin(__func__, 0);
    if (result || gpu < 0 || gpu >= SIM_GPUS)
        return sim_end(result ? result : CUDA_ERROR_INVALID_VALUE);
    *context = &contexts[gpu];
    contexts[gpu].active = true;
    return sim_end(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxGetState(int gpu, unsigned *flags, int *active)
{
    CUresult result = sim_begin(__func__, 0);
    *flags = contexts[gpu].flags;
    *active = contexts[gpu].active;
    return sim_end(result);
}

CUresult cuDevicePrimaryCtxSetFlags_v2(int gpu, unsigned flags)
{
    CUresult result = sim_begin(__func__, SIM_STALLS);
    if (!result)
        contexts[gpu].flags = flags;
    return sim_end(result);
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = sim_current();
    return sim_end(sim_begin(__func__, 0));
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    CUresult result = sim_begin(__func__, 0);
    if (!context)
        sim_abort(__func__, "is not simulated for NULL");
    if (!result) {
        depth += !depth;
        stack[depth - 1] = context;
    }
    return sim_end(result);
}

CUresult cuCtxGetDevice(int *gpu)
{
    CUresult result = sim_begin(__func__, SIM_NEEDS_CONTEXT);
    if (!result)
        *gpu = sim_current()->gpu;
    return sim_end(result);
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    CUresult result = sim_begin(__func__, 0);
    if (depth == STACK_MAX || !context)
        sim_abort(__func__, "got no context, or is not matched by pops");
    if (!result)
        stack[depth++] = context;
    return sim_end(result);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    CUresult result = sim_begin(__func__, SIM_NEEDS_CONTEXT);
    if (!result)
        *context = stack[--depth];
    return sim_end(result);
}

CUresult cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    static _Thread_local unsigned current;
    unsigned previous = current;
    current = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

static void set_resident(bool on)
{
    pthread_mutex_lock(&sim_lock);
    resident = on;
    pthread_mutex_unlock(&sim_lock);
}

static void set_peer_access(bool on)
{
    pthread_mutex_lock(&sim_lock);
    sim_peer_access = on;
    pthread_mutex_unlock(&sim_lock);
}

static void fail(const char *call, unsigned times)
{
    pthread_mutex_lock(&sim_lock);
    tally_of(call)->to_fail = times;
    pthread_mutex_unlock(&sim_lock);
}

static unsigned long calls(const char *call)
{
    pthread_mutex_lock(&sim_lock);
    unsigned long made = tally_of(call)->made;
    pthread_mutex_unlock(&sim_lock);
    return made;
}

static long live_objects(void)
{
    pthread_mutex_lock(&sim_lock);
    long live = sim_live_objects;
    pthread_mutex_unlock(&sim_lock);
    return live;
}

__attribute__((visibility("default"))) const struct sim_control fabctx_sim_control = {
    .alias = sim_alias,
    .set_resident = set_resident,
    .set_peer_access = set_peer_access,
    .hold_streams = sim_hold_streams,
    .fail = fail,
    .calls = calls,
    .live_objects = live_objects,
    .shut_down = shut_down,
};
