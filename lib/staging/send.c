/* The sender's side of a long message, from its receiver's first answer on. */
#include "staging/staging.h"

bool fcx_send_withdraw(struct fcx_transfer *transfer)
{
    if (transfer->ticket_lease.area)
        return fcx_ticket_revoke(transfer->staging->rings.pinned, transfer->ticket);
    /* Through the provider, `told` counts the chunks that have been posted. */
    return transfer->stage != FCX_SEND_MOVING || !transfer->chunks ||
           transfer->told < transfer->chunks;
}

static void post_chunk(struct fcx_subop *subop)
{
    if (subop->transfer->status)
        subop->len = 0;
    subop->transfer->told++;
    fcx_subop_post(subop, fcx_subop_end_chunk);
}

static void send_chunks(struct fcx_transfer *transfer)
{
    while (transfer->started < transfer->allowed && transfer->subops < FCX_CHUNKS_IN_FLIGHT) {
        bool copies = fcx_transfer_bounces(transfer) && !transfer->status;
        /* An empty chunk must not overtake those that are being copied. */
        if (!copies && transfer->told < transfer->started)
            return;
        struct fcx_subop *subop = fcx_subop_next_chunk(transfer, copies);
        if (!subop)
            return;
        if (copies)
            fcx_subop_stage(subop, subop->bounce, post_chunk);
        else
            post_chunk(subop);
    }
}

static void fill_ring(struct fcx_transfer *transfer)
{
    if (transfer->finished > transfer->told &&
        fcx_transfer_tell(transfer, &(struct fcx_ctrl_msg){.kind = FCX_CTRL_FILLED,
                                                           .fields.count = transfer->finished}))
        transfer->told = transfer->finished;
    while (transfer->started < transfer->allowed && !transfer->status) {
        char *to = fcx_lease_bytes(&transfer->lease) +
                   transfer->started % transfer->offer.count * transfer->chunk;
        struct fcx_subop *subop = fcx_subop_next_chunk(transfer, false);
        if (!subop)
            return;
        fcx_subop_copy(subop, transfer->gpu,
                       transfer->via == FCX_VIA_DEVICE_RING ? FCX_ON_DEVICE : FCX_TO_HOST, to,
                       transfer->buf + subop->offset, false, fcx_subop_end_chunk);
    }
}

static void request(struct fcx_transfer *transfer)
{
    struct fcx_ctrl_msg put = {
        .kind = FCX_CTRL_PUT,
        .fields = {.len = transfer->len, .key = transfer->key, .offset = transfer->key_offset}};
    if (fcx_transfer_tell(transfer, &put))
        transfer->stage = FCX_SEND_REQUESTED;
}

void fcx_send_advance(struct fcx_transfer *transfer)
{
    if (transfer->peer->ended) {
        fcx_transfer_fail(transfer, -ECONNRESET);
        fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
        return;
    }
    fcx_access_check(transfer);
    if (transfer->stage == FCX_SEND_REQUESTING)
        request(transfer);
    if (transfer->status && transfer->stage >= FCX_SEND_CHOOSING && !transfer->has_aborted)
        transfer->has_aborted = fcx_transfer_tell(
            transfer, &(struct fcx_ctrl_msg){.kind = FCX_CTRL_ABORT,
                                             .flags = fcx_transfer_failure_flags(transfer)});
    if (transfer->status && !(transfer->stage == FCX_SEND_MOVING && !transfer->via))
        return;
    /* Copies may be left from a path that the receiver has refused. */
    if (transfer->stage == FCX_SEND_CHOOSING && !transfer->subops) {
        if (fcx_path_choose(transfer))
            transfer->stage = FCX_SEND_OFFERING;
        else
            fcx_transfer_block(transfer);
    }
    if (transfer->stage == FCX_SEND_OFFERING &&
        fcx_transfer_tell(transfer,
                          &(struct fcx_ctrl_msg){FCX_CTRL_OFFER, transfer->via, transfer->offer}))
        transfer->stage = FCX_SEND_MOVING;
    if (transfer->stage == FCX_SEND_MOVING)
        (transfer->via ? fill_ring : send_chunks)(transfer);
}

