#include "memory/index.h"

#include "core/error.h"

#include <stdlib.h>

#define FIRST_BITS 6
/* A long chain costs a cache miss and a wrong branch for each link. */
#define BUCKETS_PER_RANGE 4

static size_t bucket_count(const struct fcx_index *index)
{
    return (size_t)1 << (64 - index->shift);
}

int fcx_index_init(struct fcx_index *index)
{
    *index = (struct fcx_index){.shift = 64 - FIRST_BITS};
    index->buckets = calloc(bucket_count(index), sizeof(struct fcx_range *));
    return index->buckets ? 0 : fcx_fail_memory("the registration cache");
}

void fcx_index_destroy(struct fcx_index *index)
{
    free(index->buckets);
}

static struct fcx_range **bucket_of(const struct fcx_index *index, const struct fcx_range *range)
{
    unsigned order = fcx_order_of(range->end - range->start);
    return fcx_index_bucket(index, order, range->start >> order);
}

static void link_range(void *index, struct fcx_range *range)
{
    struct fcx_range **bucket = bucket_of(index, range);
    range->next = *bucket;
    *bucket = range;
}

static void visit_chain(struct fcx_range *range, uintptr_t start, uintptr_t end,
                        fcx_range_visitor *visit, void *arg)
{
    for (struct fcx_range *next; range; range = next) {
        next = range->next;
        if (range->start < end && start < range->end)
            visit(arg, range);
    }
}

static void visit_every_bucket(const struct fcx_index *index, uintptr_t start, uintptr_t end,
                               fcx_range_visitor *visit, void *arg)
{
    for (size_t i = 0; i < bucket_count(index); i++)
        visit_chain(index->buckets[i], start, end, visit, arg);
}

/* Without memory the chains only get longer. */
static void grow(struct fcx_index *index)
{
    struct fcx_index old = *index;
    struct fcx_range **buckets = calloc(2 * bucket_count(index), sizeof(struct fcx_range *));
    if (!buckets)
        return;
    index->buckets = buckets;
    index->shift--;
    visit_every_bucket(&old, 0, UINTPTR_MAX, link_range, index);
    free(old.buckets);
}

void fcx_index_add(struct fcx_index *index, struct fcx_range *range)
{
    unsigned order = fcx_order_of(range->end - range->start);
    if (++index->count * BUCKETS_PER_RANGE > bucket_count(index))
        grow(index);
    index->of_order[order]++;
    index->orders |= UINT64_C(1) << order;
    link_range(index, range);
}

void fcx_index_remove(struct fcx_index *index, struct fcx_range *range)
{
    unsigned order = fcx_order_of(range->end - range->start);
    struct fcx_range **link = bucket_of(index, range);
    while (*link != range)
        link = &(*link)->next;
    *link = range->next;
    index->count--;
    if (--index->of_order[order] == 0)
        index->orders &= ~(UINT64_C(1) << order);
}

void fcx_index_visit_overlaps(struct fcx_index *index, uintptr_t start, uintptr_t end,
                              fcx_range_visitor *visit, void *arg)
{
    uint64_t orders = index->orders;
    if (!orders)
        return;
    if ((end - start) >> __builtin_ctzll(orders) > bucket_count(index)) {
        visit_every_bucket(index, start, end, visit, arg);
        return;
    }
    for (; orders; orders &= orders - 1) {
        unsigned order = (unsigned)__builtin_ctzll(orders);
        for (uint64_t cell = (start >> order) - 1; cell != (end >> order) + 1; cell++)
            visit_chain(*fcx_index_bucket(index, order, cell), start, end, visit, arg);
    }
}
