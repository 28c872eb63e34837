/* Peers' memory that is mapped here. Unmapping GPU memory, and unpinning a ring, wait for the whole
 * GPU. So both stay until a trim, and past their limits messages take a slower path. */
#include "staging/staging.h"

#include "core/error.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAPPINGS_MAX 1024
/* What peers leave mapped when they depart or trim may be this many of our rings of that kind. */
#define RINGS_LEFT_BEHIND 4

static struct fcx_mapping *mapping_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_mapping, link);
}

static bool is_left_behind(const struct fcx_mapping *mapping)
{
    const struct fcx_mover_peer *peer = mapping->peer;
    return peer->ended || (mapping->is_ring && peer->ring != mapping) ||
           (mapping->is_device_ring && peer->device_ring != mapping->exported.id);
}

static bool too_much_is_left_behind(const struct fcx_staging *staging, bool rings)
{
    size_t bytes = 0, own = rings ? staging->rings.pinned_size : staging->rings.device_size;
    FCX_FOR_EACH (link, &staging->mappings) {
        const struct fcx_mapping *mapping = mapping_at(link);
        if (mapping->is_ring == rings && mapping->gpu >= 0 && is_left_behind(mapping))
            bytes += mapping->exported.size;
    }
    return bytes / RINGS_LEFT_BEHIND >= own;
}

static void add(struct fcx_mover_peer *peer, struct fcx_mapping *mapping)
{
    mapping->peer = peer;
    peer->users++;
    fcx_list_append(&peer->staging->mappings, &mapping->link);
}

bool fcx_map_ring(struct fcx_mover_peer *peer, const struct fcx_shared_name *name)
{
    struct fcx_staging *staging = peer->staging;
    if (peer->ring && peer->ring->exported.id == name->id)
        return true;
    peer->ring = NULL;
    fcx_mappings_trim(staging, false);
    if (too_much_is_left_behind(staging, true)) {
        fcx_describe(0, "too many rings that peers have given up are pinned; call fabctx_ep_trim");
        return false;
    }
    struct fcx_mapping *ring = malloc(sizeof(*ring));
    void *base = NULL;
    size_t size = 0;
    if (ring ? staging->device->shared_open(name, FCX_TICKETS_SIZE, &base, &size)
             : fcx_fail_memory("a peer's ring")) {
        free(ring);
        return false;
    }
    *ring = (struct fcx_mapping){
        .base = base, .is_ring = true, .gpu = -1, .exported = {.id = name->id, .size = size}};
    add(peer, ring);
    peer->ring = ring;
    return true;
}

/* If this fails, the driver copies through buffers of its own. */
void fcx_map_pin(struct fcx_mapping *ring, int gpu)
{
    if (ring->gpu < 0 && !ring->peer->staging->device->pin(gpu, ring->base, ring->exported.size))
        ring->gpu = gpu;
}

static struct fcx_mapping *find(const struct fcx_transfer *transfer)
{
    const struct fcx_link *list = &transfer->staging->mappings;
    for (struct fcx_link *link = list->prev; link != list; link = link->prev) {
        struct fcx_mapping *mapping = mapping_at(link);
        if (mapping->exported.id == transfer->offer.exported.id && !mapping->is_ring &&
            mapping->peer->pid == transfer->peer->pid && mapping->gpu == transfer->gpu &&
            !memcmp(&mapping->exported, &transfer->offer.exported, sizeof(mapping->exported)))
            return mapping;
    }
    return NULL;
}

static struct fcx_mapping *open_mapping(const struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    const struct fcx_exported *exported = &transfer->offer.exported;
    if (staging->counters.ipc_mappings == MAPPINGS_MAX ||
        exported->size > staging->ipc_limit - staging->counters.ipc_bytes ||
        too_much_is_left_behind(staging, false))
        return NULL;
    struct fcx_mapping *mapping = malloc(sizeof(*mapping));
    void *base;
    if (!mapping || staging->device->ipc_open(transfer->gpu, &exported->handle, &base)) {
        free(mapping);
        return NULL;
    }
    *mapping = (struct fcx_mapping){.base = base,
                                    .is_device_ring = transfer->via == FCX_VIA_DEVICE_RING,
                                    .gpu = transfer->gpu,
                                    .exported = *exported};
    add(transfer->peer, mapping);
    staging->counters.ipc_mappings++;
    staging->counters.ipc_bytes += exported->size;
    return mapping;
}

const char *fcx_map_device(struct fcx_transfer *transfer)
{
    /* A process cannot map its own memory, and need not. */
    if (transfer->peer->pid == (uint32_t)getpid())
        return (const char *)(uintptr_t)transfer->offer.exported.base;
    if (transfer->via == FCX_VIA_DEVICE_RING)
        transfer->peer->device_ring = transfer->offer.exported.id;
    struct fcx_mapping *mapping = find(transfer);
    transfer->mapping = mapping ? mapping : open_mapping(transfer);
    if (!transfer->mapping)
        return NULL;
    transfer->mapping->users++;
    return transfer->mapping->base;
}

static void unmap(struct fcx_staging *staging, struct fcx_mapping *mapping)
{
    if (mapping->is_ring) {
        staging->device->shared_close(NULL, mapping->base, mapping->exported.size);
    } else {
        staging->device->ipc_close(mapping->gpu, mapping->base);
        staging->counters.ipc_mappings--;
        staging->counters.ipc_bytes -= mapping->exported.size;
    }
    fcx_list_remove(&mapping->link);
    fcx_staging_peer_drop(mapping->peer);
    free(mapping);
}

void fcx_mappings_trim(struct fcx_staging *staging, bool may_stall)
{
    FCX_FOR_EACH (link, &staging->mappings) {
        struct fcx_mapping *mapping = mapping_at(link);
        if (mapping->users || (mapping->gpu >= 0 && !may_stall))
            continue;
        if (mapping->is_ring && mapping->gpu >= 0) {
            staging->device->unpin(mapping->gpu, mapping->base);
            mapping->gpu = -1;
        }
        /* A ring that is in use may hold short messages that are on their way. */
        if (mapping->peer->ring != mapping)
            unmap(staging, mapping);
    }
}
