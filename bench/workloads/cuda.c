#include "workloads/cuda.h"

#include <dlfcn.h>

#define THREADS_PER_BLOCK 256
/* As in cuda.h of the toolkit, which the build does not need. */
#define CU_STREAM_NON_BLOCKING 1
#define CUDA_ERROR_NOT_READY 600

static void *libcuda;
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

struct CUstream_st *cuda_stream(void)
{
    void *context = NULL;
    if (libcuda)
        return stream;
    libcuda = dlopen("libcuda.so.1", RTLD_NOW);
    if (!libcuda)
        fatal("%s; GPU memory needs NVIDIA's driver", dlerror());
    CALL("cuInit", (unsigned), 0);
    CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
    CALL("cuCtxPushCurrent_v2", (void *), context);
    CALL("cuStreamCreate", (struct CUstream_st **, unsigned), &stream, CU_STREAM_NON_BLOCKING);
    query_stream = (int (*)(struct CUstream_st *))find("cuStreamQuery");
    return stream;
}

void *cuda_allocate(size_t len)
{
    void *memory = NULL;
    cuda_stream();
    CALL("cuMemAlloc_v2", (void **, size_t), &memory, len);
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

void cuda_launch(const char *ptx, const char *name, size_t threads, void **arguments)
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
                 THREADS_PER_BLOCK, 1, 1, 0, stream, arguments, NULL));
}
