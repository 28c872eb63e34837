#include "staging/pinned.h"

#include "core/error.h"
#include "memory/mem.h"

#include <string.h>

#define TINY ((size_t)4 << 10)
#define CHUNK_MAX ((size_t)1 << 20)
/* For each direction, if the cap allows chunks of FCX_EAGER_MAX at least. */
#define CHUNKS_WANTED 16
#define WORDS_ROOM ((sizeof(struct fcx_words) + TINY - 1) / TINY * TINY)

/* Returns the end of the last slot. */
static char *carve(struct fcx_slots *slots, char *start, size_t room, size_t size)
{
    *slots = (struct fcx_slots){.size = size, .count = room / size};
    for (size_t i = slots->count; i-- > 0;)
        fcx_slot_give(slots, start + i * size);
    return start + slots->count * size;
}

/* A quarter goes to the chunks of each direction, three eighths to eager slots, and the rest to
 * tiny ones. */
static void divide(struct fcx_pinned *pinned, char *block)
{
    size_t quarter = pinned->limit / 4;
    size_t chunk = quarter / CHUNKS_WANTED / TINY * TINY;
    chunk = chunk < FCX_EAGER_MAX ? FCX_EAGER_MAX : chunk > CHUNK_MAX ? CHUNK_MAX : chunk;

    pinned->words = memset(block, 0, WORDS_ROOM);
    char *at = block + WORDS_ROOM;
    at = carve(&pinned->slots[FCX_SLOT_OUT], at, quarter, chunk);
    at = carve(&pinned->slots[FCX_SLOT_IN], at, quarter, chunk);
    at = carve(&pinned->slots[FCX_SLOT_EAGER], at, quarter + quarter / 2, FCX_EAGER_MAX);
    carve(&pinned->slots[FCX_SLOT_TINY], at, pinned->limit - (size_t)(at - block), TINY);
}

int fcx_pinned_ensure(struct fcx_pinned *pinned, struct fabctx_domain *domain, int gpu)
{
    if (!pinned->words) {
        void *block;
        int status = domain->cache.device->pinned_alloc(gpu, pinned->limit, &block);
        if (status)
            return fcx_fail(status, "%s; `pinned_memory` or FABCTX_PINNED_MEMORY sets how much",
                            fabctx_last_error());
        pinned->gpu = gpu;
        divide(pinned, block);
    }
    if (pinned->mem || !domain->fabric->local_mr)
        return 0;
    return fcx_cache_acquire(&domain->cache, (char *)pinned->words, pinned->limit,
                             FABCTX_MEM_UNCACHED, &pinned->mem);
}

void fcx_pinned_free(struct fcx_pinned *pinned, const struct fcx_device *device)
{
    if (pinned->mem)
        fcx_mem_drop(pinned->mem);
    if (pinned->words) {
        FCX_UNPOISON(pinned->words, pinned->limit);
        device->pinned_free(pinned->gpu, pinned->words);
    }
    *pinned = (struct fcx_pinned){.limit = pinned->limit};
}
