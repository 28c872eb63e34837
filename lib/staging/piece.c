/* The pieces of a transfer: their slots, and their records at the transport. */
#include "staging/staging.h"

#include "core/error.h"

#include <stdlib.h>

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_piece *piece = fabctx_container_of(req, struct fcx_piece, req);
    struct fcx_staging *staging = piece->transfer->staging;
    if (staging->shut)
        return;
    fcx_piece_resume(piece, event);
    fcx_staging_run(staging);
}

struct fcx_piece *fcx_piece_create(struct fcx_transfer *transfer, size_t offset, size_t len)
{
    static const struct fabctx_req_ops ops = {.name = "GPU transfer", .complete = complete};
    struct fcx_piece *piece = fcx_pool_take(&transfer->staging->pieces);
    if (!piece) {
        fcx_transfer_fail(transfer, fcx_fail_memory("a piece of a transfer"));
        if (transfer->peer && !transfer->peer->gone)
            fcx_ep_peer_failed(transfer->staging->ep, transfer->peer->id,
                               "there was no memory to go on with a transfer");
        return NULL;
    }
    *piece = (struct fcx_piece){.transfer = transfer, .offset = offset, .len = len};
    fabctx_req_init(&piece->req, &ops);
    transfer->pieces++;
    return piece;
}

static bool is_for_chunks(const struct fcx_staging *staging, const struct fcx_slots *slots)
{
    return slots >= &staging->pinned.slots[FCX_SLOT_OUT];
}

void fcx_piece_destroy(struct fcx_piece *piece)
{
    struct fcx_transfer *transfer = piece->transfer;
    struct fcx_staging *staging = transfer->staging;
    if (!piece->slots) {
        free(piece->room);
    } else {
        fcx_slot_give(piece->slots, piece->room);
        if (is_for_chunks(staging, piece->slots)) {
            staging->slot_freed = true;
            if (transfer->peer)
                transfer->peer->slots[piece->slots - staging->pinned.slots]--;
        }
    }
    if (transfer->first == piece)
        transfer->first = NULL;
    transfer->pieces--;
    fcx_pool_give(&staging->pieces, piece);
}

bool fcx_piece_take_whole_slot(struct fcx_piece *piece)
{
    struct fcx_slots *slots = piece->transfer->staging->pinned.slots;
    for (int kind = FCX_SLOT_TINY; kind <= FCX_SLOT_WHOLE && !piece->room; kind++)
        if (piece->len <= slots[kind].size && (piece->room = fcx_slot_take(&slots[kind])))
            piece->slots = &slots[kind];
    return piece->room;
}

bool fcx_slot_available(const struct fcx_transfer *transfer, enum fcx_slot_class kind)
{
    const struct fcx_slots *slots = &transfer->staging->pinned.slots[kind];
    /* A peer that stops making progress must not stop the others. */
    return slots->free && (!transfer->peer || transfer->peer->slots[kind] < slots->count / 2);
}

bool fcx_slot_await(struct fcx_transfer *transfer, enum fcx_slot_class kind)
{
    if (fcx_slot_available(transfer, kind))
        return true;
    if (fcx_list_empty(&transfer->turn))
        fcx_list_append(&transfer->staging->starved[kind], &transfer->turn);
    return false;
}

char *fcx_piece_take_slot(struct fcx_piece *piece, enum fcx_slot_class kind)
{
    struct fcx_transfer *transfer = piece->transfer;
    char *before = piece->room;
    piece->slots = &transfer->staging->pinned.slots[kind];
    piece->room = fcx_slot_take(piece->slots);
    if (transfer->peer)
        transfer->peer->slots[kind]++;
    return before;
}

void fcx_piece_post(struct fcx_piece *piece, enum fcx_op_code code, uint32_t peer, uint64_t tag,
                    fcx_piece_then *then)
{
    struct fcx_transfer *transfer = piece->transfer;
    struct fcx_staging *staging = transfer->staging;
    struct fcx_op op = {.code = code,
                        .tag = tag,
                        .ignore = piece == transfer->first ? transfer->ignore : 0,
                        .buf = piece->room,
                        .len = piece->len,
                        .urgent = piece != transfer->first};
    struct fabctx_mem *mem = piece->slots ? staging->pinned.mem : NULL;
    piece->then = then;
    piece->borrows = piece->len && !piece->room;
    if (piece->borrows) {
        op.buf = transfer->buf + piece->offset;
        mem = transfer->mem;
        transfer->borrowers++;
    }
    int status = transfer->peer && transfer->peer->gone
                     ? -ECONNRESET
                     : fcx_ep_post_internal(staging->ep, &piece->req, peer, &op, mem);
    if (status)
        fcx_piece_resume(piece, &(struct fabctx_event){.status = status});
}

void fcx_piece_resume(struct fcx_piece *piece, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = piece->transfer;
    transfer->borrowers -= piece->borrows;
    piece->borrows = false;
    fcx_transfer_wake(transfer);
    if (event->status && event->status != -EMSGSIZE)
        fcx_transfer_fail(transfer, event->status);
    piece->then(piece, event);
}

void fcx_piece_end(struct fcx_piece *piece, const struct fabctx_event *event)
{
    (void)event;
    fcx_piece_destroy(piece);
}
