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

static void matched(struct fcx_subop *subop, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = subop->transfer;
    /* The event has the tag without its envelope. */
    uint64_t tag = fcx_record_of(&subop->req)->tag;
    bool arrived = !event->status || event->status == -EMSGSIZE;
    if (arrived && !fcx_tag_is_marked(transfer->staging->tags, tag)) {
        if (event->status && subop->len < transfer->len)
            fcx_transfer_fail(transfer, fcx_fail(-EIO, "a long message came without its marker"));
        transfer->tag = tag;
        transfer->count = subop->len = event->len;
        /* The length of a truncated message is unknown; it only has to exceed `count`. */
        transfer->message_len = event->len + (event->status != 0);
        transfer->stage = FCX_RECV_EAGER;
        if (subop->buffer)
            transfer->path = FABCTX_PATH_STAGED;
        return;
    }
    fcx_subop_destroy(subop);
    if (arrived)
        fcx_receive_marked(transfer, tag);
    else
        transfer->stage = FCX_TRANSFER_DONE;
}

void fcx_receive_start(struct fcx_transfer *transfer)
{
    struct fcx_subop *subop = transfer->first =
        fcx_subop_create(transfer, 0, fcx_min(transfer->len, FCX_EAGER_MAX));
    if (subop && subop->len && (transfer->on_device || transfer->fence) &&
        !fcx_subop_take_eager_slot(subop)) {
        transfer->staging->counters.unpinned_receives++;
        subop->buffer = malloc(subop->len);
        if (!subop->buffer) {
            fcx_transfer_fail(transfer, fcx_fail_memory("a receive"));
            fcx_subop_destroy(subop);
        }
    }
    if (transfer->first)
        fcx_subop_post(subop, FCX_OP_RECV, transfer->named_peer, transfer->tag, matched);
    else
        transfer->stage = FCX_TRANSFER_DONE;
}

static void pair(struct fcx_transfer *transfer, const struct fcx_ctrl_msg *offer)
{
    transfer->offer = *offer;
    transfer->message_len = offer->len;
    transfer->count = fcx_min(offer->len, transfer->len);
    transfer->needs_sender_ack = offer->flags & FCX_CTRL_NEEDS_ACK;
    fcx_transfer_move(transfer, FCX_RECV_OFFERED, &transfer->peer->incoming);
    fcx_transfer_wake(transfer);
}

/* Whether the marker belongs to an offer of a peer that is gone. It would otherwise wait for ever,
 * or pair with an offer of the next peer that has this rank. */
