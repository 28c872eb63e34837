/* The receiver's side of a transfer. */
#include "staging/staging.h"

#include "core/error.h"

#include <stdlib.h>
#include <string.h>

/* A short message is cut into about this many chunks, so that copies and transport overlap. */
#define LEAST_CHUNKS 4

static void fail_for_sender(struct fcx_transfer *transfer)
{
    fcx_transfer_fail(transfer, fcx_fail(-EIO, "the send of the message that matched was "
                                               "cancelled, or failed; receive it again"));
}

static void matched(struct fcx_piece *piece, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = piece->transfer;
    /* The event has the tag without its envelope. */
    uint64_t tag = fcx_record_of(&piece->req)->tag;
    bool arrived = !event->status || event->status == -EMSGSIZE;
    if (arrived && !(tag & transfer->staging->mark_bit)) {
        if (event->status && piece->len < transfer->len)
            fcx_transfer_fail(transfer, fcx_fail(-EIO, "a long message came without its marker"));
        transfer->tag = tag;
        transfer->count = piece->len = event->len;
        transfer->message_len = event->len + (event->status != 0);
        transfer->stage = FCX_RECV_LANDED;
        if (piece->room)
            transfer->path = FABCTX_PATH_STAGED;
        return;
    }
    fcx_piece_destroy(piece);
    if (arrived)
        fcx_receive_marked(transfer, tag);
    else
        transfer->stage = FCX_OVER;
}

void fcx_receive_start(struct fcx_transfer *transfer)
{
    struct fcx_piece *piece = transfer->first =
        fcx_piece_create(transfer, 0, fcx_least(transfer->len, FCX_WHOLE_MAX));
    if (piece && piece->len && (transfer->on_device || transfer->order) &&
        !fcx_piece_take_whole_slot(piece)) {
        transfer->staging->counters.unpinned_receives++;
        if (!(piece->room = malloc(piece->len))) {
            fcx_transfer_fail(transfer, fcx_fail_memory("a receive"));
            fcx_piece_destroy(piece);
        }
    }
    if (transfer->first)
        fcx_piece_post(piece, FCX_OP_RECV, transfer->named_peer, transfer->tag, matched);
    else
        transfer->stage = FCX_OVER;
}

static void pair(struct fcx_transfer *transfer, const struct fcx_note *offer)
{
    transfer->offer = *offer;
    transfer->message_len = offer->len;
    transfer->count = fcx_least(offer->len, transfer->len);
    transfer->needs_verdict = offer->flags & FCX_NOTE_REVOCABLE;
    fcx_transfer_move(transfer, FCX_RECV_OFFERED, &transfer->peer->incoming);
    fcx_transfer_wake(transfer);
}

/* Else the marker would wait for a peer that is gone, or take the offer of its successor. */
static bool take_void_offer(struct fcx_staging *staging, uint32_t rank, uint64_t tag)
{
    FCX_FOR_EACH (link, &staging->void_offers) {
        struct fcx_offer *offer = fabctx_container_of(link, struct fcx_offer, link);
        if (offer->rank == rank && offer->note.tag == tag) {
            fcx_list_remove(link);
            fcx_pool_give(&staging->offers, offer);
            return true;
        }
    }
    return false;
}

void fcx_receive_marked(struct fcx_transfer *transfer, uint64_t tag)
{
    struct fcx_staging *staging = transfer->staging;
    struct fabctx_ep *ep = staging->ep;
    uint32_t rank = (uint32_t)(tag >> ep->envelope_shift) & (FABCTX_RANK_LIMIT - 1);
    fabctx_peer id = fcx_peers_by_rank(&ep->peers, rank);
    transfer->tag = tag;
    fcx_transfer_wake(transfer);
    if (take_void_offer(staging, rank, tag & ep->tag_mask)) {
        fcx_transfer_fail(transfer, -ECONNRESET);
        fcx_transfer_move(transfer, FCX_OVER, NULL);
        return;
    }
    if (id == FABCTX_PEER_ANY) {
        if (transfer->stage != FCX_RECV_STRANGER)
            fcx_transfer_move(transfer, FCX_RECV_STRANGER, &staging->strangers);
        return;
    }
    int status = ep->peers.table[id].obstacles & FCX_PEER_GONE
                     ? -ECONNRESET
                     : fcx_transfer_set_peer(transfer, (uint32_t)id);
    if (status) {
        fcx_ep_peer_failed(ep, (uint32_t)id, "there was no memory to receive from it");
        fcx_transfer_fail(transfer, status);
        fcx_transfer_move(transfer, FCX_OVER, NULL);
        return;
    }
    fcx_transfer_move(transfer, FCX_RECV_MARKED, &transfer->peer->marked);
    FCX_FOR_EACH (link, &transfer->peer->offers) {
        struct fcx_offer *offer = fabctx_container_of(link, struct fcx_offer, link);
        if (offer->note.tag == (tag & ep->tag_mask)) {
            pair(transfer, &offer->note);
            fcx_list_remove(link);
            fcx_pool_give(&staging->offers, offer);
            return;
        }
    }
}

