/* The simulated driver's allocations, their attributes, and sharing them. */
#include "sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static CUresult allocate(const char *call, enum sim_kind kind, uintptr_t base, size_t len,
                         CUdeviceptr *addr)
{
    CUresult result = sim_begin(call, SIM_NEEDS_CONTEXT);
    if (result || len == 0 || (base && sim_block_at(base)))
        return sim_end(result ? result : CUDA_ERROR_INVALID_VALUE);
    struct sim_block *block = sim_block_add(kind, base, len);
    if (!block)
        return sim_end(CUDA_ERROR_OUT_OF_MEMORY);
    if (kind == SIM_SEGMENT)
        block->reservation = sim_reservation_at(base);
    *addr = block->base;
    return sim_end(CUDA_SUCCESS);
}

/* `kinds` has a bit for each kind that the call frees. */
static CUresult release(const char *call, unsigned traits, unsigned kinds, uintptr_t addr)
{
    CUresult result = sim_begin(call, SIM_NEEDS_CONTEXT | traits);
    struct sim_block *block =
        kinds == 1u << SIM_RESERVED ? sim_reservation_at(addr) : sim_block_at(addr);
    if (result)
        return sim_end(result);
    if (!block || block->base != addr || !(kinds & 1u << block->kind))
        sim_abort(call, "got a pointer that is not its to free");
    sim_block_remove(block);
    return sim_end(CUDA_SUCCESS);
}

CUresult cuMemAlloc_v2(CUdeviceptr *addr, size_t len)
{
    return allocate(__func__, SIM_PLAIN, 0, len, addr);
}

CUresult cuMemAllocManaged(CUdeviceptr *addr, size_t len, unsigned flags)
{
    (void)flags;
    return allocate(__func__, SIM_MANAGED, 0, len, addr);
}

CUresult cuMemFree_v2(CUdeviceptr addr)
{
    return release(__func__, SIM_STALLS, 1u << SIM_PLAIN | 1u << SIM_MANAGED, addr);
}

CUresult cuMemAllocAsync(CUdeviceptr *addr, size_t len, CUstream stream)
{
    (void)stream;
    return allocate(__func__, SIM_POOL, 0, len, addr);
}

CUresult cuMemFreeAsync(CUdeviceptr addr, CUstream stream)
{
    (void)stream;
    return release(__func__, 0, 1u << SIM_POOL, addr);
}

CUresult cuMemAddressReserve(CUdeviceptr *addr, size_t len, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)alignment, (void)hint, (void)flags;
    return allocate(__func__, SIM_RESERVED, 0, len, addr);
}

CUresult cuMemAddressFree(CUdeviceptr addr, size_t len)
{
    (void)len;
    return release(__func__, 0, 1u << SIM_RESERVED, addr);
}

/* A segment gets its memory when it is mapped, so its handle stands for nothing. */
CUresult cuMemCreate(unsigned long long *handle, size_t len, const CUmemAllocationProp *properties,
                     unsigned long long flags)
{
    (void)properties, (void)flags;
    *handle = len;
    return sim_end(sim_begin(__func__, 0));
}

CUresult cuMemRelease(unsigned long long handle)
{
    (void)handle;
    return sim_end(sim_begin(__func__, 0));
}

CUresult cuMemSetAccess(CUdeviceptr addr, size_t len, const CUmemAccessDesc *access, size_t count)
{
    (void)addr, (void)len, (void)access, (void)count;
    return sim_end(sim_begin(__func__, 0));
}

CUresult cuMemMap(CUdeviceptr addr, size_t len, size_t offset, unsigned long long handle,
                  unsigned long long flags)
{
    (void)offset, (void)handle, (void)flags;
    return allocate(__func__, SIM_SEGMENT, addr, len, &addr);
}

CUresult cuMemUnmap(CUdeviceptr addr, size_t len)
{
    (void)len;
    return release(__func__, 0, 1u << SIM_SEGMENT, addr);
}

CUresult cuMemHostAlloc(void **addr, size_t len, unsigned flags)
{
    CUdeviceptr base = 0;
    CUresult result = allocate(__func__, SIM_PINNED, 0, len, &base);
    (void)flags;
    *addr = (void *)(uintptr_t)base;
    return result;
}

CUresult cuMemFreeHost(void *addr)
{
    return release(__func__, SIM_STALLS, 1u << SIM_PINNED, (uintptr_t)addr);
}

CUresult cuMemHostRegister_v2(void *addr, size_t len, unsigned flags)
{
    CUdeviceptr base;
    (void)flags;
    return allocate(__func__, SIM_REGISTERED, (uintptr_t)addr, len, &base);
}

CUresult cuMemHostUnregister(void *addr)
{
    return release(__func__, SIM_STALLS, 1u << SIM_REGISTERED, (uintptr_t)addr);
}

