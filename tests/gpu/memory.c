/* Allocating, filling and reading memory of each kind. */
#include "gpu/gpu.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Patterns go through a buffer of this size, so that a huge range needs no second copy. */
#define PIECE ((size_t)4 << 20)

static CUstream own_stream;

static void create_own_stream(void)
{
    own_stream = gpu_stream_create();
}

static CUstream stream(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_own_stream);
    return own_stream;
}

const char *gpu_kind_name(enum gpu_kind kind)
{
    static const char *const names[GPU_KINDS] = {"plain",   "pool",   "segments",
                                                 "managed", "pinned", "host"};
    return names[kind];
}

static char *host_alloc(size_t len)
{
    char *addr = malloc(len ? len : 1);
    if (!addr)
        abort();
    return addr;
}

static size_t whole_segments(size_t len)
{
    return (len + GPU_SEGMENT - 1) / GPU_SEGMENT * GPU_SEGMENT;
}

static void map_segment(const struct gpu_driver *cu, CUdeviceptr addr)
{
    const CUmemLocation first_gpu = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    const CUmemAccessDesc access = {first_gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = first_gpu,
                                      .allocFlags.gpuDirectRDMACapable = 1};
    unsigned long long handle;

    if (cu->cuMemCreate(&handle, GPU_SEGMENT, &properties, 0)) {
        properties.allocFlags.gpuDirectRDMACapable = 0;
        GPU_CHECK(cu->cuMemCreate(&handle, GPU_SEGMENT, &properties, 0));
    }
    GPU_CHECK(cu->cuMemMap(addr, GPU_SEGMENT, 0, handle, 0));
    GPU_CHECK(cu->cuMemRelease(handle));
    GPU_CHECK(cu->cuMemSetAccess(addr, GPU_SEGMENT, &access, 1));
}

struct gpu_buffer gpu_alloc(enum gpu_kind kind, size_t len)
{
    if (kind == GPU_HOST)
        return (struct gpu_buffer){host_alloc(len), len, kind};
    const struct gpu_driver *cu = gpu_enter();
    size_t size = len ? len : 1;
    CUdeviceptr addr = 0;
    void *pinned = NULL;

    switch (kind) {
    case GPU_POOL:
        GPU_CHECK(cu->cuMemAllocAsync(&addr, size, stream()));
        gpu_stream_wait(stream());
        break;
    case GPU_SEGMENTS:
        /* One segment more stays unmapped, as the rest of a growing allocator's range does. */
        GPU_CHECK(cu->cuMemAddressReserve(&addr, whole_segments(size) + GPU_SEGMENT, 0, 0, 0));
        for (size_t offset = 0; offset < size; offset += GPU_SEGMENT)
            map_segment(cu, addr + offset);
        break;
    case GPU_MANAGED:
        GPU_CHECK(cu->cuMemAllocManaged(&addr, size, CU_MEM_ATTACH_GLOBAL));
        break;
    case GPU_PINNED:
        GPU_CHECK(cu->cuMemHostAlloc(&pinned, size, CU_MEMHOSTALLOC_DEVICEMAP));
        addr = (uintptr_t)pinned;
        break;
    default:
        GPU_CHECK(cu->cuMemAlloc_v2(&addr, size));
    }
    gpu_leave();
    return (struct gpu_buffer){(char *)(uintptr_t)addr, len, kind};
}

void gpu_free(struct gpu_buffer buffer)
{
    if (buffer.kind == GPU_HOST) {
        free(buffer.addr);
        return;
    }
    const struct gpu_driver *cu = gpu_enter();
    size_t size = buffer.len ? buffer.len : 1;
    CUdeviceptr addr = (uintptr_t)buffer.addr;

    switch (buffer.kind) {
    case GPU_POOL:
        GPU_CHECK(cu->cuMemFreeAsync(addr, stream()));
        gpu_stream_wait(stream());
        break;
    case GPU_SEGMENTS:
        for (size_t offset = 0; offset < size; offset += GPU_SEGMENT)
            GPU_CHECK(cu->cuMemUnmap(addr + offset, GPU_SEGMENT));
        GPU_CHECK(cu->cuMemAddressFree(addr, whole_segments(size) + GPU_SEGMENT));
        break;
    case GPU_PINNED:
        GPU_CHECK(cu->cuMemFreeHost(buffer.addr));
        break;
    default:
        GPU_CHECK(cu->cuMemFree_v2(addr));
    }
    gpu_leave();
}

void gpu_remap_segment(struct gpu_buffer buffer, size_t index)
{
    const struct gpu_driver *cu = gpu_enter();
    CUdeviceptr addr = (uintptr_t)buffer.addr + index * GPU_SEGMENT;
    GPU_CHECK(cu->cuMemUnmap(addr, GPU_SEGMENT));
    map_segment(cu, addr);
    gpu_leave();
}

size_t gpu_free_bytes(void)
{
    size_t left = 0, total;
    if (!gpu_sim()) {
        GPU_CHECK(gpu_enter()->cuMemGetInfo_v2(&left, &total));
        gpu_leave();
    }
    return left;
}

bool gpu_has_sync_memops(const void *addr)
{
    unsigned set = 0;
    gpu_enter()->cuPointerGetAttribute(&set, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, (uintptr_t)addr);
    gpu_leave();
    return set;
}

void gpu_copy(void *to, const void *from, size_t len)
{
    if (len == 0)
        return;
    GPU_CHECK(gpu_enter()->cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, len, stream()));
    gpu_leave();
    gpu_stream_wait(stream());
}

/* Every word differs, so that a piece in the wrong place shows. `offset` is a multiple of 8. */
static void write_pattern(char *out, size_t offset, size_t len, uint64_t seed)
{
    for (size_t i = 0; i < len; i += 8) {
        uint64_t word = (offset + i + (seed + 1) * 0x100000001b3u) * 0x9e3779b97f4a7c15u;
        if (len - i >= 8)
            memcpy(out + i, &word, 8);
        else
            memcpy(out + i, &word, len - i);
    }
}

static size_t piece_of(size_t rest)
{
    return rest < PIECE ? rest : PIECE;
}

void gpu_fill(void *addr, size_t len, uint64_t seed)
{
    char *pattern = host_alloc(piece_of(len));
    for (size_t done = 0; done < len; done += PIECE) {
        write_pattern(pattern, done, piece_of(len - done), seed);
        gpu_copy((char *)addr + done, pattern, piece_of(len - done));
    }
    free(pattern);
}

bool gpu_holds(const void *addr, size_t len, uint64_t seed)
{
    char *pattern = host_alloc(piece_of(len)), *found = host_alloc(piece_of(len));
    bool same = true;
    for (size_t done = 0; done < len && same; done += PIECE) {
        write_pattern(pattern, done, piece_of(len - done), seed);
        gpu_copy(found, (const char *)addr + done, piece_of(len - done));
        same = memcmp(found, pattern, piece_of(len - done)) == 0;
    }
    free(pattern);
    free(found);
    return same;
}
