/* Making the endpoint's own rings, telling peers of the pinned one, and lending its short slots. */
#include "staging/staging.h"

#include "core/error.h"

/* This part of the pinned ring is for short messages. */
#define SHORTS_DIVISOR 4
/* A ring that a peer has refused is offered again after so many messages. */
#define RETRY_PERIOD 64
#define LOAN_CHECK_PERIOD (100 * FCX_MS)

static void report_failure(struct fcx_staging *staging, const char *ring)
{
    fcx_ep_log(staging->ep, FABCTX_LOG_WARN, "GPU messages do without the %s ring: %s", ring,
               fabctx_last_error());
}

static int make_pinned(struct fcx_staging *staging, int gpu)
{
    struct fcx_rings *rings = &staging->rings;
    const struct fcx_device *device = staging->device;
    size_t size = rings->pinned_size;
    void *base;
    int status = device->shared_create(size, &rings->name, &base);
    if (status)
        return status;
    status = device->pin(gpu, base, size);
    if (status) {
        device->shared_close(&rings->name, base, size);
        return status;
    }
    rings->pinned = base;
    rings->pinned_gpu = gpu;
    fcx_area_init(&rings->tickets, rings->pinned, FCX_AREA_BLOCKS, 1);
    char *rest = fcx_area_init(&rings->shorts, rings->pinned + FCX_TICKETS_SIZE,
                               size / SHORTS_DIVISOR, FCX_SHORT_MAX);
    size -= (size_t)(rest - rings->pinned);
    fcx_area_init(&rings->blocks, rest, size, fcx_area_block_for(size, FCX_SHORT_MAX));
    return 0;
}

enum fcx_sharing fcx_ring_share(struct fcx_mover_peer *peer, int gpu)
{
    struct fcx_staging *staging = peer->staging;
    struct fcx_rings *rings = &staging->rings;
    /* What made the peer refuse a ring may have passed, as it does with a trim there. */
    if ((peer->sharing == FCX_SHARE_REFUSED || peer->unreachable_gpu) &&
        ++peer->since_refusal == RETRY_PERIOD) {
        peer->since_refusal = peer->unreachable_gpu = 0;
        peer->sharing = peer->sharing == FCX_SHARE_REFUSED ? FCX_UNSHARED : peer->sharing;
    }
    if (peer->sharing != FCX_UNSHARED)
        return peer->sharing;
    if (peer->pid && !rings->pinned && !rings->pinned_failed && make_pinned(staging, gpu)) {
        rings->pinned_failed = true;
        report_failure(staging, "pinned");
    }
    if (!peer->pid || !rings->pinned || peer->ended)
        return FCX_SHARE_REFUSED;
    fcx_list_append_once(&staging->owing, &peer->owing);
    peer->sharing = FCX_SHARE_DUE;
    return FCX_SHARE_DUE;
}

static bool tell(struct fcx_mover_peer *peer)
{
    struct fcx_ctrl_msg share = {.kind = FCX_CTRL_SHARE, .fields.ring = peer->staging->rings.name};
    struct fcx_ctrl_msg shared = {.kind = FCX_CTRL_SHARED,
                                  .flags = peer->ring ? 0 : FCX_CTRL_FAILED,
                                  .fields.ring.id = peer->ring_to_answer};
    if (peer->sharing == FCX_SHARE_DUE && fcx_peer_tell(peer, &share))
        peer->sharing = FCX_SHARE_SENT;
    if (peer->ring_to_answer && fcx_peer_tell(peer, &shared))
        peer->ring_to_answer = 0;
    return peer->sharing != FCX_SHARE_DUE && !peer->ring_to_answer;
}

void fcx_ring_tell_peers(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->owing) {
        struct fcx_mover_peer *peer = fabctx_container_of(link, struct fcx_mover_peer, owing);
        if (tell(peer) || peer->ended || peer->id == FCX_NO_PEER)
            fcx_list_detach(link);
    }
}

int fcx_ring_take_share(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg)
{
    bool had_refused = peer->has_refused;
    peer->has_refused = !fcx_map_ring(peer, &msg->fields.ring);
    if (peer->has_refused && !had_refused)
        fcx_ep_log(peer->staging->ep, FABCTX_LOG_WARN,
                   "GPU messages from a peer on this host go through the provider: %s",
                   fabctx_last_error());
    peer->ring_to_answer = msg->fields.ring.id;
    fcx_list_append_once(&peer->staging->owing, &peer->owing);
    return 1;
}

