/* The receiver's side of a long message, from the moment that it has matched. */
#include "staging/staging.h"

/* The most long messages that one peer moves here at a time. */
#define TRANSFERS_PER_PEER 16
/* Through the provider, a message is cut into this many chunks at least, so that copies and
 * transport overlap. */
#define LEAST_CHUNKS 4

void fcx_receive_begin(struct fcx_transfer *transfer, uint64_t id, size_t len)
{
    unsigned forced = transfer->staging->forced;
    transfer->id = id;
    transfer->message_len = len;
    transfer->count = fcx_min(len, transfer->len);
    if (!forced || forced == FABCTX_PATH_IPC)
        transfer->accepted =
            FCX_VIA_PINNED_RING | (transfer->on_device ? FCX_VIA_DEVICE_RING | FCX_VIA_MAPPING : 0);
    fcx_transfer_move(transfer, FCX_RECV_QUEUED, &transfer->peer->matched);
}

bool fcx_receive_fetch(struct fcx_match_peer *channel, struct fcx_record *record, uint64_t tag,
                       uint64_t id, size_t len)
{
    struct fcx_mover_peer *peer = fcx_staging_peer(channel);
    struct fcx_transfer *transfer = peer ? fcx_transfer_adopt(peer, record) : NULL;
    if (!transfer)
        return false;
    record->tag = tag;
    fcx_transfer_take_record(transfer);
    fcx_receive_begin(transfer, id, len);
    return true;
}

/* Only receives that can go on at once get a turn, so those that have one always end. */
static void await_turn(struct fcx_transfer *transfer)
{
    struct fcx_mover_peer *peer = transfer->peer;
    if (peer->receiving_count == TRANSFERS_PER_PEER) {
        fcx_list_remove(&transfer->queue);
        fcx_list_append(&peer->waiting, &transfer->queue);
        return;
    }
    peer->receiving_count++;
    transfer->has_turn = true;
    fcx_transfer_move(transfer, FCX_RECV_ACCEPTING, &peer->receiving);
}

static void end(struct fcx_transfer *transfer)
{
    struct fcx_mover_peer *peer = transfer->peer;
    fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
    peer->receiving_count -= transfer->has_turn;
    if (transfer->has_turn && !fcx_list_empty(&peer->waiting))
        await_turn(FCX_TRANSFER_AT(peer->waiting.next, queue));
}

static void accept_message(struct fcx_transfer *transfer)
{
    const struct fcx_device *device = transfer->staging->device;
    /* Only the first message of a get asks for it. The later ones follow an offer. */
    bool asks = transfer->key && !transfer->is_target && !transfer->offer.chunk;
    struct fcx_ctrl_msg msg = {
        .kind = asks ? FCX_CTRL_GET : FCX_CTRL_ACCEPT,
        .flags = transfer->accepted,
        .fields = {.len = transfer->count,
                   .gpu = transfer->on_device ? device->gpu_id(transfer->gpu) : 0,
                   .key = asks ? transfer->key : 0,
                   .offset = asks ? transfer->key_offset : 0}};
    if (fcx_transfer_tell(transfer, &msg))
        transfer->stage = FCX_RECV_ACCEPTED;
}

/* ---- Through the provider ---- */

static void plan_chunks(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    if (transfer->count > FCX_SHORT_MAX)
        fcx_gpudirect_try(transfer);
    size_t chunk = fcx_min(transfer->offer.chunk, fcx_transfer_longest_chunk(transfer));
    if (fcx_transfer_bounces(transfer) || transfer->offer.count)
        chunk = fcx_min(chunk,
                        ((transfer->count - 1) / LEAST_CHUNKS / FCX_SHORT_MAX + 1) * FCX_SHORT_MAX);
    fcx_transfer_cut(transfer, chunk);
    transfer->data_tag = fcx_match_new_data_tag(staging->ep);
    transfer->stage = FCX_RECV_MOVING;
}

/* An empty chunk only keeps the count. The ABORT that comes with it says what has failed. */
static void chunk_arrived(struct fcx_subop *subop)
{
    subop->transfer->peer->posted_chunks--;
    subop->transfer->staging->posted_chunks--;
    if (subop->transfer->last_posted == subop)
        subop->transfer->last_posted = NULL;
    if (subop->fell_short || subop->transfer->status)
        fcx_subop_destroy(subop);
    else if (subop->bounce)
        fcx_subop_stage(subop, subop->bounce, fcx_subop_end_chunk);
    else
        fcx_subop_end_chunk(subop);
}

