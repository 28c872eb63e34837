/* The part of the CUDA driver's binary interface that we use, so that building needs no toolkit.
 * Where cuda.h is found, `make tests` reads this after it, and any difference is an error. */
#ifndef FCX_CUDA_DRIVER_API_H
#define FCX_CUDA_DRIVER_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef CUDA_VERSION
#define FCX_CU_CONSTANT(name, value) _Static_assert((name) == (value), #name)
#else
#define FCX_CU_CONSTANT(name, value)                                                               \
    enum {                                                                                         \
        name = (value) /* NOLINT(bugprone-macro-parentheses) */                                    \
    }
typedef unsigned CUresult;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct {
    char reserved[64];
} CUipcMemHandle;
typedef struct {
    char bytes[16];
} CUuuid;
typedef struct {
    size_t srcXInBytes, srcY;
    unsigned srcMemoryType;
    const void *srcHost;
    CUdeviceptr srcDevice;
    void *srcArray;
    size_t srcPitch, dstXInBytes, dstY;
    unsigned dstMemoryType;
    void *dstHost;
    CUdeviceptr dstDevice;
    void *dstArray;
    size_t dstPitch, WidthInBytes, Height;
} CUDA_MEMCPY2D;
#endif

_Static_assert(sizeof(CUipcMemHandle) == 64 && sizeof(CUDA_MEMCPY2D) == 128 &&
                   offsetof(CUDA_MEMCPY2D, srcHost) == 24 &&
                   offsetof(CUDA_MEMCPY2D, srcPitch) == 48 &&
                   offsetof(CUDA_MEMCPY2D, dstDevice) == 88 &&
                   offsetof(CUDA_MEMCPY2D, dstPitch) == 104,
               "the driver's layout");

FCX_CU_CONSTANT(CUDA_SUCCESS, 0);
FCX_CU_CONSTANT(CUDA_ERROR_OUT_OF_MEMORY, 2);
FCX_CU_CONSTANT(CUDA_ERROR_DEINITIALIZED, 4);
FCX_CU_CONSTANT(CUDA_ERROR_INVALID_CONTEXT, 201);
FCX_CU_CONSTANT(CUDA_ERROR_NOT_READY, 600);
FCX_CU_CONSTANT(CUDA_ERROR_NOT_SUPPORTED, 801);
FCX_CU_CONSTANT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906);
FCX_CU_CONSTANT(CU_MEMORYTYPE_HOST, 1);
FCX_CU_CONSTANT(CU_MEMORYTYPE_DEVICE, 2);
FCX_CU_CONSTANT(CU_MEMORYTYPE_UNIFIED, 4);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_CONTEXT, 1);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, 15);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, 17);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, 18);
FCX_CU_CONSTANT(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, 19);
FCX_CU_CONSTANT(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117);
FCX_CU_CONSTANT(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118);
FCX_CU_CONSTANT(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124);
FCX_CU_CONSTANT(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100);
FCX_CU_CONSTANT(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1);
FCX_CU_CONSTANT(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0);
FCX_CU_CONSTANT(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100);
FCX_CU_CONSTANT(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1);
FCX_CU_CONSTANT(CU_CTX_SYNC_MEMOPS, 0x80);
FCX_CU_CONSTANT(CU_MEMHOSTALLOC_PORTABLE, 1);
FCX_CU_CONSTANT(CU_MEMHOSTALLOC_DEVICEMAP, 2);
FCX_CU_CONSTANT(CU_MEMHOSTREGISTER_PORTABLE, 1);
FCX_CU_CONSTANT(CU_MEMHOSTREGISTER_DEVICEMAP, 2);
FCX_CU_CONSTANT(CU_STREAM_NON_BLOCKING, 1);
FCX_CU_CONSTANT(CU_STREAM_WAIT_VALUE_GEQ, 0);
FCX_CU_CONSTANT(CU_STREAM_CAPTURE_STATUS_NONE, 0);
FCX_CU_CONSTANT(CU_STREAM_CAPTURE_MODE_RELAXED, 2);
FCX_CU_CONSTANT(CU_EVENT_DISABLE_TIMING, 2);
FCX_CU_CONSTANT(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1);

