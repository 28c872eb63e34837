/* CUDA IPC: the receiver maps the sender's allocation, and copies from it. Unmapping waits for the
 * whole GPU, so mappings stay until a trim, and past their limits messages are staged. */
#include "staging/staging.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAPPINGS_MAX 1024
/* A copy within one GPU makes it switch between the two processes, which takes as long as staging
 * this much. */
#define SAME_GPU_LEAST ((size_t)768 << 10)

struct fcx_ipc_mapping {
    struct fcx_link link; /* the most recently used comes last */
    uint32_t pid;
    int gpu;
    struct fcx_ipc_region shared;
    char *base;
    unsigned users;
};

static uint32_t pid_of(const struct fcx_transfer *transfer)
{
    return fcx_ep_peer(transfer->staging->ep, transfer->peer->id)->pid;
}

const char *fcx_ipc_share(struct fcx_transfer *transfer, const struct fcx_memory *memory)
{
    struct fcx_staging *staging = transfer->staging;
    /* Freeing memory that a peer has mapped is undefined, so the user opts in by registering it. */
    if (!transfer->mem)
        return "the buffer is not registered; pass a handle from fabctx_mem_register";
    if (!pid_of(transfer))
        return "the peer is on another host";
    if (!memory->ipc)
        return "CUDA exports only memory from cudaMalloc";

    struct fcx_ipc_region *known = &staging->exports[memory->id % FCX_EXPORTS];
    if (!known->size || known->id != memory->id) {
        *known = (struct fcx_ipc_region){
            .id = memory->id, .base = (uintptr_t)memory->base, .gpu = (uint32_t)memory->gpu};
        if (staging->device->ipc_export(memory, &known->handle))
            return "the driver refused to export the memory";
        known->size = memory->size;
    }
    transfer->offer.shared = *known;
    transfer->offer.shared.offset = (uint64_t)(transfer->buf - memory->base);
    transfer->offer.flags |= FCX_CTRL_IPC;
    return NULL;
}

/* Takes the mapping that it finds off the list. */
static struct fcx_ipc_mapping *find(const struct fcx_transfer *transfer)
{
    const struct fcx_ipc_region *shared = &transfer->offer.shared;
    const struct fcx_link *list = &transfer->staging->mappings;
    uint32_t pid = pid_of(transfer);
    for (struct fcx_link *link = list->prev; link != list; link = link->prev) {
        struct fcx_ipc_mapping *mapping = fabctx_container_of(link, struct fcx_ipc_mapping, link);
        if (mapping->shared.id == shared->id && mapping->pid == pid &&
            mapping->gpu == transfer->gpu && mapping->shared.size == shared->size &&
            memcmp(&mapping->shared.handle, &shared->handle, sizeof(shared->handle)) == 0) {
            fcx_list_remove(link);
            return mapping;
        }
    }
    return NULL;
}

static struct fcx_ipc_mapping *open_mapping(const struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    const struct fcx_ipc_region *shared = &transfer->offer.shared;
    if (staging->counters.ipc_mappings == MAPPINGS_MAX ||
        shared->size > staging->ipc_limit - staging->counters.ipc_bytes)
        return NULL;
    struct fcx_ipc_mapping *mapping = malloc(sizeof(*mapping));
    void *base;
    if (!mapping || staging->device->ipc_open(transfer->gpu, &shared->handle, &base)) {
        free(mapping);
        return NULL;
    }
    *mapping = (struct fcx_ipc_mapping){
        .pid = pid_of(transfer), .gpu = transfer->gpu, .shared = *shared, .base = base};
    staging->counters.ipc_mappings++;
    staging->counters.ipc_bytes += shared->size;
    return mapping;
}

/* A process cannot map its own memory, and need not. */
static const char *find_own(const struct fcx_transfer *transfer)
{
    const struct fcx_ipc_region *shared = &transfer->offer.shared;
    const char *source = (const char *)(uintptr_t)(shared->base + shared->offset);
    struct fcx_memory memory;
    bool exists = transfer->staging->device->classify(source, transfer->count, &memory) == 0 &&
                  memory.kind == FCX_MEMORY_DEVICE && memory.id == shared->id;
    return exists ? source : NULL;
}

static bool is_wanted(const struct fcx_transfer *transfer)
{
    const struct fcx_ctrl_msg *offer = &transfer->offer;
    unsigned forced = transfer->staging->forced;
    if (!(offer->flags & FCX_CTRL_IPC) || !transfer->on_device || !pid_of(transfer))
        return false;
    if (forced)
        return forced == FABCTX_PATH_IPC;
    return offer->flags & FCX_CTRL_FORCED || transfer->count > SAME_GPU_LEAST ||
           offer->shared.gpu != (uint32_t)transfer->gpu;
}

const char *fcx_ipc_map(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    if (!is_wanted(transfer))
        return NULL;
    struct fcx_ipc_mapping *mapping = find(transfer);
    bool own = !mapping && pid_of(transfer) == (uint32_t)getpid();
    const char *source = own ? find_own(transfer) : NULL;
    if (!mapping && !own)
        mapping = open_mapping(transfer);
    if (mapping) {
        fcx_list_append(&staging->mappings, &mapping->link);
        mapping->users++;
        transfer->mapping = mapping;
        source = mapping->base + transfer->offer.shared.offset;
    }
    staging->counters.ipc_fallbacks += !source;
    return source;
}

void fcx_ipc_release(struct fcx_ipc_mapping *mapping)
{
    mapping->users--;
}

void fcx_ipc_trim(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->mappings) {
        struct fcx_ipc_mapping *mapping = fabctx_container_of(link, struct fcx_ipc_mapping, link);
        if (mapping->users)
            continue;
        staging->device->ipc_close(mapping->gpu, mapping->base);
        staging->counters.ipc_mappings--;
        staging->counters.ipc_bytes -= mapping->shared.size;
        fcx_list_remove(link);
        free(mapping);
    }
}
