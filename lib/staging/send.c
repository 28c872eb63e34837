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
        const char *reason = fcx_ipc_share(transfer, memory);
        transfer->offer.flags |= FCX_CTRL_FORCED;
        return reason ? fcx_fail(-EOPNOTSUPP, "the path is forced to ipc, but %s", reason) : 0;
    }
    if (!forced && transfer->len <= FCX_EAGER_MAX)
        return 0;
    if (!forced)
        fcx_ipc_share(transfer, memory);
    return fcx_transfer_try_gpudirect(transfer);
}

void fcx_send_start(struct fcx_transfer *transfer)
{
    /* In these cases the buffer may be given back before the receiver has read it: when a stream is
     * released early, or at a close while the peer has it mapped. The ack says whether it was. */
    transfer->needs_sender_ack =
        (transfer->fence && transfer->fence->holding) || transfer->offer.flags & FCX_CTRL_IPC;
    fcx_transfer_move(transfer, FCX_SEND_WAITING, &transfer->peer->outbox);
    fcx_transfer_wake(transfer);
}

static void eager_copied(struct fcx_subop *subop, const struct fabctx_event *event)
{
    (void)event;
    if (subop->transfer->stage == FCX_SEND_COPYING)
        subop->transfer->stage = FCX_SEND_READY;
    fcx_fence_leave(subop->transfer);
}

/* Makes `first` the whole message, if it can be sent eagerly. */
static void prepare_eager(struct fcx_transfer *transfer)
{
    transfer->stage = FCX_SEND_READY;
    bool needs_rendezvous = transfer->offer.flags & FCX_CTRL_IPC ||
                            (transfer->on_device && transfer->path == FABCTX_PATH_DIRECT);
    if (transfer->len > transfer->staging->eager_max || needs_rendezvous)
        return;
    struct fcx_subop *subop = transfer->first = fcx_subop_create(transfer, 0, transfer->len);
    /* An empty message reads nothing. While it held its stream, a cancel could end it in flight. */
    if (!transfer->len)
        fcx_fence_leave(transfer);
    /* Host memory is copied too if a stream waits for the send, since the stream is released at
     * once, and may then write to it. */
    if (!subop || !transfer->len || !(transfer->on_device || transfer->needs_sender_ack))
        return;
    if (!fcx_subop_take_eager_slot(subop)) {
        /* Use the rendezvous. Waiting for a slot could deadlock: slots come back only as the peer
         * receives, and it may be waiting for this very message. */
        fcx_subop_destroy(subop);
    } else if (transfer->on_device) {
        transfer->stage = FCX_SEND_COPYING;
        fcx_subop_copy(subop, transfer->gpu, FCX_TO_HOST, subop->buffer, transfer->buf, false,
                       eager_copied);
    } else {
        memcpy(subop->buffer, transfer->buf, transfer->len);
        fcx_fence_leave(transfer);
    }
}

static void leave_outbox(struct fcx_transfer *transfer, enum fcx_stage stage, struct fcx_link *list)
{
    struct fcx_link *outbox = &transfer->peer->outbox;
    fcx_transfer_move(transfer, stage, list);
    if (!fcx_list_empty(outbox))
        fcx_transfer_wake(FCX_TRANSFER_AT(outbox->next, queue));
}

static void marker_sent(struct fcx_subop *subop, const struct fabctx_event *event)
{
    if (event->status && subop->transfer->stage == FCX_SEND_MARKING)
        leave_outbox(subop->transfer, FCX_TRANSFER_DONE, NULL);
    fcx_subop_destroy(subop);
}

static void post_first(struct fcx_transfer *transfer)
{
    uint32_t peer = transfer->peer->id;
    if (transfer->first) {
        leave_outbox(transfer, FCX_SEND_EAGER, NULL);
        fcx_subop_post(transfer->first, FCX_OP_SEND, peer, transfer->tag, fcx_subop_end);
        return;
    }
    transfer->first = fcx_subop_create(transfer, 0, 0);
    if (transfer->first) {
        transfer->stage = FCX_SEND_MARKING;
        fcx_subop_post(transfer->first, FCX_OP_SEND, peer,
                       fcx_tag_add_mark(transfer->staging->tags, transfer->tag), marker_sent);
    }
}

/* A marker in a backlog can still be cancelled. Its offer must wait until then, or it would pair
 * with a later message's marker. */
static bool marker_has_left(const struct fcx_transfer *transfer)
{
    if (!transfer->first)
        return true;
    const struct fcx_record *marker = fcx_record_of(&transfer->first->req);
    return fcx_phase(marker) != FCX_IN_BACKLOG && !fcx_status(marker);
}

static void offer(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    struct fcx_ctrl_msg *msg = &transfer->offer;
    bool staged = transfer->path == FABCTX_PATH_STAGED;
    msg->kind = FCX_CTRL_OFFER;
    msg->flags |=
        (staged ? FCX_CTRL_STAGED : 0) | (transfer->needs_sender_ack ? FCX_CTRL_NEEDS_ACK : 0);
    msg->id = ++staging->last_id;
    msg->tag = fcx_tag_user_part(staging->tags, transfer->tag);
    msg->len = transfer->len;
    msg->chunk = staged ? staging->pinned.slots[FCX_SLOT_OUT].size : transfer->len;
    leave_outbox(transfer, FCX_SEND_OFFERED, &transfer->peer->offered);
    fcx_transfer_send_ctrl(transfer, msg);
}

