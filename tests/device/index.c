/* The cache's index, against a plain search. */
#include "memory/index.h"
#include "fixture.h"

#include <stdlib.h>

#define RANGES 600

static struct fcx_range ranges[RANGES];
static bool present[RANGES];

/* Of every size up to 16 MiB, and crowded, so that many overlap. */
static struct fcx_range random_range(void)
{
    uintptr_t start = (uintptr_t)random() % (1 << 24);
    size_t len = 1 + (size_t)random() % ((size_t)1 << random() % 25);
    return (struct fcx_range){.start = start, .end = start + len, .flags = random() % 4};
}

static bool serves(const struct fcx_range *range, struct fcx_range wanted)
{
    return range->start <= wanted.start && wanted.end <= range->end &&
           (range->flags & wanted.flags) == wanted.flags;
}

static void remove_range(void *index, struct fcx_range *range)
{
    fcx_index_remove(index, range);
    present[range - ranges] = false;
}

static void check_find(const struct fcx_index *index, struct fcx_range wanted)
{
    bool exists = false;
    for (size_t i = 0; i < RANGES; i++)
        exists |= present[i] && serves(&ranges[i], wanted);
    struct fcx_range *found = fcx_index_find(index, wanted.start, wanted.end, wanted.flags);
    if (found ? !present[found - ranges] || !serves(found, wanted) : exists)
        cr_assert_fail("wrong answer for %zx to %zx", wanted.start, wanted.end);
}

static void check_removal(struct fcx_index *index, struct fcx_range hole)
{
    bool expected[RANGES];
    for (size_t i = 0; i < RANGES; i++)
        expected[i] = present[i] && (ranges[i].end <= hole.start || hole.end <= ranges[i].start);
    fcx_index_visit_overlaps(index, hole.start, hole.end, remove_range, index);
    cr_assert_eq(memcmp(expected, present, sizeof(present)), 0);
}

DEVICE_TEST(the_index_agrees_with_a_plain_search)
{
    struct fcx_index index;
    ASSERT_OK(fcx_index_init(&index));
    for (int round = 0; round < 20000; round++) {
        size_t i = (size_t)random() % RANGES;
        if (present[i])
            remove_range(&index, &ranges[i]);
        ranges[i] = random_range();
        present[i] = true;
        fcx_index_add(&index, &ranges[i]);
        check_find(&index, ranges[i]);
        check_find(&index, random_range());
        if (round % 50 == 0)
            check_removal(&index, random_range());
    }
    check_removal(&index, (struct fcx_range){.end = UINTPTR_MAX});
    cr_assert_eq(index.count, 0);
    fcx_index_destroy(&index);
}