int fcx_receive_offer(struct fcx_staging *staging, struct fcx_staging_peer *peer,
                      const struct fcx_note *note)
{
    FCX_FOR_EACH (link, &peer->marked) {
        if ((FCX_TRANSFER_AT(link, queue)->tag & staging->ep->tag_mask) == note->tag) {
            pair(FCX_TRANSFER_AT(link, queue), note);
            return 0;
        }
    }
    struct fcx_offer *offer = fcx_pool_take(&staging->offers);
    if (!offer)
        return -ENOMEM;
    offer->note = *note;
    fcx_list_append(&peer->offers, &offer->link);
    return 0;
}

static bool wants_signal(const struct fcx_transfer *transfer)
{
    return transfer->signal && !transfer->status && transfer->count == transfer->message_len;
}

static void unload(struct fcx_transfer *transfer)
{
    struct fcx_piece *piece = transfer->first;
    bool copy = piece->room && piece->len && !transfer->status;
    if (copy && transfer->on_device) {
        if (!piece->slots) {
            if (!fcx_slot_await(transfer, FCX_SLOT_IN))
                return;
            char *unpinned = fcx_piece_take_slot(piece, FCX_SLOT_IN);
            memcpy(piece->room, unpinned, piece->len);
            free(unpinned);
        }
        fcx_lane_copy(piece, transfer->gpu, FCX_FROM_HOST, transfer->buf, piece->room,
                      wants_signal(transfer) && transfer->signal_gpu == transfer->gpu,
                      fcx_piece_end);
    } else {
        if (copy)
            memcpy(transfer->buf, piece->room, piece->len);
        fcx_piece_destroy(piece);
    }
    transfer->stage = FCX_RECV_ENDING;
}

static void say_done(struct fcx_transfer *transfer)
{
    unsigned flags = (transfer->status ? FCX_NOTE_FAILED : 0) |
                     (transfer->path == FABCTX_PATH_IPC ? FCX_NOTE_IPC : 0);
    fcx_transfer_tell(transfer, &(struct fcx_note){.kind = FCX_NOTE_DONE, .flags = flags});
    transfer->stage = FCX_RECV_ENDING;
}

static void plan_chunks(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    size_t chunk = fcx_least(transfer->offer.chunk, transfer->count);
    if (transfer->count > FCX_WHOLE_MAX)
        fcx_transfer_try_direct(transfer);
    bool staged = transfer->path == FABCTX_PATH_STAGED;
    if (staged)
        chunk = fcx_least(chunk, staging->pinned.slots[FCX_SLOT_IN].size);
    if (staged || transfer->offer.flags & FCX_NOTE_STAGED)
        chunk = fcx_least(chunk, ((transfer->count - 1) / LEAST_CHUNKS / FCX_WHOLE_MAX + 1) *
                                     FCX_WHOLE_MAX);
    transfer->chunk = chunk;
    transfer->chunk_tag = (++staging->last_id & (staging->chunk_bit - 1)) | staging->chunk_bit |
                          (transfer->tag & staging->ep->envelope_mask & ~staging->mark_bit);
    transfer->stage = FCX_RECV_MOVING;
}

static void accept(struct fcx_transfer *transfer)
{
    if (transfer->status || !transfer->count) {
        say_done(transfer);
        return;
    }
    const char *source = fcx_ipc_map(transfer);
    struct fcx_piece *piece = source ? fcx_piece_create(transfer, 0, transfer->count) : NULL;
    if (piece) {
        transfer->path = FABCTX_PATH_IPC;
        transfer->stage = FCX_RECV_PULLING;
        fcx_lane_copy(piece, transfer->gpu, FCX_ON_DEVICE, transfer->buf, source, false,
                      fcx_piece_end);
    } else {
        plan_chunks(transfer);
    }
}

