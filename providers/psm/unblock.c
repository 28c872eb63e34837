/* libpsm2 writes into a local peer's queues, and while one is full it spins, inside a post or a
 * poll, with no time-out and no callback. All that it calls meanwhile is sched_yield. So while we
 * have an endpoint, libpsm2's own import of that function leads here, and the full queues of peers
 * that have ended or closed are emptied. It waits for a connection in the same way; see connect.h.
 * No other library's calls are affected. */
#include "psm/unblock.h"

#include "core/clock.h"
#include "core/compiler.h"
#include "psm/connect.h"
#include "psm/departed.h"
#include "psm/layout.h"

#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A scan for abandoned queues reads /proc, so it waits for this many yields and this much time
 * since the last one. */
#define YIELDS_PER_SCAN 32
#define SCAN_INTERVAL (250 * FCX_MS)

static bool read_safely(const struct fcx_segment_mapping *mapping, const void *from, void *to,
                        size_t len)
{
    return pread(mapping->memory, to, len, (off_t)(uintptr_t)from) == (ssize_t)len;
}

/* The queue is full if the slot that the next send would take is in use. One with another geometry
 * than we expect is left alone. */
static bool empty_if_full(const struct fcx_segment_mapping *mapping,
                          const struct queue_state *shared, char *slots, size_t count, size_t size)
{
    struct queue_state state;
    uint32_t next_slot = 0;
    if (!read_safely(mapping, shared, &state, sizeof(state)) || state.slots != count ||
        state.slot_size != size || state.tail >= count)
        return false;
    if (!read_safely(mapping, slots + state.tail * size, &next_slot, sizeof(next_slot)) ||
        !next_slot)
        return false;
    for (size_t i = 0; i < count; i++)
        memset(slots + i * size, 0, sizeof(next_slot));
    return true;
}

static void empty_if_abandoned(const struct fcx_segment_mapping *mapping, void *arg)
{
    bool *emptied = arg;
    struct segment *segment = (struct segment *)mapping->base;
    if (mapping->size != sizeof(*segment) || !fcx_mapping_abandoned(mapping))
        return;
    struct channel *channels[] = {&segment->requests, &segment->replies};
    for (size_t i = 0; i < FCX_COUNT(channels); i++) {
        struct channel *channel = channels[i];
        *emptied |= empty_if_full(mapping, &channel->short_state, (char *)channel->short_slots,
                                  SHORT_SLOTS, SHORT_SIZE);
        *emptied |= empty_if_full(mapping, &channel->bulk_state, channel->bulk_slots, BULK_SLOTS,
                                  BULK_SIZE);
    }
}

static void unblock(const struct fcx_segment_mapping *mapping, void *emptied)
{
    empty_if_abandoned(mapping, emptied);
    fcx_psm2_answer_connect(mapping);
}

static int yield_or_unblock(void)
{
    static _Thread_local unsigned yields;
    static _Thread_local int64_t next_scan;
    if (++yields < YIELDS_PER_SCAN || fcx_now_coarse() < next_scan)
        return sched_yield();
    bool emptied = false;
    fcx_visit_mappings(FCX_PSM2, unblock, &emptied);
    fcx_psm2_visit_departed(empty_if_abandoned, &emptied);
    /* A long message fills the queue again at once, so the next yield scans again. */
    if (emptied)
        return 0;
    yields = 0;
    next_scan = fcx_now_coarse() + SCAN_INTERVAL;
    return sched_yield();
}

typedef int yield_function(void);

struct import {
    yield_function **slot;
    bool read_only;
};

/* Finds the object's slot for sched_yield in its procedure linkage table. The loader has already
 * made the addresses in `dynamic` absolute. */
static yield_function **find_slot(uintptr_t base, const Elf64_Dyn *dynamic)
{
    uintptr_t values[DT_NUM] = {0};
    for (; dynamic->d_tag != DT_NULL; dynamic++)
        if (dynamic->d_tag < DT_NUM)
            values[dynamic->d_tag] = dynamic->d_un.d_val;
    if (values[DT_PLTREL] != DT_RELA || values[DT_JMPREL] < base)
        return NULL;
    const Elf64_Rela *relocations = (const Elf64_Rela *)values[DT_JMPREL];
    const Elf64_Sym *symbols = (const Elf64_Sym *)values[DT_SYMTAB];
    const char *names = (const char *)values[DT_STRTAB];
    for (size_t i = 0; symbols && names && i < values[DT_PLTRELSZ] / sizeof(*relocations); i++)
        if (strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, "sched_yield") == 0)
            return (yield_function **)(base + relocations[i].r_offset);
    return NULL;
}

static int find_import(struct dl_phdr_info *object, size_t size, void *arg)
{
    struct import *import = arg;
    uintptr_t protected_start = 0, protected_end = 0, page = (uintptr_t)getpagesize();
    (void)size;
    if (!strstr(object->dlpi_name, "/libpsm2.so"))
        return 0;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + header->p_vaddr;
        if (header->p_type == PT_DYNAMIC)
            import->slot = find_slot(object->dlpi_addr, (const Elf64_Dyn *)start);
        if (header->p_type == PT_GNU_RELRO) {
            protected_start = start;
            protected_end = (start + header->p_memsz) / page * page;
        }
    }
    import->read_only =
        (uintptr_t)import->slot >= protected_start && (uintptr_t)import->slot < protected_end;
    return 1;
}

/* Returns what the import was, or NULL if it cannot be changed. */
static yield_function *redirect(yield_function *target)
{
    struct import import = {0};
    size_t page = (size_t)getpagesize();
    dl_iterate_phdr(find_import, &import);
    char *start = (char *)((uintptr_t)import.slot / page * page);
    if (!import.slot || (import.read_only && mprotect(start, page, PROT_READ | PROT_WRITE) != 0))
        return NULL;
    yield_function *before = *import.slot;
    *import.slot = target;
    if (import.read_only)
        mprotect(start, page, PROT_READ);
    return before;
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static unsigned endpoints;
static yield_function *original;

void fcx_psm2_unblock_start(void)
{
    pthread_mutex_lock(&mutex);
    if (endpoints++ == 0)
        original = redirect(yield_or_unblock);
    pthread_mutex_unlock(&mutex);
}

void fcx_psm2_unblock_stop(void)
{
    pthread_mutex_lock(&mutex);
    if (--endpoints == 0 && original)
        redirect(original);
    pthread_mutex_unlock(&mutex);
}
