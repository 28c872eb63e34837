/* Loading the driver, and entering its contexts. */
#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define GPU_MAX 64

struct fcx_cuda_driver fcx_cu;

static struct fcx_device vtable;
static int gpu_count;
static uint64_t gpu_ids[GPU_MAX];
/* Retained for good: releasing the last reference would wait for the GPU and free its memory. */
static _Atomic(CUcontext) primary[GPU_MAX];

static const char *explain(CUresult result)
{
    const char *text = NULL;
    fcx_cu.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

int fcx_cuda_status(CUresult result, const char *action)
{
    if (result == CUDA_SUCCESS)
        return 0;
    int status = result == CUDA_ERROR_OUT_OF_MEMORY   ? -ENOMEM
                 : result == CUDA_ERROR_DEINITIALIZED ? -ESHUTDOWN
                                                      : -EIO;
    return fcx_cu.fail(status, "CUDA failed to %s: %s (error %u)", action, explain(result), result);
}

static void begin_scope(struct fcx_cuda_scope *scope)
{
    /* In any other mode our calls would fail, and spoil the graph, while some stream is being
     * captured. */
    *scope = (struct fcx_cuda_scope){.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    fcx_cu.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
}

static CUresult make_current(CUcontext context, struct fcx_cuda_scope *scope)
{
    CUcontext current;
    CUresult result = fcx_cu.cuCtxGetCurrent(&current);
    if (result || current == context)
        return result;
    result = fcx_cu.cuCtxPushCurrent_v2(context);
    scope->pushed = result == CUDA_SUCCESS;
    return result;
}

CUresult fcx_cuda_enter(CUcontext context, struct fcx_cuda_scope *scope)
{
    begin_scope(scope);
    return make_current(context, scope);
}

CUresult fcx_cuda_enter_gpu(int gpu, struct fcx_cuda_scope *scope)
{
    begin_scope(scope);
    if (gpu < 0 || gpu >= gpu_count)
        return CUDA_ERROR_INVALID_CONTEXT;
    CUcontext context = atomic_load_explicit(&primary[gpu], memory_order_acquire);
    if (!context) {
        CUresult result = fcx_cu.cuDevicePrimaryCtxRetain(&context, gpu);
        if (result)
            return result;
        atomic_store_explicit(&primary[gpu], context, memory_order_release);
    }
    return make_current(context, scope);
}

void fcx_cuda_leave(struct fcx_cuda_scope *scope)
{
    CUcontext popped;
    if (scope->pushed)
        fcx_cu.cuCtxPopCurrent_v2(&popped);
    fcx_cu.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
}

int fcx_cuda_finish(struct fcx_cuda_scope *scope, CUresult result, const char *action)
{
    fcx_cuda_leave(scope);
    return fcx_cuda_status(result, action);
}

static int default_gpu(void)
{
    int gpu;
    if (fcx_cu.cuCtxGetDevice(&gpu) == CUDA_SUCCESS)
        return gpu;
    for (gpu = 0; gpu < gpu_count; gpu++) {
        unsigned flags;
        int active;
        if (fcx_cu.cuDevicePrimaryCtxGetState(gpu, &flags, &active) == CUDA_SUCCESS && active)
            return gpu;
    }
    return 0;
}

static uint64_t gpu_id(int gpu)
{
    return gpu_ids[gpu];
}

/* A GPU that is hidden from this process may still be within reach. */
static bool may_reach(uint64_t id, int gpu)
{
    int can = 1;
    for (int other = 0; other < gpu_count; other++)
        if (gpu_ids[other] == id && other != gpu)
            fcx_cu.cuDeviceCanAccessPeer(&can, other, gpu);
    return can;
}

static void bind_context(int gpu)
{
    CUcontext current;
    if (fcx_cu.cuCtxGetCurrent(&current) || current)
        return;
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(gpu, &scope);
    fcx_cuda_leave(&scope);
    if (!result)
        fcx_cu.cuCtxSetCurrent(atomic_load_explicit(&primary[gpu], memory_order_acquire));
}

/* Ordinals differ between processes, and the instances of a partitioned GPU have a UUID each. */
static void read_gpu_ids(void)
{
    for (int gpu = 0; gpu < gpu_count; gpu++) {
        CUuuid uuid = {{0}};
        uint64_t halves[2];
        fcx_cu.cuDeviceGetUuid_v2(&uuid, gpu);
        memcpy(halves, &uuid, sizeof(halves));
        gpu_ids[gpu] = (halves[0] ^ halves[1]) << 1 | 1;
    }
}

/* Returns the name of a call that the driver lacks, or NULL. */
static const char *find_calls(void *library)
{
    const char *missing = NULL;
#define FIND(name, ...)                                                                            \
    fcx_cu.name = (CUresult(*)(__VA_ARGS__))dlsym(library, #name);                                 \
    missing = fcx_cu.name ? missing : #name;
    FCX_CU_CALLS(FIND)
#undef FIND
    return missing;
}

static int load(fcx_fail_fn *fail)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(-EOPNOTSUPP,
                    "FABCTX_DEVICE needs an NVIDIA GPU, and its driver is not here (%s); install "
                    "the driver, or do not ask for the feature",
                    dlerror());
    const char *missing = find_calls(library);
    if (missing)
        return fail(-EOPNOTSUPP,
                    "FABCTX_DEVICE needs a driver for CUDA 11.7 or later, and this one lacks %s; "
                    "upgrade it",
                    missing);
    CUresult result = fcx_cu.cuInit(0);
    if (!result)
        result = fcx_cu.cuDeviceGetCount(&gpu_count);
    if (result || gpu_count == 0)
        return fail(-EOPNOTSUPP,
                    "FABCTX_DEVICE needs an NVIDIA GPU, and CUDA offers none (%s); check "
                    "nvidia-smi and CUDA_VISIBLE_DEVICES, or do not ask for the feature",
                    explain(result));
    if (gpu_count > GPU_MAX)
        return fail(-EOPNOTSUPP,
                    "CUDA offers %d GPUs, and the limit is %d; set CUDA_VISIBLE_DEVICES", gpu_count,
                    GPU_MAX);

    fcx_cu.fail = fail;
    read_gpu_ids();
    vtable.default_gpu = default_gpu;
    vtable.gpu_id = gpu_id;
    vtable.may_reach = may_reach;
    vtable.bind_context = bind_context;
    fcx_cuda_shared_slots(&vtable);
    fcx_cuda_pointer_slots(&vtable);
    fcx_cuda_memory_slots(&vtable);
    fcx_cuda_stream_slots(&vtable);
    return 0;
}

int fcx_device_open(fcx_fail_fn *fail, const struct fcx_device **device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    int status = fcx_cu.fail ? 0 : load(fail);
    pthread_mutex_unlock(&lock);
    *device = status ? NULL : &vtable;
    return status;
}
