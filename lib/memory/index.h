/* A set of address ranges, which may overlap, searched by containment in constant time.
 *
 * A range of at most 2^k bytes is hashed by k and by the 2^k-byte cell in which it starts. One that
 * contains an address then starts in that address's cell or in the one before. */
#ifndef FCX_INDEX_H
#define FCX_INDEX_H

#include "core/compiler.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* No address space is this large. */
#define FCX_RANGE_MAX ((size_t)1 << 62)

struct fcx_range {
    struct fcx_range *next;
    uintptr_t start, end;
    unsigned flags; /* the owner's bits, which a search may demand */
};

struct fcx_index {
    struct fcx_range **buckets;
    unsigned shift;             /* a hash shifted right by this is a bucket's number */
    uint64_t orders;            /* bit k is set if `of_order[k]` is not 0 */
    size_t count, of_order[64]; /* how many ranges have each k */
};

int fcx_index_init(struct fcx_index *index);
void fcx_index_destroy(struct fcx_index *index);
void fcx_index_add(struct fcx_index *index, struct fcx_range *range);
void fcx_index_remove(struct fcx_index *index, struct fcx_range *range);

/* The visitor may remove only the range that it is given. One that stays may come again. */
typedef void fcx_range_visitor(void *arg, struct fcx_range *range);
void fcx_index_visit_overlaps(struct fcx_index *index, uintptr_t start, uintptr_t end,
                              fcx_range_visitor *visit, void *arg);

static inline unsigned fcx_order_of(size_t len)
{
    return 64 - (unsigned)__builtin_clzll((len - 1) | 1);
}

static inline struct fcx_range **fcx_index_bucket(const struct fcx_index *index, unsigned order,
                                                  uint64_t cell)
{
    /* Two rounds, since one clusters for some strides, and buffers often lie at a fixed one. */
    uint64_t hash = (cell + ((uint64_t)order << 57)) * FCX_HASH_MULTIPLIER;
    return &index->buckets[(hash ^ hash >> 32) * FCX_HASH_MULTIPLIER >> index->shift];
}

/* A range that contains [start, end) and has all of `flags`, or NULL. */
FCX_INLINE struct fcx_range *fcx_index_find(const struct fcx_index *index, uintptr_t start,
                                            uintptr_t end, unsigned flags)
{
    uint64_t orders = index->orders & UINT64_MAX << fcx_order_of(end - start);
    for (; orders; orders &= orders - 1) {
        unsigned order = (unsigned)__builtin_ctzll(orders);
        for (uint64_t back = 0; back < 2; back++) {
            struct fcx_range *range = *fcx_index_bucket(index, order, (start >> order) - back);
            for (; range; range = range->next)
                if (range->start <= start && end <= range->end && !(flags & ~range->flags))
                    return range;
        }
    }
    return NULL;
}

#endif
