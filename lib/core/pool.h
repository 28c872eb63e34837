/* Objects of one size, recycled so that a warm path never allocates. */
#ifndef FCX_POOL_H
#define FCX_POOL_H

#include <stddef.h>

struct __attribute__((may_alias)) fcx_pool_item {
    struct fcx_pool_item *next;
};

struct fcx_pool {
    struct fcx_pool_item *free, *chunks;
    size_t item_size;
};

void fcx_pool_init(struct fcx_pool *pool, size_t item_size);
/* Frees every object, given back or not. */
void fcx_pool_destroy(struct fcx_pool *pool);
struct fcx_pool_item *fcx_pool_grow(struct fcx_pool *pool);

/* An uninitialised object, or NULL. */
static inline void *fcx_pool_take(struct fcx_pool *pool)
{
    struct fcx_pool_item *item = pool->free ? pool->free : fcx_pool_grow(pool);
    if (item)
        pool->free = item->next;
    return item;
}

static inline void fcx_pool_give(struct fcx_pool *pool, void *object)
{
    struct fcx_pool_item *item = object;
    item->next = pool->free;
    pool->free = item;
}

#endif
