/* Objects of one size, recycled so that a warm path never allocates.
 *
 * A pool owns all its objects until it is destroyed. Each is either taken, and then its user's, or
 * free. A free object is poisoned, so AddressSanitizer reports a use after give as it does a use
 * after free. A pool has no lock of its own. */
#ifndef FCX_POOL_H
#define FCX_POOL_H

#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__)
#define FCX_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define FCX_ASAN
#endif
#endif

/* For any free list: AddressSanitizer reports each access to poisoned bytes. It works in units of
 * 8 aligned bytes. Memory may be freed while it is poisoned, but must not be unmapped so. */
#ifdef FCX_ASAN
#include <sanitizer/asan_interface.h>
#define FCX_POISON(address, size) __asan_poison_memory_region(address, size)
#define FCX_UNPOISON(address, size) __asan_unpoison_memory_region(address, size)
#else
#define FCX_POISON(address, size) ((void)(address), (void)(size))
#define FCX_UNPOISON(address, size) ((void)(address), (void)(size))
#endif

struct __attribute__((may_alias)) fcx_pool_item {
    struct fcx_pool_item *next;
};

struct fcx_pool {
    struct fcx_pool_item *free, *chunks;
    size_t item_size;
};

void fcx_pool_init(struct fcx_pool *pool, size_t item_size);
/* Every object must have been given back. */
void fcx_pool_destroy(struct fcx_pool *pool);
/* Adds free objects, and returns the first; NULL without memory. */
struct fcx_pool_item *fcx_pool_grow(struct fcx_pool *pool);

/* An uninitialised object, or NULL. */
static inline void *fcx_pool_take(struct fcx_pool *pool)
{
    struct fcx_pool_item *item = pool->free ? pool->free : fcx_pool_grow(pool);
    if (item) {
        FCX_UNPOISON(item, pool->item_size);
        pool->free = item->next;
    }
    return item;
}

static inline void fcx_pool_give(struct fcx_pool *pool, void *object)
{
    struct fcx_pool_item *item = object;
    item->next = pool->free;
    pool->free = item;
    FCX_POISON(item, pool->item_size);
}

#endif