int fcx_ring_take_shared(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg)
{
    if (peer->sharing == FCX_SHARE_SENT && msg->fields.ring.id == peer->staging->rings.name.id)
        peer->sharing = msg->flags ? FCX_SHARE_REFUSED : FCX_SHARED;
    return 1;
}

static int make_device(struct fcx_staging *staging, int gpu)
{
    struct fcx_rings *rings = &staging->rings;
    const struct fcx_device *device = staging->device;
    struct fcx_memory memory;
    struct fcx_ipc_handle handle;
    void *base;
    int status = device->alloc(gpu, rings->device_size, &base);
    if (status)
        return status;
    /* Freeing it would wait for the GPU, so it stays even if it is of no use. */
    rings->device.base = base;
    rings->device_gpu = gpu;
    status = device->classify(base, rings->device_size, &memory);
    if (!status)
        status = device->ipc_export(&memory, &handle);
    if (status)
        return status;
    rings->exported = (struct fcx_exported){memory.id, (uintptr_t)base, rings->device_size, handle};
    fcx_area_init(&rings->device, base, rings->device_size,
                  fcx_area_block_for(rings->device_size, FCX_SHORT_MAX));
    return 0;
}

bool fcx_ring_has_device(struct fcx_staging *staging, int gpu)
{
    struct fcx_rings *rings = &staging->rings;
    if (!rings->exported.size && !rings->device_failed && make_device(staging, gpu)) {
        rings->device_failed = true;
        report_failure(staging, "device");
    }
    return rings->exported.size && rings->device_gpu == gpu;
}

uint64_t fcx_ring_issue_ticket(struct fcx_rings *rings, size_t place)
{
    uint64_t ticket = 2 * (++rings->last_ticket * FCX_TICKET_WORDS + place);
    *fcx_ticket_word(rings->pinned, ticket) = ticket;
    return ticket;
}

static void end_loan(struct fcx_rings *rings, struct fcx_loan *loan)
{
    fcx_lease_give(&loan->lease);
    fcx_staging_peer_drop(loan->peer);
    *loan = rings->loans[--rings->loan_count];
}

/* A peer that has been given up may still take its messages for as long as its process lives. */
static void collect_loans(struct fcx_rings *rings)
{
    bool checks = rings->shorts.free <= rings->shorts.count / 2 && fcx_now() >= rings->next_check;
    if (checks)
        rings->next_check = fcx_now() + LOAN_CHECK_PERIOD;
    for (unsigned i = rings->loan_count; i--;) {
        struct fcx_loan *loan = &rings->loans[i];
        bool is_given_up = loan->peer->ended || loan->peer->id == FCX_NO_PEER;
        if (!*fcx_ticket_word(rings->pinned, loan->ticket) ||
            (checks && is_given_up && fcx_process_ended(loan->peer->pid)))
            end_loan(rings, loan);
    }
}

bool fcx_ring_take_slot(struct fcx_transfer *transfer)
{
    struct fcx_rings *rings = &transfer->staging->rings;
    unsigned *held = &transfer->peer->held.shorts;
    collect_loans(rings);
    if (!fcx_lease_take(&transfer->lease, &rings->shorts, held, 1, 1))
        return false;
    transfer->via = FCX_VIA_PINNED_RING;
    transfer->ticket = fcx_ring_issue_ticket(rings, transfer->lease.first);
    return true;
}

void fcx_ring_lend(struct fcx_transfer *transfer)
{
    struct fcx_rings *rings = &transfer->staging->rings;
    rings->loans[rings->loan_count++] =
        (struct fcx_loan){transfer->lease, transfer->peer, transfer->ticket};
    transfer->peer->users++;
    transfer->lease.area = NULL;
    transfer->ticket = 0;
}

/* The peers' mappings keep the short messages that they have yet to read. */
void fcx_rings_free(struct fcx_staging *staging)
{
    struct fcx_rings *rings = &staging->rings;
    while (rings->loan_count)
        end_loan(rings, rings->loans);
    if (rings->pinned) {
        staging->device->unpin(rings->pinned_gpu, rings->pinned);
        staging->device->shared_close(&rings->name, rings->pinned, rings->pinned_size);
    }
    if (rings->device.base)
        staging->device->free(rings->device_gpu, rings->device.base);
    *rings = (struct fcx_rings){.pinned_size = rings->pinned_size,
                                .device_size = rings->device_size,
                                .last_ticket = rings->last_ticket};
    FCX_FOR_EACH (link, &staging->peers) {
        struct fcx_mover_peer *peer = fabctx_container_of(link, struct fcx_mover_peer, all);
        peer->sharing = FCX_UNSHARED;
        peer->unreachable_gpu = 0;
    }
}
