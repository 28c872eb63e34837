/* Letting a peer map the user's own allocation, which saves one of the device ring's two copies.
 *
 * Unmapping waits for the whole GPU, so a peer keeps a mapping until it trims, and with it memory
 * that the user may have freed. Only an allocation that is sent again and again is therefore
 * offered, and none any more once too much has been stranded in that way. */
#include "staging/staging.h"

#include <stdlib.h>

#define SENDS_BEFORE_MAPPING 3
#define STRANDED_MAX ((size_t)256 << 20)

const char *fcx_export_obstacle(const struct fcx_transfer *transfer)
{
    /* Freeing memory that a peer has mapped is undefined, so the user opts in by registering it. */
    if (!transfer->mem)
        return "the buffer is not registered; pass a handle from fabctx_mem_register";
    if (!transfer->peer->pid)
        return "the peer is on another host";
    return transfer->mem->entry->memory.ipc ? NULL : "CUDA exports only memory from cudaMalloc";
}

/* The allocation's entry, or one that it can have. NULL if peers may have all others mapped. */
static struct fcx_export *find(struct fcx_export *exports, const struct fcx_memory *memory)
{
    struct fcx_export *vacant = NULL;
    for (size_t i = 0; i < FCX_EXPORTS; i++) {
        struct fcx_export *known = &exports[(memory->id + i) % FCX_EXPORTS];
        if (known->sends && known->memory.id == memory->id)
            return known;
        if (!known->offered && (!vacant || known->sends < vacant->sends))
            vacant = known;
    }
    if (vacant)
        *vacant = (struct fcx_export){.memory = *memory};
    return vacant;
}

static void count_stranded(struct fcx_staging *staging)
{
    for (struct fcx_export *at = staging->exports; at < staging->exports + FCX_EXPORTS; at++) {
        if (!at->offered || staging->device->unchanged(&at->memory))
            continue;
        staging->stranded += at->memory.size;
        *at = (struct fcx_export){0};
    }
}

static bool is_worth_mapping(struct fcx_staging *staging, struct fcx_export *known)
{
    if (known->sends < SENDS_BEFORE_MAPPING) {
        known->sends++;
        return false;
    }
    if (staging->stranded < STRANDED_MAX)
        count_stranded(staging);
    return staging->stranded < STRANDED_MAX;
}

bool fcx_export_offer(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    if (fcx_export_obstacle(transfer))
        return false;
    const struct fcx_memory *memory = &transfer->mem->entry->memory;
    if (!staging->forced && !staging->exports)
        staging->exports = calloc(FCX_EXPORTS, sizeof(*staging->exports));
    struct fcx_export forced = {0};
    struct fcx_export *known = staging->forced    ? &forced
                               : staging->exports ? find(staging->exports, memory)
                                                  : NULL;
    if (known && !known->offered)
        known->offered = (staging->forced || is_worth_mapping(staging, known)) &&
                         !staging->device->ipc_export(memory, &known->handle);
    if (!known || !known->offered)
        return false;
    transfer->offer.exported =
        (struct fcx_exported){memory->id, (uintptr_t)memory->base, memory->size, known->handle};
    transfer->offer.offset = (uint64_t)(transfer->buf - memory->base);
    return true;
}