static int take_accept(struct fcx_transfer *transfer, const struct fcx_ctrl_msg *msg)
{
    bool is_refusal = transfer->stage == FCX_SEND_MOVING && transfer->via;
    if ((!is_refusal && transfer->stage != FCX_SEND_REQUESTED) || !msg->fields.len ||
        (msg->fields.len > transfer->len && !transfer->status))
        return -EBADMSG;
    if (is_refusal && transfer->via == FCX_VIA_DEVICE_RING)
        transfer->peer->unreachable_gpu = msg->fields.gpu;
    /* A receiver that has had to drop its channel has lost the ring, or our SHARE. */
    if ((is_refusal && !(msg->flags & FCX_VIA_PINNED_RING)) ||
        transfer->peer->sharing == FCX_SHARE_SENT)
        transfer->peer->sharing = FCX_UNSHARED;
    transfer->count = msg->fields.len;
    transfer->accepted = msg->flags;
    transfer->receiver_gpu = msg->fields.gpu;
    transfer->stage = FCX_SEND_CHOOSING;
    return 1;
}

static int take_credit(struct fcx_transfer *transfer, const struct fcx_ctrl_fields *fields)
{
    if (transfer->stage != FCX_SEND_MOVING)
        return -EBADMSG;
    if (!transfer->chunks) {
        if (!fields->chunk || fields->chunk > transfer->offer.chunk)
            return -EBADMSG;
        fcx_transfer_cut(transfer, fields->chunk);
        transfer->data_tag =
            fcx_tag_for_layer(&fcx_ep_attrs(transfer->staging->ep)->tags, fields->tag);
    }
    if (fields->count <= transfer->allowed || fields->count > transfer->chunks)
        return -EBADMSG;
    transfer->allowed = fields->count;
    return 1;
}

/* For the first message about a send. Without memory it gives 0, and then nothing has changed. */
static int begin(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg,
                 struct fcx_transfer **begun)
{
    struct fcx_record *record = fcx_match_find_announced(peer->channel, msg->fields.id);
    struct fcx_transfer *transfer;
    if (record && (fcx_kind(record) != FCX_SEND || msg->kind == FCX_CTRL_GET))
        return -EBADMSG;
    if (record)
        transfer = fcx_transfer_adopt(peer, record);
    else if (msg->kind == FCX_CTRL_GET)
        transfer = fcx_access_serve(peer, msg);
    else if (msg->kind == FCX_CTRL_ACCEPT)
        transfer = fcx_transfer_new(peer->staging, peer, false);
    else
        return 1;
    if (!transfer)
        return 0;
    if (record) {
        fcx_match_release_answered(peer->staging->ep, record);
        fcx_transfer_take_record(transfer);
    } else if (msg->kind == FCX_CTRL_ACCEPT) {
        /* Its send has been given up, and only the ABORT is left to do. */
        transfer->status = -ECANCELED;
    }
    transfer->id = msg->fields.id;
    fcx_transfer_move(transfer, FCX_SEND_REQUESTED, &peer->sending);
    *begun = transfer;
    return 1;
}

int fcx_send_take(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg)
{
    struct fcx_transfer *transfer = fcx_transfer_find(&peer->sending, msg->fields.id);
    int result = transfer ? 1 : begin(peer, msg, &transfer);
    if (!transfer)
        return result;
    fcx_transfer_wake(transfer);
    if (msg->kind == FCX_CTRL_CREDIT)
        return take_credit(transfer, &msg->fields);
    if (msg->kind != FCX_CTRL_DONE)
        return take_accept(transfer, msg);
    fcx_transfer_fail_for_peer(transfer, msg->flags);
    fcx_transfer_move(transfer, FCX_TRANSFER_DONE, NULL);
    return 1;
}
