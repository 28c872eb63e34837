#include "workloads/cuda.h"

#include "harness/worker.h"

#include <dlfcn.h>

#define THREADS_PER_BLOCK 256
/* As in cuda.h of the toolkit, which the build does not need. */
#define CU_STREAM_NON_BLOCKING 1
#define CUDA_ERROR_NOT_READY 600
#define CU_MEM_ALLOCATION_TYPE_PINNED 1
#define CU_MEM_LOCATION_TYPE_DEVICE 1
#define CU_MEM_ACCESS_FLAGS_PROT_READWRITE 3
#define CU_MEMHOSTALLOC_DEVICEMAP 2
/* As PyTorch's expandable segments have them. */
#define SEGMENT ((size_t)20 << 20)
#define BUSY_THREADS ((size_t)128 * THREADS_PER_BLOCK)

static void *libcuda;
static int gpu;
static struct CUstream_st *stream;
static int (*query_stream)(struct CUstream_st *);

static void check(const char *what, int error)
{
    if (error)
        fatal("%s failed with CUDA error %d", what, error);
}

static void *find(const char *name)
{
    void *function = dlsym(libcuda, name);
    if (!function)
        fatal("libcuda.so.1 has no %s; this measure needs a real GPU", name);
    return function;
}

#define CALL(name, types, ...) check(name, ((int(*) types)find(name))(__VA_ARGS__))

bool cuda_is_present(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    int (*init)(unsigned) = library ? (int (*)(unsigned))dlsym(library, "cuInit") : NULL;
    return init && init(0) == 0;
}

struct CUstream_st *cuda_stream(void)
{
    void *context = NULL;
    if (libcuda)
        return stream;
    libcuda = dlopen("libcuda.so.1", RTLD_NOW);
    if (!libcuda)
        fatal("%s; GPU memory needs NVIDIA's driver", dlerror());
    CALL("cuInit", (unsigned), 0);
    int count = 1;
    CALL("cuDeviceGetCount", (int *), &count);
    gpu = (int)(self.rank % (unsigned)count);
    CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, gpu);
    CALL("cuCtxPushCurrent_v2", (void *), context);
    CALL("cuStreamCreate", (struct CUstream_st **, unsigned), &stream, CU_STREAM_NON_BLOCKING);
    query_stream = (int (*)(struct CUstream_st *))find("cuStreamQuery");
    return stream;
}

static char *map_segments(size_t len)
{
    const struct {
        unsigned type, handle_types, location_type;
        int location;
        uint64_t rest[2];
    } properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, CU_MEM_LOCATION_TYPE_DEVICE, gpu, {0}};
    const int access[] = {CU_MEM_LOCATION_TYPE_DEVICE, gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    char *base = NULL;
    len = (len + SEGMENT - 1) / SEGMENT * SEGMENT;
    CALL("cuMemAddressReserve", (char **, size_t, size_t, void *, uint64_t), &base, len, 0, NULL,
         0);
    for (size_t offset = 0; offset < len; offset += SEGMENT) {
        uint64_t handle = 0;
        CALL("cuMemCreate", (uint64_t *, size_t, const void *, uint64_t), &handle, SEGMENT,
             &properties, 0);
        CALL("cuMemMap", (char *, size_t, size_t, uint64_t, uint64_t), base + offset, SEGMENT, 0,
             handle, 0);
    }
    CALL("cuMemSetAccess", (char *, size_t, const int *, size_t), base, len, access, 1);
    return base;
}

void *cuda_allocate(size_t len)
{
    void *memory = NULL;
    cuda_stream();
    if (settings.memory == MEMORY_CUDA_MAPPED)
        return map_segments(len);
    if (settings.memory == MEMORY_CUDA_ASYNC)
        CALL("cuMemAllocAsync", (void **, size_t, void *), &memory, len, stream);
    else
        CALL("cuMemAlloc_v2", (void **, size_t), &memory, len);
    cuda_synchronize();
    return memory;
}

