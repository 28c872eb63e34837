/* Short messages, which are copied to the host and leave without waiting for a receive. Every send
 * passes the outbox here, where it waits for its stream. */
#include "staging/staging.h"

#include "core/error.h"

#include <stdlib.h>
#include <string.h>

/* Up to here, the copies into and out of a pack cost less than a slot of the ring. */
#define PACKED_MAX 1024

/* ---- Sending ---- */

/* Sends take their slots in order, or later ones could hold all that the first is waiting for. */
void fcx_outbox_enter(struct fcx_transfer *transfer)
{
    transfer->stage = FCX_SEND_WAITING;
    fcx_list_append(&transfer->peer->outbox, &transfer->queue);
    fcx_outbox_advance(transfer);
}

void fcx_outbox_leave(struct fcx_transfer *transfer, enum fcx_stage stage)
{
    bool was_waiting = transfer->stage == FCX_SEND_WAITING;
    fcx_transfer_move(transfer, stage, NULL);
    if (was_waiting && !fcx_list_empty(&transfer->peer->outbox))
        fcx_transfer_wake(FCX_TRANSFER_AT(transfer->peer->outbox.next, queue));
}

static bool is_short(const struct fcx_transfer *transfer)
{
    bool is_forced = transfer->gpudirect ||
                     (transfer->on_device && transfer->staging->forced == FABCTX_PATH_IPC);
    return transfer->len <= FCX_SHORT_MAX && !transfer->must_announce && !is_forced;
}

static bool take_slot(struct fcx_transfer *transfer)
{
    struct fcx_mover_peer *peer = transfer->peer;
    if (transfer->on_device && transfer->len > PACKED_MAX && !transfer->staging->forced &&
        fcx_ring_share(peer, transfer->gpu) == FCX_SHARED && fcx_ring_take_slot(transfer))
        return true;
    return fcx_staging_take_slot(transfer->staging, &transfer->lease,
                                 &transfer->staging->pinned.short_out, &peer->held.short_out,
                                 transfer->len);
}

static void copied(struct fcx_subop *subop)
{
    if (subop->transfer->stage == FCX_SEND_COPYING)
        subop->transfer->stage = FCX_SEND_READY;
    fcx_subop_destroy(subop);
}

void fcx_outbox_advance(struct fcx_transfer *transfer)
{
    struct fcx_mover_peer *peer = transfer->peer;
    if (peer->outbox.next != &transfer->queue || !fcx_transfer_may_start(transfer) ||
        transfer->status)
        return;
    transfer->must_announce = !is_short(transfer);
    if (transfer->must_announce || !transfer->len) {
        fcx_outbox_leave(transfer, FCX_SEND_READY);
        return;
    }
    struct fcx_subop *subop = fcx_subop_create(transfer, 0, transfer->len);
    if (!subop)
        return;
    if (take_slot(transfer)) {
        fcx_outbox_leave(transfer, FCX_SEND_COPYING);
        fcx_subop_stage(subop, fcx_lease_bytes(&transfer->lease), copied);
        return;
    }
    fcx_subop_destroy(subop);
    transfer->must_announce =
        transfer->staging->fence_count &&
        fcx_area_is_stuck(&transfer->staging->pinned.short_out, &peer->held.short_out);
    if (transfer->must_announce)
        fcx_outbox_leave(transfer, FCX_SEND_READY);
    else
        fcx_transfer_block(transfer);
}

enum fcx_send_way fcx_short_way(struct fcx_record *record, bool must_announce,
                                struct iovec *substitute)
{
    struct fcx_transfer *transfer = fcx_transfer_of(record);
    struct fcx_staging *staging = transfer->staging;
    if (transfer->stage != FCX_SEND_READY || transfer->status)
        return FCX_WAY_WAIT;
    transfer->must_announce |= must_announce;
    if (transfer->must_announce) {
        fcx_path_release(transfer);
        record->buf = transfer->buf;
        return FCX_WAY_ANNOUNCE;
    }
    if (transfer->via != FCX_VIA_PINNED_RING) {
        record->buf = transfer->len ? fcx_lease_bytes(&transfer->lease) : record->buf;
        return FCX_WAY_PACK;
    }
    struct fcx_ctrl_msg msg = {.kind = FCX_CTRL_SHORT,
                               .fields = {.len = transfer->len,
                                          .tag = record->tag,
                                          .ticket = transfer->ticket,
                                          .ring = staging->rings.name}};
    *substitute = (struct iovec){staging->substitute,
                                 fcx_ctrl_encode(&msg, staging->substitute) * sizeof(uint64_t)};
    return FCX_WAY_SUBSTITUTE;
}