static void store_attribute(void *out, unsigned attribute, const struct sim_block *block,
                            CUdeviceptr addr)
{
    enum sim_kind kind = block->kind;
    const struct sim_block *range = block->reservation ? block->reservation : block;
    unsigned *word = out;
    unsigned long long *wide = out;

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)out =
            kind == SIM_SEGMENT || kind == SIM_POOL ? NULL : sim_context_of(block->gpu);
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(void **)out = kind == SIM_POOL ? sim_context_of(block->gpu) : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *word = kind == SIM_PINNED || kind == SIM_REGISTERED ? CU_MEMORYTYPE_HOST
                                                             : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *word = block->sync_memops;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *word = kind == SIM_MANAGED;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *word = (unsigned)block->gpu;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *word = kind == SIM_PLAIN;
        break;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        *word = kind == SIM_PLAIN || kind == SIM_SEGMENT;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *wide = addr;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *wide = block->id;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *wide = range->base;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)out = range->size;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        *wide = block->base;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        *(size_t *)out = block->size;
        break;
    default:
        sim_abort("a pointer attribute", "is not simulated");
    }
}

CUresult cuPointerGetAttribute(void *out, unsigned attribute, CUdeviceptr addr)
{
    CUresult result = sim_begin(__func__, 0);
    const struct sim_block *block = sim_block_at(addr);
    if (result || !block)
        return sim_end(result ? result : CUDA_ERROR_INVALID_VALUE);
    store_attribute(out, attribute, block, addr);
    return sim_end(CUDA_SUCCESS);
}

/* Unlike the call above, this one succeeds on an address that the driver does not know. */
CUresult cuPointerGetAttributes(unsigned count, unsigned *attributes, void **out, CUdeviceptr addr)
{
    CUresult result = sim_begin(__func__, 0);
    const struct sim_block *block = result ? NULL : sim_block_at(addr);
    for (unsigned i = 0; block && i < count; i++)
        store_attribute(out[i], attributes[i], block, addr);
    return sim_end(result);
}

CUresult cuPointerSetAttribute(const void *value, unsigned attribute, CUdeviceptr addr)
{
    CUresult result = sim_begin(__func__, 0);
    struct sim_block *block = sim_block_at(addr);
    if (result || !block || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return sim_end(result ? result : CUDA_ERROR_INVALID_VALUE);
    if (block->kind == SIM_SEGMENT)
        return sim_end(CUDA_ERROR_NOT_SUPPORTED);
    block->sync_memops = *(const unsigned *)value;
    return sim_end(CUDA_SUCCESS);
}

CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr addr, size_t len, unsigned type,
                                       unsigned long long flags)
{
    CUresult result = sim_begin(__func__, SIM_NEEDS_CONTEXT);
    const struct sim_block *block = sim_block_at(addr);
    (void)type, (void)flags;
    if (result || !block || (addr | len) % (size_t)sysconf(_SC_PAGESIZE) ||
        (block->kind != SIM_PLAIN && block->kind != SIM_SEGMENT))
        return sim_end(result ? result : CUDA_ERROR_INVALID_VALUE);
    *(int *)fd = fcntl(sim_space_fd(), F_DUPFD_CLOEXEC, 0);
    return sim_end(*(int *)fd < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS);
}

struct shared_block {
    int pid, fd, gpu;
    size_t offset, size;
    unsigned long long id;
};

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr addr)
{
    CUresult result = sim_begin(__func__, SIM_NEEDS_CONTEXT);
    const struct sim_block *block = sim_block_at(addr);
    if (result || !block || block->kind != SIM_PLAIN)
        return sim_end(result ? result : CUDA_ERROR_INVALID_VALUE);
    struct shared_block shared = {
        getpid(),    sim_space_fd(), sim_physical_gpu(block->gpu), sim_space_offset(block->base),
        block->size, block->id};
    memset(handle, 0, sizeof(*handle));
    memcpy(handle, &shared, sizeof(shared));
    return sim_end(CUDA_SUCCESS);
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *addr, CUipcMemHandle handle, unsigned flags)
{
    struct shared_block shared;
    char path[64];

    (void)flags;
    memcpy(&shared, &handle, sizeof(shared));
    CUresult result = sim_begin(__func__, SIM_NEEDS_CONTEXT);
    if (result || shared.pid == getpid())
        return sim_end(result ? result : CUDA_ERROR_INVALID_CONTEXT);
    if (shared.gpu != sim_physical_gpu(sim_current()->gpu) && !sim_peer_access)
        return sim_end(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", shared.pid, shared.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return sim_end(CUDA_ERROR_INVALID_HANDLE);
    const struct sim_block *block = sim_block_add(SIM_IMPORTED, 0, shared.size);
    if (block) {
        sim_block_back(block, fd, shared.offset);
        *addr = block->base;
    }
    close(fd);
    return sim_end(block ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr addr)
{
    return release(__func__, SIM_STALLS, 1u << SIM_IMPORTED, addr);
}