/* A chunk whose receive waits for room at the provider gets no credit yet. It would keep its
 * sender's slot from the chunks that hold that room. */
static bool last_is_backlogged(const struct fcx_transfer *transfer)
{
    return transfer->last_posted &&
           fcx_phase(fcx_record_of(&transfer->last_posted->req)) == FCX_IN_BACKLOG;
}

/* Chunks leave the provider room for the packs that bring their credit. Each peer may always have
 * one, so that those which have stalled hold up no other. */
static bool provider_has_room(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    if (!transfer->peer->posted_chunks || staging->posted_chunks < staging->max_posted_chunks)
        return true;
    fcx_transfer_block(transfer);
    return false;
}

static void post_chunks(struct fcx_transfer *transfer)
{
    while (transfer->started < transfer->chunks && transfer->subops < FCX_CHUNKS_IN_FLIGHT &&
           !transfer->status && !last_is_backlogged(transfer) && provider_has_room(transfer)) {
        struct fcx_subop *subop = fcx_subop_next_chunk(transfer, fcx_transfer_bounces(transfer));
        if (!subop)
            break;
        transfer->last_posted = subop;
        transfer->peer->posted_chunks++;
        transfer->staging->posted_chunks++;
        fcx_subop_post(subop, chunk_arrived);
    }
    if (last_is_backlogged(transfer))
        fcx_transfer_block(transfer);
    struct fcx_ctrl_msg credit = {
        .kind = FCX_CTRL_CREDIT,
        .fields = {.tag = transfer->data_tag,
                   .chunk = transfer->chunk,
                   .count = transfer->started - last_is_backlogged(transfer)}};
    if (credit.fields.count > transfer->told && fcx_transfer_tell(transfer, &credit))
        transfer->told = credit.fields.count;
}

/* ---- From the sender's memory ---- */

static void map_source(struct fcx_transfer *transfer)
{
    struct fcx_mapping *ring = transfer->peer->ring;
    const char *base = !ring                                  ? NULL
                       : transfer->via == FCX_VIA_PINNED_RING ? ring->base
                                                              : fcx_map_device(transfer);
    if (!base) {
        transfer->staging->counters.ipc_fallbacks++;
        transfer->accepted &= ring ? ~transfer->via : 0;
        transfer->stage = FCX_RECV_ACCEPTING;
        return;
    }
    transfer->ring = ring;
    ring->users++;
    if (transfer->via == FCX_VIA_PINNED_RING && transfer->on_device)
        fcx_map_pin(ring, transfer->gpu);
    transfer->source = base + transfer->offer.offset;
    transfer->told = transfer->offer.count;
    transfer->stage = FCX_RECV_MOVING;
}

static void drain_ring(struct fcx_transfer *transfer)
{
    uint64_t lap = transfer->offer.count, ticket = transfer->offer.ticket;
    /* After a revocation the memory may be gone. The ABORT or the end of the channel follows. */
    while (transfer->started < transfer->allowed && !transfer->status &&
           *fcx_ticket_word(transfer->ring->base, ticket) == ticket) {
        const char *from = transfer->source + transfer->started % lap * transfer->chunk;
        struct fcx_subop *subop = fcx_subop_next_chunk(transfer, false);
        if (!subop)
            break;
        if (transfer->via == FCX_VIA_PINNED_RING)
            fcx_subop_stage(subop, (char *)from, fcx_subop_end_chunk);
        else
            fcx_subop_copy(subop, transfer->gpu, FCX_ON_DEVICE, transfer->buf + subop->offset, from,
                           false, fcx_subop_end_chunk);
    }
    uint64_t room = fcx_min(transfer->finished + lap, transfer->chunks);
    if (room > transfer->told && !transfer->status &&
        fcx_transfer_tell(transfer,
                          &(struct fcx_ctrl_msg){.kind = FCX_CTRL_CREDIT, .fields.count = room}))
        transfer->told = room;
}

/* ---- Either way ---- */

