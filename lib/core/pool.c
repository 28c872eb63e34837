#include "core/pool.h"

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

void fcx_pool_destroy(struct fcx_pool *pool)
{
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