void fcx_short_committed(struct fcx_record *record)
{
    struct fcx_transfer *transfer = fcx_transfer_of(record);
    if (transfer->via == FCX_VIA_PINNED_RING)
        fcx_ring_lend(transfer);
    fcx_fence_leave(transfer);
}

/* ---- Receiving ---- */

int fcx_short_take(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg)
{
    const struct fcx_ctrl_fields *fields = &msg->fields;
    struct fcx_arrival *arrival = &peer->staging->arrival;
    size_t place = fields->ticket / 2 % FCX_TICKET_WORDS;
    size_t offset = FCX_TICKETS_SIZE + place * FCX_SHORT_MAX;
    if (!fcx_map_ring(peer, &fields->ring))
        return -ECONNRESET;
    if (fields->len > FCX_SHORT_MAX || offset + fields->len > peer->ring->exported.size)
        return -EBADMSG;
    char *ring = peer->ring->base;
    if (*fcx_ticket_word(ring, fields->ticket) != fields->ticket)
        return -EBADMSG;
    *arrival = (struct fcx_arrival){peer->ring, fields->ticket};
    int result = fcx_match_arrive(peer->channel, fields->tag, ring + offset, fields->len);
    /* Without memory it comes again. */
    if (arrival->ring && result)
        *fcx_ticket_word(ring, fields->ticket) = 0;
    arrival->ring = NULL;
    return result;
}

static void copy_to_gpu(struct fcx_subop *subop, const char *bytes)
{
    struct fcx_transfer *transfer = subop->transfer;
    bool signal = transfer->signal && transfer->count == transfer->message_len &&
                  transfer->signal_gpu == transfer->gpu;
    fcx_subop_copy(subop, transfer->gpu, FCX_FROM_HOST, transfer->buf, bytes, signal,
                   fcx_subop_destroy);
}

/* Returns false if the bytes cannot be placed, or be given to the GPU, now. */
static bool place(struct fcx_transfer *transfer, const char *bytes)
{
    struct fcx_staging *staging = transfer->staging;
    if (!fcx_transfer_may_start(transfer))
        return false;
    if (!transfer->on_device || !transfer->count) {
        if (transfer->count)
            memcpy(transfer->buf, bytes, transfer->count);
        return true;
    }
    struct fcx_subop *subop = fcx_subop_create(transfer, 0, transfer->count);
    if (!subop)
        return false;
    if (staging->arrival.ring) {
        transfer->ring = staging->arrival.ring;
        transfer->ring->users++;
        transfer->ticket = staging->arrival.ticket;
        staging->arrival.ring = NULL;
        fcx_map_pin(transfer->ring, transfer->gpu);
        copy_to_gpu(subop, bytes);
    } else if (fcx_lease_take(&subop->slot, &staging->pinned.short_in, NULL, 1, 1)) {
        copy_to_gpu(subop, memcpy(fcx_lease_bytes(&subop->slot), bytes, transfer->count));
    } else {
        fcx_subop_destroy(subop);
        return false;
    }
    return true;
}

void fcx_short_fill(struct fcx_record *record, const char *bytes, size_t len)
{
    struct fcx_transfer *transfer = fcx_transfer_of(record);
    transfer->message_len = len;
    transfer->count = fcx_min(len, transfer->len);
    transfer->gpudirect = false;
    transfer->via = transfer->staging->arrival.ring ? FCX_VIA_PINNED_RING : 0;
    if (transfer->count > FCX_SHORT_MAX && transfer->on_device)
        fcx_transfer_fail(transfer, fcx_fail(-EIO, "a long message came unannounced"));
    fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
    if (transfer->status || place(transfer, bytes))
        return;
    transfer->staging->counters.unpinned_receives += fcx_transfer_may_start(transfer);
    transfer->stash = malloc(transfer->count + 1);
    if (!transfer->stash) {
        fcx_transfer_fail(transfer, fcx_fail_memory("a message that has matched"));
        return;
    }
    if (transfer->count)
        memcpy(transfer->stash, bytes, transfer->count);
    transfer->stage = FCX_RECV_SHORT;
}

void fcx_short_advance(struct fcx_transfer *transfer)
{
    if (transfer->status || place(transfer, transfer->stash))
        fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
    else if (fcx_transfer_may_start(transfer))
        fcx_list_append_once(&transfer->staging->stashed, &transfer->queue);
}