/* Whether the message is whole, and the sender can no longer take it back. */
static bool confirm(struct fcx_transfer *transfer)
{
    if (transfer->finished < transfer->chunks)
        return false;
    if (transfer->via)
        return fcx_ticket_redeem(transfer->ring->base, transfer->offer.ticket);
    int status = transfer->gpudirect ? transfer->staging->device->flush_writes(transfer->gpu) : 0;
    if (status)
        fcx_transfer_fail(transfer, status);
    return true;
}

static void move(struct fcx_transfer *transfer)
{
    if (transfer->started < transfer->chunks)
        fcx_access_check(transfer);
    (transfer->via ? drain_ring : post_chunks)(transfer);
    if (!transfer->subops && (transfer->status || confirm(transfer)))
        transfer->stage = FCX_RECV_ANSWERING;
}

void fcx_receive_advance(struct fcx_transfer *transfer)
{
    if (transfer->peer->ended && transfer->stage != FCX_RECV_ANSWERING)
        fcx_transfer_fail(transfer, -ECONNRESET);
    if (transfer->status && transfer->stage < FCX_RECV_MOVING)
        transfer->stage = FCX_RECV_ANSWERING;
    if (transfer->stage == FCX_RECV_QUEUED && fcx_transfer_may_start(transfer))
        await_turn(transfer);
    if (transfer->stage == FCX_RECV_OFFERED)
        (transfer->via ? map_source : plan_chunks)(transfer);
    if (transfer->stage == FCX_RECV_ACCEPTING)
        accept_message(transfer);
    if (transfer->stage == FCX_RECV_MOVING && !transfer->peer->ended)
        move(transfer);
    if (transfer->stage == FCX_RECV_ANSWERING && !transfer->has_turn) {
        fcx_list_remove(&transfer->queue);
        fcx_list_append(&transfer->peer->matched, &transfer->queue);
    }
    struct fcx_ctrl_msg done = {.kind = FCX_CTRL_DONE,
                                .flags = fcx_transfer_failure_flags(transfer)};
    if (transfer->peer->ended ||
        (transfer->stage == FCX_RECV_ANSWERING && fcx_transfer_tell(transfer, &done)))
        end(transfer);
}

static bool fits_source(const struct fcx_transfer *transfer, const struct fcx_ctrl_fields *offer)
{
    const struct fcx_mapping *ring = transfer->peer->ring;
    /* Without the ring, the offer is about to be refused. */
    if (!ring)
        return true;
    uint64_t size =
        transfer->via == FCX_VIA_PINNED_RING ? ring->exported.size : offer->exported.size;
    return offer->count && offer->offset <= size &&
           (offer->count <= (size - offer->offset) / offer->chunk);
}

static int take_offer(struct fcx_transfer *transfer, const struct fcx_ctrl_msg *msg)
{
    transfer->via = msg->flags;
    if (transfer->stage != FCX_RECV_ACCEPTED || !msg->fields.chunk ||
        msg->flags & (msg->flags - 1) || msg->flags & ~transfer->accepted ||
        (msg->flags && !fits_source(transfer, &msg->fields)))
        return -EBADMSG;
    transfer->offer = msg->fields;
    fcx_transfer_cut(transfer, msg->fields.chunk);
    transfer->allowed = transfer->via == FCX_VIA_MAPPING;
    transfer->stage = FCX_RECV_OFFERED;
    return 1;
}

int fcx_receive_take(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg)
{
    if (msg->kind == FCX_CTRL_PUT) {
        if (!msg->fields.len)
            return -EBADMSG;
        struct fcx_transfer *served = fcx_access_serve(peer, msg);
        if (served)
            fcx_receive_begin(served, msg->fields.id, msg->fields.len);
        return served != NULL;
    }
    /* A receive that fails does not wait for its sender, whose messages then come late. */
    struct fcx_transfer *transfer = fcx_transfer_find(&peer->receiving, msg->fields.id);
    if (!transfer || transfer->stage == FCX_RECV_ANSWERING)
        return 1;
    fcx_transfer_wake(transfer);
    if (msg->kind == FCX_CTRL_OFFER)
        return take_offer(transfer, msg);
    if (msg->kind == FCX_CTRL_ABORT)
        fcx_transfer_fail_for_peer(transfer, msg->flags | FCX_CTRL_FAILED);
    else if (transfer->stage >= FCX_RECV_OFFERED) /* else it is for a path that was refused */
        transfer->allowed = fcx_min(msg->fields.count, transfer->chunks);
    return 1;
}
