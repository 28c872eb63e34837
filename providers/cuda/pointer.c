/* Finding out what lies under a pointer. */
#include "core/compiler.h"
#include "core/readable.h"
#include "driver.h"

#include <stdatomic.h>

/* CUDA reserves addresses in aligned blocks of 2 MiB or more, which hold no plain host memory. */
#define BLOCK_SHIFT 21
#define KNOWN_BLOCKS 4096

/* What the driver says about one address. It leaves what does not apply at zero. */
struct attributes {
    unsigned type, managed, ipc, rdma;
    int gpu;
    unsigned long long id;
    CUdeviceptr gpu_address, range, mapping;
    size_t range_size, mapping_size;
    CUcontext context;
    void *pool;
};

static CUresult describe(uintptr_t addr, struct attributes *out)
{
    static const unsigned wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                      CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                      CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
                                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                      CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                      CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                      CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                                      CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                      CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
                                      CU_POINTER_ATTRIBUTE_CONTEXT,
                                      CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
    void *values[] = {&out->type,    &out->managed,    &out->ipc,          &out->rdma,
                      &out->gpu,     &out->id,         &out->gpu_address,  &out->range,
                      &out->mapping, &out->range_size, &out->mapping_size, &out->context,
                      &out->pool};
    *out = (struct attributes){0};
    return fcx_cu.cuPointerGetAttributes(FCX_COUNT(wanted), (unsigned *)wanted, values, addr);
}

/* Memory from cuMemMap belongs to no context and no pool, and has an ID for each segment. */
static bool is_segment(const struct attributes *found)
{
    return found->type && !found->context && !found->pool && !found->managed && found->mapping_size;
}

/* Makes one ID of those of several segments. It changes if any of them is mapped anew. */
static uint64_t fold_id(uint64_t so_far, uint64_t id)
{
    return so_far * FCX_HASH_MULTIPLIER + id;
}

/* Extends `memory` over the segments that follow it, until it reaches `end` or a hole. */
static void add_segments(struct fcx_memory *memory, uintptr_t end)
{
    struct attributes next;
    uintptr_t reached = (uintptr_t)memory->base + memory->size;
    while (reached < end && describe(reached, &next) == CUDA_SUCCESS && is_segment(&next)) {
        reached = next.mapping + next.mapping_size;
        memory->size = reached - (uintptr_t)memory->base;
        memory->id = fold_id(memory->id, next.id);
        memory->segmented = true;
        memory->rdma = memory->rdma && next.rdma && next.gpu == memory->gpu;
    }
}

/* To the driver, a freed GPU pointer looks like host memory, so the kernel is asked whether the CPU
 * can read it. Blocks that passed are cached, inverted so that an empty slot matches none. */
static bool is_host_memory(const void *addr)
{
    static atomic_uintptr_t known[KNOWN_BLOCKS];
    uintptr_t block = (uintptr_t)addr >> BLOCK_SHIFT;
    atomic_uintptr_t *slot = &known[block % KNOWN_BLOCKS];

    if (fcx_likely(atomic_load_explicit(slot, memory_order_relaxed) == ~block))
        return true;
    if (!fcx_cpu_can_read(addr))
        return false;
    atomic_store_explicit(slot, ~block, memory_order_relaxed);
    return true;
}

static int classify(const void *addr, size_t len, struct fcx_memory *memory)
{
    uintptr_t start = (uintptr_t)addr;
    struct attributes found;

    *memory = (struct fcx_memory){.kind = FCX_MEMORY_HOST};
    if (len == 0)
        return 0;
    CUresult result = describe(start, &found);
    if (!found.type) {
        /* Host memory goes on working after a fork, and once the driver has shut down. */
        if (is_host_memory(addr))
            return 0;
        if (result)
            return fcx_cuda_status(result, "look a pointer up");
        return fcx_cu.fail(-EFAULT,
                           "%p is neither host memory nor live GPU memory; it was freed, or never "
                           "allocated",
                           addr);
    }

    bool segment = is_segment(&found);
    *memory = (struct fcx_memory){
        .kind = found.managed                      ? FCX_MEMORY_MANAGED
                : found.type == CU_MEMORYTYPE_HOST ? FCX_MEMORY_PINNED
                                                   : FCX_MEMORY_DEVICE,
        .gpu = found.gpu < 0 ? 0 : found.gpu,
        .base = (char *)(uintptr_t)(segment ? found.mapping : found.range),
        .size = segment ? found.mapping_size : found.range_size,
        .id = found.id,
        .ipc = found.ipc && !found.managed && found.type == CU_MEMORYTYPE_DEVICE,
        .rdma = found.rdma && !found.managed,
        .gpu_address = (void *)(uintptr_t)(found.gpu_address ? found.gpu_address : start),
    };
    if (segment && len <= UINTPTR_MAX - start)
        add_segments(memory, start + len);
    size_t room = (uintptr_t)memory->base + memory->size - start;
    if (len <= room)
        return 0;
    /* The range leaves a pinned region, but a program may pin just a part of an ordinary buffer. */
    if (memory->kind == FCX_MEMORY_PINNED && fcx_cpu_can_read((const char *)addr + len - 1)) {
        *memory = (struct fcx_memory){.kind = FCX_MEMORY_HOST};
        return 0;
    }
    return fcx_cu.fail(-ERANGE,
                       "the %zu bytes at %p run past the end of their CUDA allocation, which has "
                       "%zu from there; check the length",
                       len, addr, room);
}

static bool segments_unchanged(const struct fcx_memory *memory)
{
    unsigned wanted[] = {CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    uint64_t folded = 0;

    for (size_t reached = 0; reached < memory->size;) {
        unsigned long long id = 0;
        size_t size = 0;
        void *values[] = {&id, &size};
        if (fcx_cu.cuPointerGetAttributes(FCX_COUNT(wanted), wanted, values,
                                          (uintptr_t)memory->base + reached) ||
            size == 0)
            return false;
        folded = fold_id(folded, id);
        reached += size;
    }
    return folded == memory->id;
}

static bool unchanged(const struct fcx_memory *memory)
{
    unsigned long long id;
    if (fcx_unlikely(memory->segmented))
        return segments_unchanged(memory);
    return fcx_cu.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                        (uintptr_t)memory->base) == CUDA_SUCCESS &&
           id == memory->id;
}

void fcx_cuda_pointer_slots(struct fcx_device *device)
{
    device->classify = classify;
    device->unchanged = unchanged;
}
