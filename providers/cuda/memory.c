/* Sharing memory: with a NIC, with the host, and with other processes. */
#include "driver.h"

#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(struct fcx_ipc_handle) == sizeof(CUipcMemHandle), "handles are copied");

/* 0 if the driver is too old to know the attribute. */
static int gpu_attribute(int gpu, unsigned attribute)
{
    int value;
    return fcx_cu.cuDeviceGetAttribute(&value, attribute, gpu) ? 0 : value;
}

static unsigned context_flags(int gpu)
{
    unsigned flags;
    int active;
    return fcx_cu.cuDevicePrimaryCtxGetState(gpu, &flags, &active) ? 0 : flags;
}

static int sync_memops(const struct fcx_memory *memory)
{
    const unsigned on = 1;
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(memory->gpu, &scope);
    if (!result)
        result = fcx_cu.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                              (uintptr_t)memory->base);
    fcx_cuda_leave(&scope);
    if (result != CUDA_ERROR_NOT_SUPPORTED)
        return fcx_cuda_status(result, "set SYNC_MEMOPS");
    if (context_flags(memory->gpu) & CU_CTX_SYNC_MEMOPS)
        return 0;
    return fcx_cu.fail(-EOPNOTSUPP,
                       "a provider's copies to mapped segments may finish late on GPU %d; use a "
                       "driver for CUDA 12.1 or later, and keep cudaDeviceSyncMemops in the "
                       "device's flags",
                       memory->gpu);
}

static bool has_sync_memops(const void *addr)
{
    unsigned on = 0;
    return !fcx_cu.cuPointerGetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, (uintptr_t)addr) &&
           on;
}

static void sync_all_memops(void)
{
    int count = 0;
    fcx_cu.cuDeviceGetCount(&count);
    for (int gpu = 0; gpu < count; gpu++) {
        unsigned flags = context_flags(gpu);
        if (!(flags & CU_CTX_SYNC_MEMOPS))
            fcx_cu.cuDevicePrimaryCtxSetFlags_v2(gpu, flags | CU_CTX_SYNC_MEMOPS);
    }
}

static int dmabuf_export(const struct fcx_memory *memory, const void *addr, size_t len,
                         size_t *offset)
{
    if (!gpu_attribute(memory->gpu, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        return -EOPNOTSUPP;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    *offset = (uintptr_t)addr % page;
    size_t whole_pages = (*offset + len + page - 1) / page * page;

    int fd = -1;
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(memory->gpu, &scope);
    if (!result)
        result = fcx_cu.cuMemGetHandleForAddressRange(&fd, (uintptr_t)addr - *offset, whole_pages,
                                                      CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    fcx_cuda_leave(&scope);
    return result ? -EOPNOTSUPP : fd;
}

static int flush_writes(int gpu)
{
    if (gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
        CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)
        return 0;
    if (!(gpu_attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
        return fcx_cu.fail(-EOPNOTSUPP,
                           "GPU %d can neither order nor flush a NIC's writes; read them from a "
                           "kernel that is launched afterwards",
                           gpu);
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(gpu, &scope);
    if (!result)
        result =
            fcx_cu.cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                              CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
    return fcx_cuda_finish(&scope, result, "flush remote writes");
}

static int alloc(int gpu, size_t len, void **addr)
{
    CUdeviceptr allocated = 0;
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(gpu, &scope);
    if (!result)
        result = fcx_cu.cuMemAlloc_v2(&allocated, len);
    *addr = (void *)(uintptr_t)allocated;
    return fcx_cuda_finish(&scope, result, "allocate GPU memory");
}

static void free_memory(int gpu, void *addr)
{
    struct fcx_cuda_scope scope;
    if (fcx_cuda_enter_gpu(gpu, &scope) == CUDA_SUCCESS)
        fcx_cu.cuMemFree_v2((uintptr_t)addr);
    fcx_cuda_leave(&scope);
}

static int pinned_alloc(int gpu, size_t len, void **addr)
{
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(gpu, &scope);
    if (!result)
        result =
            fcx_cu.cuMemHostAlloc(addr, len, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    return fcx_cuda_finish(&scope, result, "allocate pinned memory");
}

static void pinned_free(int gpu, void *addr)
{
    struct fcx_cuda_scope scope;
    if (fcx_cuda_enter_gpu(gpu, &scope) == CUDA_SUCCESS)
        fcx_cu.cuMemFreeHost(addr);
    fcx_cuda_leave(&scope);
}

static int pin(int gpu, void *addr, size_t len)
{
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(gpu, &scope);
    if (!result)
        result = fcx_cu.cuMemHostRegister_v2(
            addr, len, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    return fcx_cuda_finish(&scope, result, "pin host memory");
}

static void unpin(int gpu, void *addr)
{
    struct fcx_cuda_scope scope;
    if (fcx_cuda_enter_gpu(gpu, &scope) == CUDA_SUCCESS)
        fcx_cu.cuMemHostUnregister(addr);
    fcx_cuda_leave(&scope);
}

static int ipc_export(const struct fcx_memory *memory, struct fcx_ipc_handle *handle)
{
    CUipcMemHandle native = {{0}};
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(memory->gpu, &scope);
    if (!result)
        result = fcx_cu.cuIpcGetMemHandle(&native, (uintptr_t)memory->base);
    memcpy(handle, &native, sizeof(native));
    return fcx_cuda_finish(&scope, result, "export memory to another process");
}

static int ipc_open(int gpu, const struct fcx_ipc_handle *handle, void **base)
{
    CUipcMemHandle native;
    CUdeviceptr mapped = 0;
    struct fcx_cuda_scope scope;

    memcpy(&native, handle, sizeof(native));
    CUresult result = fcx_cuda_enter_gpu(gpu, &scope);
    if (!result)
        result = fcx_cu.cuIpcOpenMemHandle_v2(&mapped, native, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    *base = (void *)(uintptr_t)mapped;
    return fcx_cuda_finish(&scope, result, "map another process's memory");
}

static void ipc_close(int gpu, void *base)
{
    struct fcx_cuda_scope scope;
    if (fcx_cuda_enter_gpu(gpu, &scope) == CUDA_SUCCESS)
        fcx_cu.cuIpcCloseMemHandle((uintptr_t)base);
    fcx_cuda_leave(&scope);
}

void fcx_cuda_memory_slots(struct fcx_device *device)
{
    device->sync_memops = sync_memops;
    device->sync_all_memops = sync_all_memops;
    device->dmabuf_export = dmabuf_export;
    device->flush_writes = flush_writes;
    device->has_sync_memops = has_sync_memops;
    device->alloc = alloc;
    device->free = free_memory;
    device->pinned_alloc = pinned_alloc;
    device->pinned_free = pinned_free;
    device->pin = pin;
    device->unpin = unpin;
    device->ipc_export = ipc_export;
    device->ipc_open = ipc_open;
    device->ipc_close = ipc_close;
}