static bool take_stale_offer(struct fcx_staging *staging, uint32_t rank, uint64_t tag)
{
    FCX_FOR_EACH (link, &staging->stale_offers) {
        struct fcx_offer *offer = fabctx_container_of(link, struct fcx_offer, link);
        if (offer->rank == rank && offer->msg.tag == tag) {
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
    uint32_t rank = fcx_tag_rank(staging->tags, tag);
    uint64_t user_tag = fcx_tag_user_part(staging->tags, tag);
    fabctx_peer id = fcx_peers_by_rank(fcx_ep_peers(ep), rank);
    transfer->tag = tag;
    fcx_transfer_wake(transfer);
    if (take_stale_offer(staging, rank, user_tag)) {
        fcx_transfer_fail(transfer, -ECONNRESET);
        fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
        return;
    }
    if (id == FABCTX_PEER_ANY) {
        if (transfer->stage != FCX_RECV_UNKNOWN_SENDER)
            fcx_transfer_move(transfer, FCX_RECV_UNKNOWN_SENDER, &staging->unknown_senders);
        return;
    }
    int status = fcx_ep_peer(ep, id)->flags & FCX_PEER_GONE
                     ? -ECONNRESET
                     : fcx_transfer_set_peer(transfer, (uint32_t)id);
    if (status) {
        fcx_ep_peer_failed(ep, (uint32_t)id, "there was no memory to receive from it");
        fcx_transfer_fail(transfer, status);
        fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
        return;
    }
    fcx_transfer_move(transfer, FCX_RECV_MARKED, &transfer->peer->marked);
    FCX_FOR_EACH (link, &transfer->peer->offers) {
        struct fcx_offer *offer = fabctx_container_of(link, struct fcx_offer, link);
        if (offer->msg.tag == user_tag) {
            pair(transfer, &offer->msg);
            fcx_list_remove(link);
            fcx_pool_give(&staging->offers, offer);
            return;
        }
    }
}

int fcx_receive_offer(struct fcx_staging *staging, struct fcx_staging_peer *peer,
                      const struct fcx_ctrl_msg *msg)
{
    FCX_FOR_EACH (link, &peer->marked) {
        if (fcx_tag_user_part(staging->tags, FCX_TRANSFER_AT(link, queue)->tag) == msg->tag) {
            pair(FCX_TRANSFER_AT(link, queue), msg);
            return 0;
        }
    }
    struct fcx_offer *offer = fcx_pool_take(&staging->offers);
    if (!offer)
        return -ENOMEM;
    offer->msg = *msg;
    fcx_list_append(&peer->offers, &offer->link);
    return 0;
}

static bool wants_signal(const struct fcx_transfer *transfer)
{
    return transfer->signal && !transfer->status && transfer->count == transfer->message_len;
}

static void copy_eager_out(struct fcx_transfer *transfer)
{
    struct fcx_subop *subop = transfer->first;
    bool copy = subop->buffer && subop->len && !transfer->status;
    if (copy && transfer->on_device) {
        if (!subop->slots) {
            if (!fcx_slot_await(transfer, FCX_SLOT_IN))
                return;
            char *unpinned = fcx_subop_take_slot(subop, FCX_SLOT_IN);
            memcpy(subop->buffer, unpinned, subop->len);
            free(unpinned);
        }
        fcx_subop_copy(subop, transfer->gpu, FCX_FROM_HOST, transfer->buf, subop->buffer,
                       wants_signal(transfer) && transfer->signal_gpu == transfer->gpu,
                       fcx_subop_end);
    } else {
        if (copy)
            memcpy(transfer->buf, subop->buffer, subop->len);
        fcx_subop_destroy(subop);
    }
    transfer->stage = FCX_RECV_ENDING;
}

static void send_done(struct fcx_transfer *transfer)
{
    unsigned flags = (transfer->status ? FCX_CTRL_FAILED : 0) |
                     (transfer->path == FABCTX_PATH_IPC ? FCX_CTRL_IPC : 0);
    fcx_transfer_send_ctrl(transfer, &(struct fcx_ctrl_msg){.kind = FCX_CTRL_DONE, .flags = flags});
    transfer->stage = FCX_RECV_ENDING;
}

static void plan_chunks(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    size_t chunk = fcx_min(transfer->offer.chunk, transfer->count);
    if (transfer->count > FCX_EAGER_MAX)
        fcx_transfer_try_gpudirect(transfer);
    bool staged = transfer->path == FABCTX_PATH_STAGED;
    if (staged)
        chunk = fcx_min(chunk, staging->pinned.slots[FCX_SLOT_IN].size);
    if (staged || transfer->offer.flags & FCX_CTRL_STAGED)
        chunk = fcx_min(chunk,
                        ((transfer->count - 1) / LEAST_CHUNKS / FCX_EAGER_MAX + 1) * FCX_EAGER_MAX);
    transfer->chunk = chunk;
    transfer->chunk_tag =
        fcx_tag_from_rank(staging->tags, fcx_tag_for_layer(staging->tags, ++staging->last_id),
                          fcx_tag_rank(staging->tags, transfer->tag));
    transfer->stage = FCX_RECV_CHUNKS;
}

static void take_offer(struct fcx_transfer *transfer)
{
    if (transfer->status || !transfer->count) {
        send_done(transfer);
        return;
    }
    const char *source = fcx_ipc_map(transfer);
    struct fcx_subop *subop = source ? fcx_subop_create(transfer, 0, transfer->count) : NULL;
    if (subop) {
        transfer->path = FABCTX_PATH_IPC;
        transfer->stage = FCX_RECV_IPC_COPY;
        fcx_subop_copy(subop, transfer->gpu, FCX_ON_DEVICE, transfer->buf, source, false,
                       fcx_subop_end);
    } else {
        plan_chunks(transfer);
    }
}

static void chunk_arrived(struct fcx_subop *subop, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = subop->transfer;
    if (!transfer->status && (event->status || event->len != subop->len))
        fail_for_sender(transfer);
    if (subop->buffer && !transfer->status)
        fcx_subop_copy(subop, transfer->gpu, FCX_FROM_HOST, transfer->buf + subop->offset,
                       subop->buffer, false, fcx_subop_end);
    else
        fcx_subop_destroy(subop);
}

static void post_chunks(struct fcx_transfer *transfer)
{
    bool staged = transfer->path == FABCTX_PATH_STAGED;
    while (transfer->posted < transfer->count && transfer->subops < FCX_CHUNKS_IN_FLIGHT &&
           (!staged || fcx_slot_await(transfer, FCX_SLOT_IN))) {
        struct fcx_subop *subop =
            fcx_subop_create(transfer, transfer->posted,
                             fcx_min(transfer->chunk, transfer->count - transfer->posted));
        if (!subop)
            break;
        if (staged)
            fcx_subop_take_slot(subop, FCX_SLOT_IN);
        unsigned subops = transfer->subops;
        fcx_subop_post(subop, FCX_OP_RECV, transfer->peer->id, transfer->chunk_tag, chunk_arrived);
        /* A post that fails has destroyed the sub-operation already. */
        if (transfer->subops < subops) {
            fcx_ep_peer_failed(transfer->staging->ep, transfer->peer->id,
                               "the provider refused a receive in the middle of a message");
            fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
            return;
        }
        transfer->posted += subop->len;
        transfer->chunks++;
    }
    if (transfer->chunks > transfer->credits) {
        transfer->credits = transfer->chunks;
        struct fcx_ctrl_msg grant = {
            .kind = FCX_CTRL_GRANT,
            .tag = fcx_tag_user_part(transfer->staging->tags, transfer->chunk_tag),
            .len = transfer->count,
            .chunk = transfer->chunk,
            .credits = transfer->credits};
        fcx_transfer_send_ctrl(transfer, &grant);
    }
    if (transfer->posted == transfer->count)
        transfer->stage = FCX_RECV_ENDING;
}

static void end(struct fcx_transfer *transfer)
{
    struct fcx_subop *subop = wants_signal(transfer) ? fcx_subop_create(transfer, 0, 0) : NULL;
    if (subop)
        fcx_subop_copy(subop, transfer->signal_gpu, FCX_FROM_HOST, NULL, NULL, true, fcx_subop_end);
    fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
}

/* In its last stages a receive can finish though its sender is gone. */
static bool needs_peer(const struct fcx_transfer *transfer)
{
    return transfer->needs_sender_ack ||
           (transfer->stage != FCX_RECV_ENDING && transfer->stage != FCX_RECV_IPC_COPY);
}

void fcx_receive_advance(struct fcx_transfer *transfer)
{
    if (transfer->peer && transfer->peer->gone && needs_peer(transfer)) {
        fcx_transfer_fail(transfer, -ECONNRESET);
        fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
    }
    if (transfer->stage == FCX_RECV_UNKNOWN_SENDER && transfer->cancelling && !transfer->status)
        fcx_transfer_fail(transfer, -ECANCELED);
    if (transfer->stage == FCX_RECV_EAGER && fcx_transfer_may_start(transfer))
        copy_eager_out(transfer);
    if (transfer->stage == FCX_RECV_OFFERED && fcx_transfer_may_start(transfer))
        take_offer(transfer);
    if (transfer->stage == FCX_RECV_IPC_COPY && !transfer->subops)
        send_done(transfer);
    if (transfer->stage == FCX_RECV_CHUNKS)
        post_chunks(transfer);
    if (transfer->stage == FCX_RECV_ENDING && !transfer->subops && !transfer->needs_sender_ack)
        end(transfer);
}

void fcx_receive_cancel(struct fcx_transfer *transfer)
{
    if (transfer->stage == FCX_RECV_MATCHING)
        fcx_ep_cancel(transfer->staging->ep, fcx_record_of(&transfer->first->req));
    fcx_transfer_wake(transfer);
}

bool fcx_receive_on_sender_ack(struct fcx_transfer *transfer, const struct fcx_ctrl_msg *msg)
{
    if (!transfer->needs_sender_ack || transfer->stage != FCX_RECV_ENDING)
        return false;
    transfer->needs_sender_ack = false;
    fcx_transfer_wake(transfer);
    if (msg->flags & FCX_CTRL_FAILED)
        fail_for_sender(transfer);
    return true;
}
