#include "staging/pinned.h"

#include "core/error.h"
#include "memory/mem.h"

#include <string.h>

#define PAGE ((size_t)4 << 10)
/* For each direction, if the cap allows chunks of FCX_SHORT_MAX at least. */
#define CHUNKS_WANTED 15
#define WORDS_ROOM ((sizeof(struct fcx_words) + PAGE - 1) / PAGE * PAGE)

/* A third goes to the chunks of each direction, and a sixth to its short messages. */
static void divide(struct fcx_pinned *pinned, char *block)
{
    size_t third = (pinned->size - WORDS_ROOM) / 3;
    size_t chunk = third / CHUNKS_WANTED / PAGE * PAGE;
    chunk = chunk < FCX_SHORT_MAX ? FCX_SHORT_MAX : fcx_min(chunk, FCX_CHUNK_MAX);

    pinned->words = memset(block, 0, WORDS_ROOM);
    char *at = fcx_area_init(&pinned->chunks_out, block + WORDS_ROOM, third, chunk);
    at = fcx_area_init(&pinned->chunks_in, at, third, chunk);
    at = fcx_area_init(&pinned->short_out, at, third / 2, FCX_SHORT_MAX);
    fcx_area_init(&pinned->short_in, at, third / 2, FCX_SHORT_MAX);
}

int fcx_pinned_ensure(struct fcx_pinned *pinned, struct fabctx_domain *domain, int gpu)
{
    if (!pinned->words) {
        void *block;
        int status = domain->cache.device->pinned_alloc(gpu, pinned->size, &block);
        if (status)
            return fcx_fail(status, "%s; `pinned_memory` or FABCTX_PINNED_MEMORY sets how much",
                            fabctx_last_error());
        pinned->gpu = gpu;
        divide(pinned, block);
    }
    if (pinned->mem || !domain->fabric->local_mr)
        return 0;
    return fcx_cache_acquire(&domain->cache, (char *)pinned->words, pinned->size,
                             FABCTX_MEM_UNCACHED, &pinned->mem);
}

void fcx_pinned_free(struct fcx_pinned *pinned, const struct fcx_device *device)
{
    if (pinned->mem)
        fcx_mem_drop(pinned->mem);
    if (pinned->words)
        device->pinned_free(pinned->gpu, pinned->words);
    *pinned = (struct fcx_pinned){.size = pinned->size};
}
