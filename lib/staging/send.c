/* The sender's side of a transfer. */
#include "staging/staging.h"

#include "core/error.h"

#include <string.h>

int fcx_send_prepare(struct fcx_transfer *transfer, const struct fcx_memory *memory)
{
    unsigned forced = transfer->staging->forced;
    int status = fcx_transfer_set_peer(transfer, transfer->named_peer);
    if (status || !transfer->on_device)
        return status;
    if (forced == FABCTX_PATH_IPC) {
        const char *obstacle = fcx_ipc_share(transfer, memory);
        transfer->offer.flags |= FCX_NOTE_FORCED;
        return obstacle ? fcx_fail(-EOPNOTSUPP, "the path is forced to ipc, but %s", obstacle) : 0;
    }
    if (!forced && transfer->len <= FCX_WHOLE_MAX)
        return 0;
    if (!forced)
        fcx_ipc_share(transfer, memory);
    return fcx_transfer_try_direct(transfer);
}

void fcx_send_start(struct fcx_transfer *transfer)
{
    /* A close or a removal gives the buffer back, and cannot stop a peer that has it mapped. */
    transfer->needs_verdict =
        (transfer->order && transfer->order->holding) || transfer->offer.flags & FCX_NOTE_IPC;
    fcx_transfer_move(transfer, FCX_SEND_WAITING, &transfer->peer->outbox);
    fcx_transfer_wake(transfer);
}

static void copied_whole(struct fcx_piece *piece, const struct fabctx_event *event)
{
    (void)event;
    if (piece->transfer->stage == FCX_SEND_COPYING)
        piece->transfer->stage = FCX_SEND_READY;
    fcx_order_leave(piece->transfer);
}

/* Makes the first piece the whole message, if it can go as one. */
static void load(struct fcx_transfer *transfer)
{
    transfer->stage = FCX_SEND_READY;
    bool elsewise = transfer->offer.flags & FCX_NOTE_IPC ||
                    (transfer->on_device && transfer->path == FABCTX_PATH_DIRECT);
    if (transfer->len > transfer->staging->whole_max || elsewise)
        return;
    struct fcx_piece *piece = transfer->first = fcx_piece_create(transfer, 0, transfer->len);
    /* A stream that we release may write even host memory at once, so that is copied too. */
    if (!piece || !transfer->len || !(transfer->on_device || transfer->needs_verdict))
        return;
    if (!fcx_piece_take_whole_slot(piece)) {
        /* Slots come back only as the peer receives, and it may be waiting for this message. */
        fcx_piece_destroy(piece);
    } else if (transfer->on_device) {
        transfer->stage = FCX_SEND_COPYING;
        fcx_lane_copy(piece, transfer->gpu, FCX_TO_HOST, piece->room, transfer->buf, false,
                      copied_whole);
    } else {
        memcpy(piece->room, transfer->buf, transfer->len);
        fcx_order_leave(transfer);
    }
}

static void leave_outbox(struct fcx_transfer *transfer, enum fcx_stage stage, struct fcx_link *list)
{
    struct fcx_link *outbox = &transfer->peer->outbox;
    fcx_transfer_move(transfer, stage, list);
    if (!fcx_list_empty(outbox))
        fcx_transfer_wake(FCX_TRANSFER_AT(outbox->next, queue));
}

static void marker_sent(struct fcx_piece *piece, const struct fabctx_event *event)
{
    if (event->status && piece->transfer->stage == FCX_SEND_MARKING)
        leave_outbox(piece->transfer, FCX_OVER, NULL);
    fcx_piece_destroy(piece);
}

static void take_place(struct fcx_transfer *transfer)
{
    uint32_t peer = transfer->peer->id;
    if (transfer->first) {
        leave_outbox(transfer, FCX_SEND_WHOLE, NULL);
        fcx_piece_post(transfer->first, FCX_OP_SEND, peer, transfer->tag, fcx_piece_end);
    } else if ((transfer->first = fcx_piece_create(transfer, 0, 0))) {
        transfer->stage = FCX_SEND_MARKING;
        fcx_piece_post(transfer->first, FCX_OP_SEND, peer,
                       transfer->tag | transfer->staging->mark_bit, marker_sent);
    }
}

/* While it can be cancelled, no offer may follow, or that would pair with a later marker. */
static bool marker_has_left(const struct fcx_transfer *transfer)
{
    if (!transfer->first)
        return true;
    const struct fcx_record *marker = fcx_record_of(&transfer->first->req);
    return fcx_phase(marker) != FCX_IN_BACKLOG && !(marker->state & FCX_STATUS_MASK);
}

static void offer(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    struct fcx_note *note = &transfer->offer;
    bool staged = transfer->path == FABCTX_PATH_STAGED;
    note->kind = FCX_NOTE_OFFER;
    note->flags |=
        (staged ? FCX_NOTE_STAGED : 0) | (transfer->needs_verdict ? FCX_NOTE_REVOCABLE : 0);
    note->id = ++staging->last_id;
    note->tag = transfer->tag & staging->ep->tag_mask;
    note->len = transfer->len;
    note->chunk = staged ? staging->pinned.slots[FCX_SLOT_OUT].size : transfer->len;
    leave_outbox(transfer, FCX_SEND_OFFERED, &transfer->peer->offered);
    fcx_transfer_tell(transfer, note);
}

