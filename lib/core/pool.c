#include "core/pool.h"

#include "core/compiler.h"

#include <stdlib.h>

#define ALIGNMENT _Alignof(max_align_t)

/* Builds for testing allocate each object alone. Any take that grows the pool can then be made to
 * fail, and an overflow runs into the allocator's red zone instead of the next object. */
#ifdef FCX_ASSERTIONS
#define ITEMS_PER_CHUNK 1
#else
#define ITEMS_PER_CHUNK 64
#endif

void fcx_pool_init(struct fcx_pool *pool, size_t item_size)
{
    *pool = (struct fcx_pool){.item_size = (item_size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT};
}

/* Counted only here, so that assertions change neither a take nor the layout of a pool. */
static void assert_all_given_back(const struct fcx_pool *pool)
{
#ifdef FCX_ASSERTIONS
    size_t taken = 0;
    for (const struct fcx_pool_item *chunk = pool->chunks; chunk; chunk = chunk->next)
        taken += ITEMS_PER_CHUNK;
    for (struct fcx_pool_item *item = pool->free; item; item = item->next, taken--) {
        FCX_ASSERT(taken); /* or one was given back twice */
        FCX_UNPOISON(item, sizeof(*item));
    }
    FCX_ASSERT(!taken);
#endif
    (void)pool;
}

void fcx_pool_destroy(struct fcx_pool *pool)
{
    assert_all_given_back(pool);
    while (pool->chunks) {
        struct fcx_pool_item *chunk = pool->chunks;
        pool->chunks = chunk->next;
        free(chunk);
    }
    pool->free = NULL;
}

struct fcx_pool_item *fcx_pool_grow(struct fcx_pool *pool)
{
    struct fcx_pool_item *chunk = malloc(ALIGNMENT + ITEMS_PER_CHUNK * pool->item_size);
    if (!chunk)
        return NULL;
    chunk->next = pool->chunks;
    pool->chunks = chunk;
    for (size_t i = ITEMS_PER_CHUNK; i-- > 0;)
        fcx_pool_give(pool, (char *)chunk + ALIGNMENT + i * pool->item_size);
    return pool->free;
}