static void finish_protocol(struct fcx_transfer *transfer)
{
    if (transfer->needs_sender_ack)
        fcx_transfer_send_ctrl(
            transfer, &(struct fcx_ctrl_msg){.kind = FCX_CTRL_SENDER_ACK,
                                             .flags = transfer->status ? FCX_CTRL_FAILED : 0});
    fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
}

static void chunk_sent(struct fcx_subop *subop, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = subop->transfer;
    if (event->status != -EIO) {
        fcx_subop_destroy(subop);
        return;
    }
    /* An empty chunk in its place tells the receiver, which would otherwise wait for ever. */
    subop->len = 0;
    fcx_subop_post(subop, FCX_OP_SEND, transfer->peer->id, transfer->chunk_tag, fcx_subop_end);
}

static void post_chunk(struct fcx_subop *subop, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = subop->transfer;
    (void)event;
    if (transfer->status)
        subop->len = 0;
    fcx_subop_post(subop, FCX_OP_SEND, transfer->peer->id, transfer->chunk_tag, chunk_sent);
}

static void send_chunks(struct fcx_transfer *transfer)
{
    while (transfer->posted < transfer->count && transfer->chunks < transfer->credits &&
           transfer->subops < FCX_CHUNKS_IN_FLIGHT) {
        bool copy = transfer->path == FABCTX_PATH_STAGED && !transfer->status;
        /* An empty chunk must not overtake those that are being copied. */
        if (copy ? !fcx_slot_await(transfer, FCX_SLOT_OUT) : transfer->copies != 0)
            return;
        struct fcx_subop *subop =
            fcx_subop_create(transfer, transfer->posted,
                             fcx_min(transfer->chunk, transfer->count - transfer->posted));
        if (!subop)
            return;
        transfer->posted += subop->len;
        transfer->chunks++;
        if (copy) {
            fcx_subop_take_slot(subop, FCX_SLOT_OUT);
            fcx_subop_copy(subop, transfer->gpu, FCX_TO_HOST, subop->buffer,
                           transfer->buf + subop->offset, false, post_chunk);
        } else {
            post_chunk(subop, NULL);
        }
    }
    if (transfer->posted == transfer->count && !transfer->subops)
        finish_protocol(transfer);
}

static void abort_before_posting(struct fcx_transfer *transfer)
{
    if (transfer->copies)
        return;
    if (transfer->first)
        fcx_subop_destroy(transfer->first);
    leave_outbox(transfer, FCX_TRANSFER_DONE, NULL);
}

static bool needs_peer(const struct fcx_transfer *transfer)
{
    return transfer->stage == FCX_SEND_CHUNKS ? transfer->posted < transfer->count
                                              : transfer->stage != FCX_SEND_EAGER;
}

void fcx_send_advance(struct fcx_transfer *transfer)
{
    if (transfer->peer->gone && needs_peer(transfer)) {
        fcx_transfer_fail(transfer, -ECONNRESET);
        if (transfer->stage >= FCX_SEND_MARKING)
            leave_outbox(transfer, FCX_TRANSFER_DONE, NULL);
    }
    if (transfer->stage == FCX_SEND_WAITING && !transfer->status &&
        fcx_transfer_may_start(transfer))
        prepare_eager(transfer);
    if (transfer->stage < FCX_SEND_MARKING && transfer->status)
        abort_before_posting(transfer);
    if (transfer->stage == FCX_SEND_READY && transfer->peer->outbox.next == &transfer->queue)
        post_first(transfer);
    if (transfer->stage == FCX_SEND_MARKING && marker_has_left(transfer))
        offer(transfer);
    if (transfer->stage == FCX_SEND_EAGER && !transfer->first)
        transfer->stage = FCX_TRANSFER_DONE;
    if (transfer->stage == FCX_SEND_CHUNKS)
        send_chunks(transfer);
}

void fcx_send_cancel(struct fcx_transfer *transfer)
{
    struct fcx_record *first = transfer->first ? fcx_record_of(&transfer->first->req) : NULL;
    if (transfer->stage < FCX_SEND_MARKING)
        fcx_transfer_fail(transfer, -ECANCELED);
    else if (first && fcx_phase(first) == FCX_IN_BACKLOG)
        fcx_ep_cancel(transfer->staging->ep, first);
}

static bool on_grant(struct fcx_transfer *transfer, const struct fcx_ctrl_msg *msg)
{
    struct fcx_staging *staging = transfer->staging;
    if (transfer->stage == FCX_SEND_OFFERED) {
        if (msg->len > transfer->len || msg->chunk > transfer->offer.chunk ||
            msg->tag != fcx_tag_user_part(staging->tags, msg->tag))
            return false;
        transfer->stage = FCX_SEND_CHUNKS;
        transfer->count = msg->len;
        transfer->chunk = msg->chunk;
        transfer->chunk_tag =
            fcx_tag_to_send(staging->tags, fcx_tag_for_layer(staging->tags, msg->tag));
    }
    if (msg->credits <= transfer->credits)
        return false;
    transfer->credits = msg->credits;
    return true;
}

bool fcx_send_on_ctrl_msg(struct fcx_transfer *transfer, const struct fcx_ctrl_msg *msg)
{
    fcx_transfer_wake(transfer);
    if (msg->kind == FCX_CTRL_GRANT)
        return on_grant(transfer, msg);
    if (transfer->stage != FCX_SEND_OFFERED)
        return false;
    if (msg->flags & FCX_CTRL_IPC)
        transfer->path = FABCTX_PATH_IPC;
    if (msg->flags & FCX_CTRL_FAILED)
        fcx_transfer_fail(transfer, fcx_fail(-EIO, "the receive that matched the message was "
                                                   "cancelled, or failed; send it again"));
    finish_protocol(transfer);
    return true;
}
