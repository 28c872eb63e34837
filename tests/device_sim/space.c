/* The simulated GPUs' address space: one sparse file, mapped once with no access, where the device
 * pointers are, and once more for the simulation to use. */
#include "sim.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SPACE ((size_t)8 << 30)
#define ALIGNMENT ((size_t)2 << 20)
#define BLOCKS_MAX 65536

/* Sorted by address. */
struct table {
    struct sim_block *blocks[BLOCKS_MAX];
    size_t count;
};

static struct table allocations, segments, registered;
static uintptr_t space;
static int space_fd;
static size_t page;

static void map(uintptr_t addr, size_t len, int protection, int fd, size_t offset)
{
    if (mmap((void *)addr, len, protection, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) ==
        MAP_FAILED)
        sim_abort("mmap", "failed");
}

void sim_space_init(void)
{
    page = (size_t)sysconf(_SC_PAGESIZE);
    space_fd = memfd_create("simulated-gpu", MFD_CLOEXEC);
    void *room = mmap(NULL, 2 * SPACE + ALIGNMENT, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED || space_fd < 0 || ftruncate(space_fd, SPACE))
        sim_abort("cuInit", "found no room for the address space");
    space = ((uintptr_t)room + ALIGNMENT - 1) & ~(ALIGNMENT - 1);
    map(space, SPACE, PROT_NONE, space_fd, 0);
    map(space + SPACE, SPACE, PROT_READ | PROT_WRITE, space_fd, 0);
    madvise((void *)space, 2 * SPACE, MADV_DONTDUMP);

    char window[64];
    snprintf(window, sizeof(window), "0x%" PRIxPTR ":0x%zx:0x%zx:0", space, SPACE, SPACE);
    setenv(SIM_WINDOW_VARIABLE, window, 1);
}

int sim_space_fd(void)
{
    return space_fd;
}

size_t sim_space_offset(uintptr_t addr)
{
    return addr - space;
}

bool sim_in_space(uintptr_t addr)
{
    return addr - space < SPACE;
}

void *sim_alias(const void *addr)
{
    return (char *)addr + (sim_in_space((uintptr_t)addr) ? SPACE : 0);
}

static size_t whole_pages(size_t len)
{
    return (len + page - 1) / page * page;
}

/* How many blocks start at or below `addr`. */
static size_t rank_of(const struct table *table, uintptr_t addr)
{
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (table->blocks[middle]->base <= addr)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct sim_block *find(const struct table *table, uintptr_t addr)
{
    size_t rank = rank_of(table, addr);
    struct sim_block *block = rank ? table->blocks[rank - 1] : NULL;
    return block && addr - block->base < block->size ? block : NULL;
}

static bool is_on_host(enum sim_kind kind)
{
    return kind == SIM_PINNED || kind == SIM_REGISTERED;
}

static struct table *table_for(enum sim_kind kind)
{
    return kind == SIM_SEGMENT ? &segments : is_on_host(kind) ? &registered : &allocations;
}

/* No gap below this, so that many allocations in a row do not search. */
static uintptr_t packed_up_to;

static uintptr_t lowest_gap(size_t len)
{
    uintptr_t start = packed_up_to ? packed_up_to : space;
    bool packed = true;
    for (size_t i = rank_of(&allocations, start - 1); i < allocations.count; i++) {
        const struct sim_block *next = allocations.blocks[i];
        if (next->base - start >= len)
            break;
        packed = packed && next->base == start;
        start = next->base + whole_pages(next->size);
        if (packed)
            packed_up_to = start;
    }
    return len <= space + SPACE - start ? start : 0;
}

struct sim_block *sim_block_add(enum sim_kind kind, uintptr_t base, size_t size)
{
    static unsigned long long last_id;
    struct table *table = table_for(kind);

    if (kind == SIM_PINNED)
        base =
            (uintptr_t)mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    else if (!base && size <= SPACE)
        base = lowest_gap(whole_pages(size));
    if (!base || (void *)base == MAP_FAILED || table->count == BLOCKS_MAX)
        return NULL;
    struct sim_block *block = sim_calloc(sizeof(*block));
    *block = (struct sim_block){.kind = kind, .base = base, .size = size, .id = ++last_id};
    block->gpu = sim_current() ? sim_current()->gpu : 0;
    size_t rank = rank_of(table, base);
    memmove(&table->blocks[rank + 1], &table->blocks[rank],
            (table->count++ - rank) * sizeof(struct sim_block *));
    table->blocks[rank] = block;
    if (kind == SIM_MANAGED)
        mprotect((void *)base, whole_pages(size), PROT_READ | PROT_WRITE);
    sim_live_objects += is_on_host(kind) || kind == SIM_IMPORTED;
    return block;
}

void sim_block_back(const struct sim_block *block, int fd, size_t offset)
{
    map(block->base + SPACE, whole_pages(block->size), PROT_READ | PROT_WRITE, fd, offset);
}

void sim_block_remove(struct sim_block *block)
{
    struct table *table = table_for(block->kind);
    size_t rank = rank_of(table, block->base), len = whole_pages(block->size);

    memmove(&table->blocks[rank - 1], &table->blocks[rank],
            (table->count-- - rank) * sizeof(struct sim_block *));
    if (block->kind == SIM_IMPORTED)
        sim_block_back(block, space_fd, sim_space_offset(block->base));
    if (block->kind == SIM_PINNED)
        munmap((void *)block->base, len);
    if (!is_on_host(block->kind)) {
        mprotect((void *)block->base, len, PROT_NONE);
        fallocate(space_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)sim_space_offset(block->base), (off_t)len);
    }
    if (table == &allocations && block->base < packed_up_to)
        packed_up_to = block->base;
    sim_live_objects -= is_on_host(block->kind) || block->kind == SIM_IMPORTED;
    free(block);
}

struct sim_block *sim_reservation_at(uintptr_t addr)
{
    struct sim_block *block = find(&allocations, addr);
    return block && block->kind == SIM_RESERVED ? block : NULL;
}

struct sim_block *sim_block_at(uintptr_t addr)
{
    struct sim_block *block = find(sim_in_space(addr) ? &allocations : &registered, addr);
    return block && block->kind == SIM_RESERVED ? find(&segments, addr) : block;
}

bool sim_range_is_live(uintptr_t addr, size_t len)
{
    const struct sim_block *block = sim_block_at(addr);
    while (block && addr + len > block->base + block->size)
        block = block->kind == SIM_SEGMENT ? find(&segments, block->base + block->size) : NULL;
    return block != NULL;
}
