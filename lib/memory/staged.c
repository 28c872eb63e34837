#include "memory/staged.h"

#include "core/error.h"
#include "memory/mem.h"

#include <stdlib.h>

/* An id is its place in the table, under a count of that place's uses. */
#define USES_SHIFT 32
#define FIRST_PLACES 16

static bool grow(struct fcx_staged_table *table)
{
    uint32_t count = table->count ? 2 * table->count : FIRST_PLACES;
    struct fcx_staged_place *places = realloc(table->places, count * sizeof(*places));
    if (!places)
        return false;
    for (uint32_t i = table->count; i < count; i++)
        places[i] = (struct fcx_staged_place){.next_free = i + 1};
    table->places = places;
    table->count = count;
    return true;
}

int fcx_staged_add(struct fabctx_mem *mem)
{
    struct fcx_staged_table *table = &mem->cache->staged;
    fcx_cache_lock(mem->cache);
    if (!mem->staging_id && (table->first_free < table->count || grow(table))) {
        struct fcx_staged_place *place = &table->places[table->first_free];
        place->mem = mem;
        place->uses += 1 + (place->uses == UINT32_MAX);
        mem->staging_id = (uint64_t)place->uses << USES_SHIFT | table->first_free;
        table->first_free = place->next_free;
    }
    int status = mem->staging_id ? 0 : fcx_fail_memory("a key");
    fcx_cache_unlock(mem->cache);
    return status;
}

void fcx_staged_remove(struct fabctx_mem *mem)
{
    struct fcx_staged_table *table = &mem->cache->staged;
    fcx_cache_lock(mem->cache);
    struct fcx_staged_place *place = &table->places[(uint32_t)mem->staging_id];
    place->mem = NULL;
    place->next_free = table->first_free;
    table->first_free = (uint32_t)mem->staging_id;
    fcx_cache_unlock(mem->cache);
}

struct fabctx_mem *fcx_staged_find(struct fcx_cache *cache, uint64_t id)
{
    fcx_cache_lock(cache);
    struct fabctx_mem *mem =
        (uint32_t)id < cache->staged.count ? cache->staged.places[(uint32_t)id].mem : NULL;
    if (mem && mem->staging_id == id)
        fcx_mem_hold(mem);
    else
        mem = NULL;
    fcx_cache_unlock(cache);
    return mem;
}
