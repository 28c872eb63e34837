/* An endpoint's pinned memory: one block of the capped size, allocated at the first need. It begins
 * with the words that streams write, and the rest is cut into slots of four classes. */
#ifndef FCX_STAGING_PINNED_H
#define FCX_STAGING_PINNED_H

#include "core/pool.h"
#include "memory/domain.h"

#include <fabctx/stream.h>

/* Up to this size a message may be sent eagerly, with no marker. It is part of the protocol. */
#define FCX_EAGER_MAX ((size_t)64 << 10)
#define FCX_PINNED_LEAST ((size_t)1 << 20)
#define FCX_COPY_STREAMS_MAX 96

/* Eager messages do without a slot if there is none. Chunks wait for one, which is safe because
 * only matched transfers hold those, and the two directions do not compete. */
enum fcx_slot_class {
    FCX_SLOT_TINY, /* short eager messages */
    FCX_SLOT_EAGER,
    FCX_SLOT_OUT, /* chunks that are sent */
    FCX_SLOT_IN,  /* chunks that are received */
    FCX_SLOT_CLASSES
};

struct fcx_slots {
    struct fcx_pool_item *free;
    size_t size, count;
};

/* What streams write and wait for. */
struct fcx_words {
    struct fcx_copy_stream_words {
        _Alignas(64) _Atomic uint32_t completed;
    } copy_streams[FCX_COPY_STREAMS_MAX];
    struct fcx_fence_words {
        _Atomic uint32_t reached, released;
    } fences[FABCTX_STREAM_CALLS];
};

struct fcx_pinned {
    size_t limit;
    struct fcx_words *words; /* the start of the block, or NULL */
    int gpu;
    struct fabctx_mem *mem; /* if the provider wants every buffer registered */
    struct fcx_slots slots[FCX_SLOT_CLASSES];
};

/* Does nothing if the block exists. */
int fcx_pinned_ensure(struct fcx_pinned *pinned, struct fabctx_domain *domain, int gpu);
/* Waits for the whole GPU. */
void fcx_pinned_free(struct fcx_pinned *pinned, const struct fcx_device *device);

/* NULL if there is none. */
static inline char *fcx_slot_take(struct fcx_slots *slots)
{
    struct fcx_pool_item *item = slots->free;
    if (item) {
        FCX_UNPOISON(item, slots->size);
        slots->free = item->next;
    }
    return (char *)item;
}

static inline void fcx_slot_give(struct fcx_slots *slots, void *slot)
{
    struct fcx_pool_item *item = slot;
    item->next = slots->free;
    slots->free = item;
    FCX_POISON(item, slots->size);
}

#endif
