/* The driver calls that only tests make, declared and checked as in the back end's driver_api.h. */
#ifndef TESTS_GPU_TEST_API_H
#define TESTS_GPU_TEST_API_H

#include "../../providers/cuda/driver_api.h"

#ifndef CUDA_VERSION
typedef struct CUgraph_st *CUgraph;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct {
    unsigned type;
    int id;
} CUmemLocation;
typedef struct {
    unsigned type, requestedHandleTypes;
    CUmemLocation location;
    void *win32HandleMetaData;
    struct {
        unsigned char compressionType, gpuDirectRDMACapable, rest[6];
    } allocFlags;
} CUmemAllocationProp;
typedef struct {
    CUmemLocation location;
    unsigned flags;
} CUmemAccessDesc;
#endif

_Static_assert(sizeof(CUmemAllocationProp) == 32 && sizeof(CUmemAccessDesc) == 12 &&
                   offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable) == 25,
               "the driver's layout");

FCX_CU_CONSTANT(CUDA_ERROR_INVALID_VALUE, 1);
FCX_CU_CONSTANT(CUDA_ERROR_NOT_INITIALIZED, 3);
FCX_CU_CONSTANT(CUDA_ERROR_NO_DEVICE, 100);
FCX_CU_CONSTANT(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217);
FCX_CU_CONSTANT(CUDA_ERROR_INVALID_HANDLE, 400);
FCX_CU_CONSTANT(CUDA_ERROR_UNKNOWN, 999);
FCX_CU_CONSTANT(CU_MEM_ATTACH_GLOBAL, 1);
FCX_CU_CONSTANT(CU_MEM_ALLOCATION_TYPE_PINNED, 1);
FCX_CU_CONSTANT(CU_MEM_LOCATION_TYPE_DEVICE, 1);
FCX_CU_CONSTANT(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3);
FCX_CU_CONSTANT(CU_STREAM_CAPTURE_MODE_GLOBAL, 0);
FCX_CU_CONSTANT(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1);

#define TEST_CU_CALLS(CALL)                                                                        \
    CALL(cuMemAllocManaged, CUdeviceptr *, size_t, unsigned)                                       \
    CALL(cuMemAllocAsync, CUdeviceptr *, size_t, CUstream)                                         \
    CALL(cuMemFreeAsync, CUdeviceptr, CUstream)                                                    \
    CALL(cuMemAddressReserve, CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)      \
    CALL(cuMemAddressFree, CUdeviceptr, size_t)                                                    \
    CALL(cuMemCreate, unsigned long long *, size_t, const CUmemAllocationProp *,                   \
         unsigned long long)                                                                       \
    CALL(cuMemRelease, unsigned long long)                                                         \
    CALL(cuMemMap, CUdeviceptr, size_t, size_t, unsigned long long, unsigned long long)            \
    CALL(cuMemUnmap, CUdeviceptr, size_t)                                                          \
    CALL(cuMemSetAccess, CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)                     \
    CALL(cuStreamQuery, CUstream)                                                                  \
    CALL(cuStreamBeginCapture_v2, CUstream, unsigned)                                              \
    CALL(cuStreamEndCapture, CUstream, CUgraph *)                                                  \
    CALL(cuLaunchHostFunc, CUstream, void (*)(void *), void *)

/* The simulated device runs no kernels, has no fixed size, and lacks these. */
#define TEST_CU_KERNEL_CALLS(CALL)                                                                 \
    CALL(cuMemGetInfo_v2, size_t *, size_t *)                                                      \
    CALL(cuModuleLoadData, CUmodule *, const void *)                                               \
    CALL(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                \
    CALL(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,   \
         unsigned, CUstream, void **, void **)

#ifdef CUDA_VERSION
TEST_CU_CALLS(FCX_CU_PROTOTYPE)
TEST_CU_KERNEL_CALLS(FCX_CU_PROTOTYPE)
#endif

#endif