void cuda_copy(void *to, const void *from, size_t len)
{
    if (len)
        CALL("cuMemcpyAsync", (void *, const void *, size_t, void *), to, from, len, stream);
    cuda_synchronize();
}

/* It spins, as cuStreamSynchronize does by default. */
void cuda_synchronize(void)
{
    int error = libcuda ? CUDA_ERROR_NOT_READY : 0;
    while (error == CUDA_ERROR_NOT_READY)
        error = query_stream(stream);
    check("the work on a stream", error);
}

static void launch_on(struct CUstream_st *on, const char *ptx, const char *name, size_t threads,
                      void **arguments)
{
    typedef int launcher(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned, void *, void **, void **);
    static launcher *launch;
    static const char *loaded;
    static void *kernel;
    if (!launch || loaded != ptx) {
        void *module = NULL;
        launch = (launcher *)find("cuLaunchKernel");
        CALL("cuModuleLoadData", (void **, const char *), &module, ptx);
        CALL("cuModuleGetFunction", (void **, void *, const char *), &kernel, module, name);
        loaded = ptx;
    }
    check("cuLaunchKernel",
          launch(kernel, (unsigned)((threads + THREADS_PER_BLOCK - 1) / THREADS_PER_BLOCK), 1, 1,
                 THREADS_PER_BLOCK, 1, 1, 0, on, arguments, NULL));
}

void cuda_launch(const char *ptx, const char *name, size_t threads, void **arguments)
{
    launch_on(stream, ptx, name, threads, arguments);
}

/* Sets `running`, and spins. One thread of each block reads `stop` every 5 ms, since more reads
 * would compete with the copies for the bus. It ends after 30 s at most. */
static const char busy_ptx[] =
    ".version 7.0\n.target sm_52\n.address_size 64\n"
    ".visible .entry busy(.param .u64 flags) {\n"
    "  .reg .u64 base, limit, now, next; .reg .u32 stop, thread; .reg .pred go, first;\n"
    "  ld.param.u64 base, [flags];\n"
    "  mov.u32 thread, %tid.x;\n"
    "  setp.eq.u32 first, thread, 0;\n"
    "  mov.u32 stop, 0;\n"
    "  @first st.volatile.u32 [base], 1;\n"
    "  mov.u64 now, %globaltimer;\n"
    "  add.u64 limit, now, 30000000000;\n"
    "look:\n"
    "  add.u64 next, now, 5000000;\n"
    "spin:\n"
    "  mov.u64 now, %globaltimer;\n"
    "  setp.lt.u64 go, now, next;\n"
    "  @go bra spin;\n"
    "  @first ld.volatile.u32 stop, [base+4];\n"
    "  setp.eq.u32 go, stop, 0;\n"
    "  setp.lt.and.u64 go, now, limit, go;\n"
    "  bar.red.and.pred go, 0, go;\n"
    "  @go bra look;\n"
    "  ret;\n"
    "}\n";

static volatile struct {
    uint32_t running, stop;
} * busy_flags;
static struct CUstream_st *busy_stream;

void cuda_begin_kernel(void)
{
    if (!busy_flags) {
        CALL("cuMemHostAlloc", (void *, size_t, unsigned), (void *)&busy_flags, sizeof(*busy_flags),
             CU_MEMHOSTALLOC_DEVICEMAP);
        CALL("cuStreamCreate", (struct CUstream_st **, unsigned), &busy_stream,
             CU_STREAM_NON_BLOCKING);
    }
    busy_flags->running = busy_flags->stop = 0;
    launch_on(busy_stream, busy_ptx, "busy", BUSY_THREADS, (void *[]){(void *)&busy_flags});
    while (!busy_flags->running && query_stream(busy_stream) == CUDA_ERROR_NOT_READY)
        continue;
}

void cuda_end_kernel(void)
{
    if (query_stream(busy_stream) != CUDA_ERROR_NOT_READY)
        fatal("the kernel has ended before the measure; give a lower --round-ms");
    busy_flags->stop = 1;
    CALL("cuStreamSynchronize", (struct CUstream_st *), busy_stream);
}
