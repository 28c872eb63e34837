/* The sender's choice of a path for a long message. docs/gpu.md has the rules in a table. */
#include "staging/staging.h"

/* A copy between two processes on one GPU makes that switch between them. This takes about as long
 * as the pinned ring needs for so many bytes, and milliseconds while kernels run. */
#define SHARED_GPU_LEAST ((size_t)4 << 20)
/* A lap of a ring has this many chunks, so that the two ends copy side by side. */
#define CHUNKS_PER_LAP 4
/* Smaller chunks cost more in the driver's calls than they gain by overlapping. */
#define PINNED_CHUNK_LEAST ((size_t)1 << 20)
#define DEVICE_CHUNK_LEAST ((size_t)4 << 20)
#define PINNED_LAP (CHUNKS_PER_LAP * PINNED_CHUNK_LEAST)

enum outcome {
    TAKEN,
    MUST_WAIT,
    UNAVAILABLE
};

/* A peer waits for what its own transfers hold, since those end as soon as this one could. It does
 * not wait for that of other peers, which may have stalled. */
static enum outcome lease(struct fcx_lease *lease, struct fcx_area *area, unsigned *held,
                          size_t bytes)
{
    unsigned wanted = (unsigned)fcx_min((bytes - 1) / area->block + 1, (area->count + 1) / 2);
    if (wanted && fcx_lease_take(lease, area, held, *held ? wanted : 1, wanted))
        return TAKEN;
    return *held ? MUST_WAIT : UNAVAILABLE;
}

static enum outcome take_ring(struct fcx_transfer *transfer, unsigned via, size_t least_chunk)
{
    struct fcx_rings *rings = &transfer->staging->rings;
    struct fcx_mover_peer *peer = transfer->peer;
    bool is_pinned = via == FCX_VIA_PINNED_RING;
    enum outcome outcome =
        is_pinned ? lease(&transfer->lease, &rings->blocks, &peer->held.blocks,
                          fcx_min(transfer->count, PINNED_LAP))
                  : lease(&transfer->lease, &rings->device, &peer->held.device, transfer->count);
    if (outcome != TAKEN)
        return outcome;
    size_t room = transfer->lease.blocks * transfer->lease.area->block;
    size_t lap = fcx_min(room / least_chunk, CHUNKS_PER_LAP);
    transfer->via = via;
    transfer->offer.count = lap ? lap : 1;
    /* Whole pages keep the copies aligned. */
    transfer->offer.chunk = room / transfer->offer.count / FCX_TICKETS_SIZE * FCX_TICKETS_SIZE;
    transfer->offer.offset = (uint64_t)(fcx_lease_bytes(&transfer->lease) -
                                        (is_pinned ? rings->pinned : rings->device.base));
    if (!is_pinned)
        transfer->offer.exported = rings->exported;
    fcx_transfer_cut(transfer, transfer->offer.chunk);
    transfer->allowed = fcx_min(transfer->offer.count, transfer->chunks);
    return TAKEN;
}

static enum outcome stay_on_gpu(struct fcx_transfer *transfer, bool is_shared)
{
    if (transfer->accepted & FCX_VIA_MAPPING && fcx_export_offer(transfer)) {
        transfer->via = FCX_VIA_MAPPING;
        transfer->offer.count = 1;
        transfer->offer.chunk = transfer->count;
        fcx_transfer_cut(transfer, transfer->count);
        return TAKEN;
    }
    if (!(transfer->accepted & FCX_VIA_DEVICE_RING) ||
        !fcx_ring_has_device(transfer->staging, transfer->gpu))
        return UNAVAILABLE;
    /* On one GPU each chunk would cost a switch. */
    return take_ring(transfer, FCX_VIA_DEVICE_RING, is_shared ? SIZE_MAX : DEVICE_CHUNK_LEAST);
}

/* `*fell_back` says that a path which would have been better could not be had. */
static enum outcome choose_on_host(struct fcx_transfer *transfer, bool *fell_back)
{
    struct fcx_staging *staging = transfer->staging;
    struct fcx_mover_peer *peer = transfer->peer;
    enum fcx_sharing sharing = fcx_ring_share(peer, transfer->gpu);
    if (sharing != FCX_SHARED)
        return sharing == FCX_SHARE_REFUSED ? UNAVAILABLE : MUST_WAIT;
    enum outcome outcome =
        lease(&transfer->ticket_lease, &staging->rings.tickets, &peer->held.tickets, 1);
    if (outcome != TAKEN)
        return outcome;

    uint64_t receiver = transfer->receiver_gpu;
    bool is_shared = receiver == staging->device->gpu_id(transfer->gpu);
    size_t least = staging->forced ? 0 : is_shared ? SHARED_GPU_LEAST : FCX_SHORT_MAX;
    if (receiver && transfer->count > least &&
        staging->device->may_reach(receiver, transfer->gpu)) {
        outcome =
            receiver == peer->unreachable_gpu ? UNAVAILABLE : stay_on_gpu(transfer, is_shared);
        if (outcome != UNAVAILABLE)
            return outcome;
        *fell_back = true;
    }
    return take_ring(transfer, FCX_VIA_PINNED_RING, PINNED_CHUNK_LEAST);
}

bool fcx_path_choose(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    fcx_path_release(transfer);
    transfer->offer = (struct fcx_ctrl_fields){0};
    transfer->chunks = transfer->allowed = transfer->started = transfer->finished = 0;
    transfer->told = 0;
    if (transfer->on_device && transfer->peer->pid && transfer->accepted & FCX_VIA_PINNED_RING &&
        (!staging->forced || staging->forced == FABCTX_PATH_IPC)) {
        bool fell_back = false;
        enum outcome outcome = choose_on_host(transfer, &fell_back);
        staging->counters.ring_fallbacks +=
            outcome == UNAVAILABLE || (outcome == TAKEN && fell_back);
        if (outcome == TAKEN) {
            transfer->ticket = transfer->offer.ticket = fcx_ring_issue_ticket(
                &staging->rings, FCX_AREA_BLOCKS + transfer->ticket_lease.first);
            return true;
        }
        fcx_path_release(transfer);
        if (outcome == MUST_WAIT)
            return false;
    }
    if (transfer->count > FCX_SHORT_MAX)
        fcx_gpudirect_try(transfer);
    /* Through the provider, `count` only says that the chunks are copied. */
    transfer->offer.count = fcx_transfer_bounces(transfer);
    transfer->offer.chunk = fcx_transfer_longest_chunk(transfer);
    return true;
}

void fcx_path_release(struct fcx_transfer *transfer)
{
    char *ring = transfer->receives && transfer->ticket ? transfer->ring->base
                                                        : transfer->staging->rings.pinned;
    if (transfer->ticket)
        *fcx_ticket_word(ring, transfer->ticket) = 0;
    fcx_lease_give(&transfer->lease);
    fcx_lease_give(&transfer->ticket_lease);
    if (transfer->ring)
        transfer->ring->users--;
    if (transfer->mapping)
        transfer->mapping->users--;
    transfer->ring = transfer->mapping = NULL;
    transfer->ticket = transfer->via = 0;
}
