/* The library's allocations. Each can fail, and belongs to the process that made it. */
#include "os/process.h"

#include "core/pool.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* So many bytes of a new or freed block are overwritten, so that a run without a sanitizer does
 * not depend on what the allocator left there. */
#define JUNK_MAX 1024
#define JUNK 0xa5

/* It lies just before the library's bytes. */
struct block {
    _Alignas(max_align_t) struct fcx_link link;
    void *start;
    size_t size;
    const struct sim_process *process;
};

static struct block *block_of(void *memory)
{
    return (struct block *)memory - 1;
}

static void *allocate(size_t alignment, size_t size)
{
    if (sim.faults.next_allocation || sim_inject(sim.faults.allocation)) {
        sim.faults.next_allocation = false;
        SIM_REACHED("fault: an allocation fails");
        errno = ENOMEM;
        return NULL;
    }
    size_t offset = (sizeof(struct block) + alignment - 1) / alignment * alignment;
    void *start;
    SIM_CHECK(posix_memalign(&start, alignment, offset + size) == 0, "cannot allocate %zu bytes",
              size);
    char *memory = (char *)start + offset;
    *block_of(memory) = (struct block){.start = start, .size = size, .process = sim_self->process};
    fcx_list_append(&sim_self->process->blocks, &block_of(memory)->link);
    return memset(memory, JUNK, size < JUNK_MAX ? size : JUNK_MAX);
}

void *sim_libc_aligned_alloc(size_t alignment, size_t size)
{
    return allocate(alignment, size);
}

void *sim_libc_malloc(size_t size)
{
    return allocate(_Alignof(max_align_t), size);
}

void *sim_libc_calloc(size_t count, size_t size)
{
    void *memory = sim_libc_malloc(count * size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

char *sim_libc_strdup(const char *text)
{
    char *copy = sim_libc_malloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void sim_libc_free(void *memory)
{
    if (!memory)
        return;
    struct block *block = block_of(memory);
    SIM_CHECK(block->process == sim_self->process, "freed memory is not this process's");
    fcx_list_remove(&block->link);
    block->process = NULL;
#ifndef FCX_ASAN
    explicit_bzero(memory, block->size < JUNK_MAX ? block->size : JUNK_MAX);
#endif
    free(block->start);
}

/* It always moves, which shows each pointer that was kept into the old block. */
void *sim_libc_realloc(void *memory, size_t size)
{
    void *moved = sim_libc_malloc(size);
    if (moved && memory) {
        memcpy(moved, memory, size < block_of(memory)->size ? size : block_of(memory)->size);
        sim_libc_free(memory);
    }
    return moved;
}

void sim_heap_check_empty(const struct sim_process *process)
{
    if (fcx_list_empty(&process->blocks))
        return;
    struct block *block = (struct block *)process->blocks.next;
#ifdef FCX_ASAN
    __asan_describe_address(block + 1);
#endif
    SIM_FAIL("leak: a block of %zu bytes is still allocated", block->size);
}

void sim_heap_free_all(struct sim_process *process)
{
    FCX_FOR_EACH (link, &process->blocks)
        free(((struct block *)link)->start);
    fcx_list_init(&process->blocks);
}
