#include "endpoint/bounce.h"

#include "core/pool.h"
#include "core/readable.h"
#include "memory/cache.h"

#include <stdlib.h>
#include <string.h>

#define SLAB_BYTES ((size_t)64 << 10)
/* 16 MiB of pinned memory. Past that, buffers are registered as larger ones are. */
#define SLABS_MAX 256

static const size_t class_bytes[FCX_BOUNCE_CLASSES] = {256, 4096};

/* One registration. */
struct fcx_bounce_slab {
    struct fcx_bounce_slab *next;
    struct fabctx_mem *mem;
    _Alignas(max_align_t) char bytes[];
};

struct fcx_bounce {
    struct fcx_bounce *next, **free_list; /* no list if it has a slab to itself */
    struct fcx_bounce_slab *slab;
    void *destination; /* the caller's buffer, or NULL if nothing comes back */
    size_t len;
    _Alignas(max_align_t) char bytes[];
};

static struct fcx_bounce_slab *new_slab(struct fabctx_domain *domain, size_t len)
{
    struct fcx_bounce_slab *slab = malloc(sizeof(*slab) + len);
    if (slab && fabctx_mem_register(domain, slab->bytes, len, FABCTX_MEM_UNCACHED, &slab->mem)) {
        free(slab);
        return NULL;
    }
    return slab;
}

static void free_slab(struct fcx_bounce_slab *slab)
{
    fabctx_mem_release(slab->mem);
    free(slab);
}

static size_t stride_of(size_t size_class)
{
    return sizeof(struct fcx_bounce) + class_bytes[size_class];
}

static void grow(struct fcx_bounce_pool *pool, struct fabctx_domain *domain, size_t size_class)
{
    struct fcx_bounce_slab *slab =
        pool->slab_count < SLABS_MAX ? new_slab(domain, SLAB_BYTES) : NULL;
    if (!slab)
        return;
    slab->next = pool->slabs;
    pool->slabs = slab;
    pool->slab_count++;
    struct fcx_bounce **free_list = &pool->free[size_class];
    size_t stride = stride_of(size_class);
    for (size_t at = 0; at + stride <= SLAB_BYTES; at += stride) {
        struct fcx_bounce *bounce = (struct fcx_bounce *)&slab->bytes[at];
        *bounce = (struct fcx_bounce){.next = *free_list, .free_list = free_list, .slab = slab};
        *free_list = bounce;
    }
}

static bool only_sends(const struct fcx_op *op)
{
    return op->code == FCX_OP_SEND || op->code == FCX_OP_SEND_UNTAGGED || op->code == FCX_OP_PUT;
}

static struct fcx_bounce *move_into(struct fcx_bounce *bounce, struct fcx_op *op)
{
    if (only_sends(op) || op->code == FCX_OP_ATOMIC)
        memcpy(bounce->bytes, op->buf, op->len);
    bounce->destination = only_sends(op) ? NULL : op->buf;
    bounce->len = op->len;
    op->buf = bounce->bytes;
    op->mr = bounce->slab->mem->mr;
    return bounce;
}

struct fcx_bounce *fcx_bounce_small(struct fcx_bounce_pool *pool, struct fabctx_domain *domain,
                                    struct fcx_op *op)
{
    for (size_t size_class = 0; size_class < FCX_BOUNCE_CLASSES; size_class++) {
        if (op->len > class_bytes[size_class])
            continue;
        if (!pool->free[size_class])
            grow(pool, domain, size_class);
        struct fcx_bounce *bounce = pool->free[size_class];
        if (bounce) {
            pool->free[size_class] = bounce->next;
            FCX_UNPOISON(bounce->bytes, op->len);
            return move_into(bounce, op);
        }
    }
    return NULL;
}

struct fcx_bounce *fcx_bounce_read_only(struct fabctx_domain *domain, struct fcx_op *op)
{
    if (!only_sends(op) || !fcx_cpu_can_read(op->buf) ||
        !fcx_cpu_can_read((char *)op->buf + op->len - 1))
        return NULL;
    struct fcx_bounce_slab *slab = new_slab(domain, sizeof(struct fcx_bounce) + op->len);
    if (!slab)
        return NULL;
    struct fcx_bounce *bounce = (struct fcx_bounce *)slab->bytes;
    *bounce = (struct fcx_bounce){.slab = slab};
    return move_into(bounce, op);
}

void fcx_bounce_end(struct fcx_bounce *bounce, size_t arrived)
{
    if (bounce->destination)
        memcpy(bounce->destination, bounce->bytes, arrived < bounce->len ? arrived : bounce->len);
    if (!bounce->free_list) {
        free_slab(bounce->slab);
        return;
    }
    bounce->next = *bounce->free_list;
    *bounce->free_list = bounce;
    FCX_POISON(bounce->bytes, bounce->len);
}

static void assert_all_given_back(const struct fcx_bounce_pool *pool)
{
#ifdef FCX_ASSERTIONS
    size_t free_slabs = 0;
    for (size_t size_class = 0; size_class < FCX_BOUNCE_CLASSES; size_class++) {
        size_t count = 0;
        for (const struct fcx_bounce *at = pool->free[size_class]; at; at = at->next)
            count++;
        free_slabs += count / (SLAB_BYTES / stride_of(size_class));
    }
    FCX_ASSERT(free_slabs == pool->slab_count);
#endif
    (void)pool;
}

void fcx_bounce_pool_destroy(struct fcx_bounce_pool *pool)
{
    assert_all_given_back(pool);
    while (pool->slabs) {
        struct fcx_bounce_slab *slab = pool->slabs;
        pool->slabs = slab->next;
        free_slab(slab);
    }
}