/* Every driver from CUDA 11.7 on has these. */
#define FCX_CU_CALLS(CALL)                                                                         \
    CALL(cuInit, unsigned)                                                                         \
    CALL(cuGetErrorString, CUresult, const char **)                                                \
    CALL(cuDeviceGetCount, int *)                                                                  \
    CALL(cuDeviceGetAttribute, int *, unsigned, int)                                               \
    CALL(cuDeviceGetUuid_v2, CUuuid *, int)                                                        \
    CALL(cuDeviceCanAccessPeer, int *, int, int)                                                   \
    CALL(cuDevicePrimaryCtxRetain, CUcontext *, int)                                               \
    CALL(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                                       \
    CALL(cuDevicePrimaryCtxSetFlags_v2, int, unsigned)                                             \
    CALL(cuCtxGetCurrent, CUcontext *)                                                             \
    CALL(cuCtxSetCurrent, CUcontext)                                                               \
    CALL(cuCtxGetDevice, int *)                                                                    \
    CALL(cuCtxPushCurrent_v2, CUcontext)                                                           \
    CALL(cuCtxPopCurrent_v2, CUcontext *)                                                          \
    CALL(cuThreadExchangeStreamCaptureMode, unsigned *)                                            \
    CALL(cuPointerGetAttribute, void *, unsigned, CUdeviceptr)                                     \
    CALL(cuPointerGetAttributes, unsigned, unsigned *, void **, CUdeviceptr)                       \
    CALL(cuPointerSetAttribute, const void *, unsigned, CUdeviceptr)                               \
    CALL(cuMemGetHandleForAddressRange, void *, CUdeviceptr, size_t, unsigned, unsigned long long) \
    CALL(cuFlushGPUDirectRDMAWrites, unsigned, unsigned)                                           \
    CALL(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                     \
    CALL(cuMemFree_v2, CUdeviceptr)                                                                \
    CALL(cuMemHostAlloc, void **, size_t, unsigned)                                                \
    CALL(cuMemFreeHost, void *)                                                                    \
    CALL(cuMemHostRegister_v2, void *, size_t, unsigned)                                           \
    CALL(cuMemHostUnregister, void *)                                                              \
    CALL(cuStreamCreate, CUstream *, unsigned)                                                     \
    CALL(cuStreamDestroy_v2, CUstream)                                                             \
    CALL(cuStreamGetCtx, CUstream, CUcontext *)                                                    \
    CALL(cuStreamIsCapturing, CUstream, unsigned *)                                                \
    CALL(cuStreamWriteValue32_v2, CUstream, CUdeviceptr, uint32_t, unsigned)                       \
    CALL(cuStreamWaitValue32_v2, CUstream, CUdeviceptr, uint32_t, unsigned)                        \
    CALL(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                                \
    CALL(cuMemcpy2DAsync_v2, const CUDA_MEMCPY2D *, CUstream)                                      \
    CALL(cuEventCreate, CUevent *, unsigned)                                                       \
    CALL(cuEventDestroy_v2, CUevent)                                                               \
    CALL(cuEventRecord, CUevent, CUstream)                                                         \
    CALL(cuEventQuery, CUevent)                                                                    \
    CALL(cuIpcGetMemHandle, CUipcMemHandle *, CUdeviceptr)                                         \
    CALL(cuIpcOpenMemHandle_v2, CUdeviceptr *, CUipcMemHandle, unsigned)                           \
    CALL(cuIpcCloseMemHandle, CUdeviceptr)

#define FCX_CU_PROTOTYPE(name, ...) CUresult name(__VA_ARGS__);
#define FCX_CU_POINTER(name, ...) CUresult (*(name))(__VA_ARGS__);

#ifdef CUDA_VERSION
FCX_CU_CALLS(FCX_CU_PROTOTYPE)
#endif

#endif