static void chunk_arrived(struct fcx_piece *piece, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = piece->transfer;
    if (!transfer->status && (event->status || event->len != piece->len))
        fail_for_sender(transfer);
    if (piece->room && !transfer->status)
        fcx_lane_copy(piece, transfer->gpu, FCX_FROM_HOST, transfer->buf + piece->offset,
                      piece->room, false, fcx_piece_end);
    else
        fcx_piece_destroy(piece);
}

static void post_chunks(struct fcx_transfer *transfer)
{
    bool staged = transfer->path == FABCTX_PATH_STAGED;
    while (transfer->posted < transfer->count && transfer->pieces < FCX_WINDOW &&
           (!staged || fcx_slot_await(transfer, FCX_SLOT_IN))) {
        struct fcx_piece *piece =
            fcx_piece_create(transfer, transfer->posted,
                             fcx_least(transfer->chunk, transfer->count - transfer->posted));
        if (!piece)
            break;
        if (staged)
            fcx_piece_take_slot(piece, FCX_SLOT_IN);
        unsigned pieces = transfer->pieces;
        fcx_piece_post(piece, FCX_OP_RECV, transfer->peer->id, transfer->chunk_tag, chunk_arrived);
        if (transfer->pieces < pieces) {
            fcx_ep_peer_failed(transfer->staging->ep, transfer->peer->id,
                               "the provider refused a receive in the middle of a message");
            fcx_transfer_move(transfer, FCX_OVER, NULL);
            return;
        }
        transfer->posted += piece->len;
        transfer->chunks++;
    }
    if (transfer->chunks > transfer->credits)
        fcx_transfer_tell(
            transfer,
            &(struct fcx_note){.kind = FCX_NOTE_GRANT,
                               .tag = transfer->chunk_tag & (transfer->staging->chunk_bit - 1),
                               .len = transfer->count,
                               .chunk = transfer->chunk,
                               .credits = transfer->credits = transfer->chunks});
    if (transfer->posted == transfer->count)
        transfer->stage = FCX_RECV_ENDING;
}

static void end(struct fcx_transfer *transfer)
{
    struct fcx_piece *piece = wants_signal(transfer) ? fcx_piece_create(transfer, 0, 0) : NULL;
    if (piece)
        fcx_lane_copy(piece, transfer->signal_gpu, FCX_FROM_HOST, NULL, NULL, true, fcx_piece_end);
    fcx_transfer_move(transfer, FCX_OVER, NULL);
}

/* A sender that has ended may have left all that is needed. */
static bool needs_peer(const struct fcx_transfer *transfer)
{
    return transfer->needs_verdict ||
           (transfer->stage != FCX_RECV_ENDING && transfer->stage != FCX_RECV_PULLING);
}

void fcx_receive_advance(struct fcx_transfer *transfer)
{
    if (transfer->peer && transfer->peer->gone && needs_peer(transfer)) {
        fcx_transfer_fail(transfer, -ECONNRESET);
        fcx_transfer_move(transfer, FCX_OVER, NULL);
    }
    if (transfer->stage == FCX_RECV_STRANGER && transfer->stopping && !transfer->status)
        fcx_transfer_fail(transfer, -ECANCELED);
    if (transfer->stage == FCX_RECV_LANDED && fcx_transfer_may_start(transfer))
        unload(transfer);
    if (transfer->stage == FCX_RECV_OFFERED && fcx_transfer_may_start(transfer))
        accept(transfer);
    if (transfer->stage == FCX_RECV_PULLING && !transfer->pieces)
        say_done(transfer);
    if (transfer->stage == FCX_RECV_MOVING)
        post_chunks(transfer);
    if (transfer->stage == FCX_RECV_ENDING && !transfer->pieces && !transfer->needs_verdict)
        end(transfer);
}

void fcx_receive_stop(struct fcx_transfer *transfer)
{
    if (transfer->stage == FCX_RECV_MATCHING)
        fcx_ep_stop(transfer->staging->ep, fcx_record_of(&transfer->first->req));
    fcx_transfer_wake(transfer);
}

bool fcx_receive_verdict(struct fcx_transfer *transfer, const struct fcx_note *note)
{
    if (!transfer->needs_verdict || transfer->stage != FCX_RECV_ENDING)
        return false;
    transfer->needs_verdict = false;
    fcx_transfer_wake(transfer);
    if (note->flags & FCX_NOTE_FAILED)
        fail_for_sender(transfer);
    return true;
}