static void conclude(struct fcx_transfer *transfer)
{
    if (transfer->needs_verdict)
        fcx_transfer_tell(transfer,
                          &(struct fcx_note){.kind = FCX_NOTE_VERDICT,
                                             .flags = transfer->status ? FCX_NOTE_FAILED : 0});
    fcx_transfer_move(transfer, FCX_OVER, NULL);
}

static void chunk_sent(struct fcx_piece *piece, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = piece->transfer;
    if (event->status != -EIO) {
        fcx_piece_destroy(piece);
        return;
    }
    /* The receiver may still be waiting for it. */
    piece->len = 0;
    fcx_piece_post(piece, FCX_OP_SEND, transfer->peer->id, transfer->chunk_tag, fcx_piece_end);
}

static void post_chunk(struct fcx_piece *piece, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = piece->transfer;
    (void)event;
    if (transfer->status)
        piece->len = 0;
    fcx_piece_post(piece, FCX_OP_SEND, transfer->peer->id, transfer->chunk_tag, chunk_sent);
}

static void move_chunks(struct fcx_transfer *transfer)
{
    while (transfer->posted < transfer->count && transfer->chunks < transfer->credits &&
           transfer->pieces < FCX_WINDOW) {
        bool copy = transfer->path == FABCTX_PATH_STAGED && !transfer->status;
        /* An empty chunk must not overtake those that are being copied. */
        if (copy ? !fcx_slot_await(transfer, FCX_SLOT_OUT) : transfer->copies != 0)
            return;
        struct fcx_piece *piece =
            fcx_piece_create(transfer, transfer->posted,
                             fcx_least(transfer->chunk, transfer->count - transfer->posted));
        if (!piece)
            return;
        transfer->posted += piece->len;
        transfer->chunks++;
        if (copy) {
            fcx_piece_take_slot(piece, FCX_SLOT_OUT);
            fcx_lane_copy(piece, transfer->gpu, FCX_TO_HOST, piece->room,
                          transfer->buf + piece->offset, false, post_chunk);
        } else {
            post_chunk(piece, NULL);
        }
    }
    if (transfer->posted == transfer->count && !transfer->pieces)
        conclude(transfer);
}

static void withdraw(struct fcx_transfer *transfer)
{
    if (transfer->copies)
        return;
    if (transfer->first)
        fcx_piece_destroy(transfer->first);
    leave_outbox(transfer, FCX_OVER, NULL);
}

static bool needs_peer(const struct fcx_transfer *transfer)
{
    return transfer->stage == FCX_SEND_MOVING ? transfer->posted < transfer->count
                                              : transfer->stage != FCX_SEND_WHOLE;
}

void fcx_send_advance(struct fcx_transfer *transfer)
{
    if (transfer->peer->gone && needs_peer(transfer)) {
        fcx_transfer_fail(transfer, -ECONNRESET);
        if (transfer->stage >= FCX_SEND_MARKING)
            leave_outbox(transfer, FCX_OVER, NULL);
    }
    if (transfer->stage == FCX_SEND_WAITING && !transfer->status &&
        fcx_transfer_may_start(transfer))
        load(transfer);
    if (transfer->stage < FCX_SEND_MARKING && transfer->status)
        withdraw(transfer);
    if (transfer->stage == FCX_SEND_READY && transfer->peer->outbox.next == &transfer->queue)
        take_place(transfer);
    if (transfer->stage == FCX_SEND_MARKING && marker_has_left(transfer))
        offer(transfer);
    if (transfer->stage == FCX_SEND_WHOLE && !transfer->first)
        transfer->stage = FCX_OVER;
    if (transfer->stage == FCX_SEND_MOVING)
        move_chunks(transfer);
}

void fcx_send_stop(struct fcx_transfer *transfer)
{
    struct fcx_record *first = transfer->first ? fcx_record_of(&transfer->first->req) : NULL;
    if (transfer->stage < FCX_SEND_MARKING)
        fcx_transfer_fail(transfer, -ECANCELED);
    else if (first && fcx_phase(first) == FCX_IN_BACKLOG)
        fcx_ep_stop(transfer->staging->ep, first);
}

static bool hear_grant(struct fcx_transfer *transfer, const struct fcx_note *note)
{
    struct fcx_staging *staging = transfer->staging;
    if (transfer->stage == FCX_SEND_OFFERED) {
        if (note->len > transfer->len || note->chunk > transfer->offer.chunk ||
            note->tag >= staging->chunk_bit)
            return false;
        transfer->stage = FCX_SEND_MOVING;
        transfer->count = note->len;
        transfer->chunk = note->chunk;
        transfer->chunk_tag = note->tag | staging->chunk_bit | staging->ep->envelope;
    }
    if (note->credits <= transfer->credits)
        return false;
    transfer->credits = note->credits;
    return true;
}

bool fcx_send_hear(struct fcx_transfer *transfer, const struct fcx_note *note)
{
    fcx_transfer_wake(transfer);
    if (note->kind == FCX_NOTE_GRANT)
        return hear_grant(transfer, note);
    if (transfer->stage != FCX_SEND_OFFERED)
        return false;
    if (note->flags & FCX_NOTE_IPC)
        transfer->path = FABCTX_PATH_IPC;
    if (note->flags & FCX_NOTE_FAILED)
        fcx_transfer_fail(transfer, fcx_fail(-EIO, "the receive that matched the message was "
                                                   "cancelled, or failed; send it again"));
    conclude(transfer);
    return true;
}
