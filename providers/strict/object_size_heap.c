/* glibc's malloc puts a size word before each block, so a heap is a chain of blocks. A word that
 * looks like a size may be stale or be the program's data, and only a walk from the start of the
 * heap can tell. With another allocator no heap is found. Taking over malloc would be simpler, but
 * would disturb every program. */
#include "object_size.h"

#include "memory_probe.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    WORD = sizeof(size_t),
    ALIGNMENT = 2 * WORD,
    MIN_BLOCK = 4 * WORD,
    PREVIOUS_IN_USE = 1,
    SIZE_FLAGS = 7,
    /* The heaps of threads are aligned to this size, and their first block follows a header. */
    THREAD_HEAP = 8 * 1024 * 1024 * WORD,
    MAX_HEADER = 4096,
    /* Walks draw on a budget of steps, so that a huge heap cannot make every post slow. Each post
     * adds to it, and each page that a walk enters costs extra for its system calls. */
    FIRST_STEPS = 1 << 24,
    STEPS_PER_POST = 64,
    STEPS_PER_PAGE = 64
};

struct heap {
    uintptr_t start, end;
    size_t header; /* the most bytes that may precede the first block */
};

static long steps_left = FIRST_STEPS;

static size_t word_at(uintptr_t address)
{
    return *(const volatile size_t *)address;
}

/* Returns the next size word after the one `at`, or 0 if that is none. */
static uintptr_t next_block(uintptr_t at, uintptr_t end)
{
    size_t size = word_at(at) & ~(size_t)SIZE_FLAGS;

    return size >= MIN_BLOCK && size % ALIGNMENT == 0 && size <= end + WORD - at ? at + size : 0;
}

/* Whether a block that is in use might end at this word. */
static bool may_end_block(uintptr_t at, uintptr_t end)
{
    return word_at(at) & PREVIOUS_IN_USE && next_block(at, end);
}

static uintptr_t first_size_word(uintptr_t from)
{
    return (from + WORD - 1) / ALIGNMENT * ALIGNMENT + WORD;
}

static uintptr_t start_of_main_heap(void)
{
    enum {
        START_BRK_FIELD = 47,
        STAT_SIZE = 1024
    };
    char text[STAT_SIZE] = "";
    FILE *file = fopen("/proc/self/stat", "re");

    if (!file)
        return 0;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    /* The second field is the command's name, which may hold blanks. */
    const char *field = strrchr(text, ')');
    for (int number = 2; field && number < START_BRK_FIELD; number++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

static bool find_heap(uintptr_t address, struct heap *heap)
{
    static uintptr_t main_start;

    if (!main_start)
        main_start = start_of_main_heap();
    *heap = (struct heap){main_start, (uintptr_t)sbrk(0), ALIGNMENT};
    if (!main_start || address < heap->start || address >= heap->end) {
        /* A thread's heap begins with its arena, the heap before it and its own size. */
        *heap = (struct heap){address / THREAD_HEAP * THREAD_HEAP, 0, MAX_HEADER};
        if (!is_readable((void *)heap->start, MAX_HEADER))
            return false;
        size_t size = word_at(heap->start + 2 * WORD);
        if (size > THREAD_HEAP || size % (size_t)getpagesize() || address - heap->start >= size)
            return false;
        heap->end = heap->start + size;
    }
    return is_readable((void *)heap->start, heap->header);
}

/* Each page is probed first: a wrong start or another thread may lead the walk anywhere, and
 * programs put guard pages into their blocks. */
static uintptr_t walk(uintptr_t at, uintptr_t address, uintptr_t end)
{
    uintptr_t page_size = (uintptr_t)getpagesize(), page = at / page_size;

    while (at && at < address) {
        if (at / page_size != page) {
            page = at / page_size;
            steps_left -= STEPS_PER_PAGE;
            if (!is_readable((void *)at, WORD))
                return 0;
        }
        at = steps_left-- > 0 ? next_block(at, end) : 0;
    }
    return at;
}

/* Returns the first size word above `address`, or 0 if the chain breaks. */
static uintptr_t end_of_block(const struct heap *heap, uintptr_t address)
{
    uintptr_t first = first_size_word(heap->start);

    for (; first < heap->start + heap->header && first < address; first += ALIGNMENT) {
        uintptr_t at = may_end_block(first, heap->end) ? walk(first, address, heap->end) : 0;

        if (at)
            return at;
    }
    return 0;
}

size_t object_size_on_heap(uintptr_t address, size_t wanted)
{
    bool may_cross_blocks = false;
    struct heap heap;

    steps_left += STEPS_PER_POST;
    /* Most contexts hold nothing that looks like a size word, and so need no walk. */
    for (uintptr_t at = first_size_word(address); at < address + wanted; at += ALIGNMENT)
        may_cross_blocks |= may_end_block(at, at + UINT32_MAX);
    if (!may_cross_blocks || steps_left <= 0 || !find_heap(address, &heap))
        return wanted;
    uintptr_t end = end_of_block(&heap, address);
    /* Other threads change the heap meanwhile, so a second walk must agree. */
    if (!end || end - address >= wanted || end_of_block(&heap, address) != end)
        return wanted;
    return end - address;
}
