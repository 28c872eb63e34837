/* Starting the driver, streams, and the resident kernel. */
#include "core/clock.h"
#include "gpu/gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static struct gpu_driver cu;
static const struct sim_control *sim;
static CUcontext context;
static int selected;

void gpu_select(int ordinal)
{
    selected = ordinal;
}

void gpu_check(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "%s gave CUDA error %u\n", call, result);
    abort();
}

static void start(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s; tests/run supplies the simulated one\n", dlerror());
        abort();
    }
#define FIND(name, ...) cu.name = (CUresult(*)(__VA_ARGS__))dlsym(library, #name);
    FCX_CU_CALLS(FIND)
    TEST_CU_CALLS(FIND)
    TEST_CU_KERNEL_CALLS(FIND)
#undef FIND
    sim = dlsym(library, SIM_CONTROL_SYMBOL);
    if (sim && getenv("FABCTX_TEST_GPU")) {
        fprintf(stderr, "a real GPU was asked for, and libcuda.so.1 is the simulated one\n");
        abort();
    }
    GPU_CHECK(cu.cuInit(0));
    GPU_CHECK(cu.cuDevicePrimaryCtxRetain(&context, selected));
}

static void start_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
}

const struct gpu_driver *gpu_enter(void)
{
    start_once();
    GPU_CHECK(cu.cuCtxPushCurrent_v2(context));
    return &cu;
}

void gpu_leave(void)
{
    CUcontext popped;
    GPU_CHECK(cu.cuCtxPopCurrent_v2(&popped));
}

const struct sim_control *gpu_sim(void)
{
    start_once();
    return sim;
}

CUcontext gpu_current_context(void)
{
    CUcontext current;
    start_once();
    GPU_CHECK(cu.cuCtxGetCurrent(&current));
    return current;
}

CUstream gpu_stream_create(void)
{
    CUstream stream;
    GPU_CHECK(gpu_enter()->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    gpu_leave();
    return stream;
}

void gpu_stream_destroy(CUstream stream)
{
    GPU_CHECK(gpu_enter()->cuStreamDestroy_v2(stream));
    gpu_leave();
}

bool gpu_stream_is_idle(CUstream stream)
{
    CUresult result = gpu_enter()->cuStreamQuery(stream);
    gpu_leave();
    if (result != CUDA_ERROR_NOT_READY)
        gpu_check(result, "cuStreamQuery");
    return result == CUDA_SUCCESS;
}

void gpu_stream_wait(CUstream stream)
{
    int64_t deadline = fcx_now() + 60 * FCX_SECOND;
    while (!gpu_stream_is_idle(stream)) {
        if (fcx_now() > deadline)
            gpu_check(CUDA_ERROR_NOT_READY, "a minute's wait for a stream");
        sched_yield();
    }
}

void gpu_stream_capture(CUstream stream, bool capture)
{
    CUgraph graph;
    gpu_enter();
    GPU_CHECK(capture ? cu.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)
                      : cu.cuStreamEndCapture(stream, &graph));
    gpu_leave();
}

/* Sets `running`, then spins until `stop` is set or 20 s have passed, and clears `running`. */
static const char resident_ptx[] = ".version 7.0\n.target sm_52\n.address_size 64\n"
                                   ".visible .entry resident(.param .u64 flags) {\n"
                                   "  .reg .u64 base, limit, now; .reg .u32 stop; .reg .pred go;\n"
                                   "  ld.param.u64 base, [flags];\n"
                                   "  st.volatile.u32 [base], 1;\n"
                                   "  membar.sys;\n"
                                   "  mov.u64 limit, %globaltimer;\n"
                                   "  add.u64 limit, limit, 20000000000;\n"
                                   "spin:\n"
                                   "  ld.volatile.u32 stop, [base+4];\n"
                                   "  mov.u64 now, %globaltimer;\n"
                                   "  setp.eq.u32 go, stop, 0;\n"
                                   "  setp.lt.and.u64 go, now, limit, go;\n"
                                   "  @go bra spin;\n"
                                   "  st.volatile.u32 [base], 0;\n"
                                   "  ret;\n"
                                   "}\n";

static volatile struct {
    uint32_t running, stop;
} * resident_flags;
static CUstream resident_stream;

void gpu_resident_begin(CUstream stream)
{
    static CUfunction kernel;
    if (gpu_sim()) {
        sim->set_resident(true);
        return;
    }
    gpu_enter();
    if (!kernel) {
        CUmodule module;
        GPU_CHECK(cu.cuModuleLoadData(&module, resident_ptx));
        GPU_CHECK(cu.cuModuleGetFunction(&kernel, module, "resident"));
        resident_flags = (void *)gpu_alloc(GPU_PINNED, sizeof(*resident_flags)).addr;
    }
    resident_flags->running = resident_flags->stop = 0;
    resident_stream = stream;
    void *arguments[] = {&resident_flags};
    GPU_CHECK(cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
    gpu_leave();
    while (!resident_flags->running && !gpu_stream_is_idle(stream))
        sched_yield();
}

bool gpu_resident_end(void)
{
    if (gpu_sim()) {
        sim->set_resident(false);
        return true;
    }
    bool still_running = resident_flags->running;
    resident_flags->stop = 1;
    gpu_stream_wait(resident_stream);
    return still_running;
}
