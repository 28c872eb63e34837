/* A transfer's life, as far as sends and receives are alike. */
#include "staging/staging.h"

#include "core/error.h"
#include "memory/mem.h"

#include <stdlib.h>

struct fcx_transfer *fcx_transfer_new(struct fcx_staging *staging, struct fcx_mover_peer *peer,
                                      bool receives)
{
    struct fcx_transfer *transfer = fcx_pool_take(&staging->transfers);
    if (!transfer) {
        (void)fcx_fail_memory("a transfer");
        return NULL;
    }
    *transfer = (struct fcx_transfer){.staging = staging,
                                      .receives = receives,
                                      .stage = receives ? FCX_RECV_POSTED : FCX_SEND_READY};
    fcx_list_init(&transfer->queue);
    fcx_list_init(&transfer->run_link);
    fcx_list_append(&staging->all, &transfer->all);
    if (peer)
        fcx_transfer_set_peer(transfer, peer);
    return transfer;
}

void fcx_transfer_set_peer(struct fcx_transfer *transfer, struct fcx_mover_peer *peer)
{
    peer->users += !transfer->peer;
    transfer->peer = peer;
}

int fcx_transfer_set_buffer(struct fcx_transfer *transfer, void *buf, size_t len,
                            struct fabctx_mem *mem, const struct fcx_memory *memory)
{
    struct fcx_staging *staging = transfer->staging;
    transfer->buf = buf;
    transfer->len = len;
    transfer->on_device = fcx_is_on_device(memory);
    transfer->gpu = memory->gpu;
    transfer->mem = len ? mem : NULL;
    if (transfer->mem)
        fcx_mem_hold(mem);
    return transfer->on_device
               ? fcx_pinned_ensure(&staging->pinned, fcx_ep_attrs(staging->ep)->domain, memory->gpu)
               : 0;
}

void fcx_transfer_destroy(struct fcx_transfer *transfer)
{
    fcx_list_remove(&transfer->all);
    fcx_list_remove(&transfer->queue);
    fcx_list_remove(&transfer->run_link);
    fcx_path_release(transfer);
    free(transfer->stash);
    if (transfer->mem)
        fcx_mem_drop(transfer->mem);
    if (transfer->peer)
        fcx_staging_peer_drop(transfer->peer);
    fcx_pool_give(&transfer->staging->transfers, transfer);
}

void fcx_transfer_move(struct fcx_transfer *transfer, enum fcx_stage stage, struct fcx_link *list)
{
    transfer->stage = stage;
    fcx_list_detach(&transfer->queue);
    if (list)
        fcx_list_append(list, &transfer->queue);
    fcx_transfer_wake(transfer);
}

void fcx_transfer_wake(struct fcx_transfer *transfer)
{
    transfer->staging->events++;
    fcx_list_remove(&transfer->run_link);
    fcx_list_append(&transfer->staging->runnable, &transfer->run_link);
}

void fcx_transfer_block(struct fcx_transfer *transfer)
{
    fcx_list_append_once(&transfer->staging->blocked, &transfer->run_link);
}

void fcx_transfer_fail(struct fcx_transfer *transfer, int status)
{
    struct fcx_staging *staging = transfer->staging;
    if (transfer->status)
        return;
    fcx_transfer_wake(transfer);
    transfer->status =
        status == -ECANCELED || status == -ECONNRESET || status == -EACCES ? status : -EIO;
    if (transfer->status == -EIO)
        snprintf(staging->io_error, sizeof(staging->io_error), "%s", fabctx_last_error());
    if (!transfer->receives)
        fcx_send_withdraw(transfer);
    fcx_fence_leave(transfer);
}

unsigned fcx_transfer_failure_flags(const struct fcx_transfer *transfer)
{
    return transfer->status == -EACCES ? FCX_CTRL_DENIED : transfer->status ? FCX_CTRL_FAILED : 0;
}

void fcx_transfer_fail_for_peer(struct fcx_transfer *transfer, unsigned flags)
{
    const char *cause = transfer->key ? "the target of the put or the get could not copy its data"
                        : transfer->receives
                            ? "the send of the message that matched was cancelled, or failed; "
                              "receive it again"
                            : "the receive that matched the message was cancelled, or failed; "
                              "send it again";
    if (flags && !transfer->status)
        fcx_transfer_fail(transfer, flags & FCX_CTRL_DENIED && transfer->key
                                        ? -EACCES
                                        : fcx_fail(-EIO, "%s", cause));
}

void fcx_transfer_cut(struct fcx_transfer *transfer, size_t chunk)
{
    transfer->chunk = chunk;
    transfer->chunks = (transfer->count - 1) / chunk + 1;
}

static bool wants_signal(const struct fcx_transfer *transfer)
{
    return transfer->signal && !transfer->status && transfer->count == transfer->message_len;
}

static void write_signal(struct fcx_transfer *transfer)
{
    struct fcx_subop *subop = fcx_subop_create(transfer, 0, 0);
    if (subop)
        fcx_subop_copy(subop, transfer->signal_gpu, FCX_FROM_HOST, NULL, NULL, true,
                       fcx_subop_destroy);
}

static void advance(struct fcx_transfer *transfer)
{
    fcx_list_detach(&transfer->run_link);
    if (transfer->stage <= FCX_RECV_POSTED && transfer->status &&
        fcx_match_release(transfer->staging->ep, transfer->record))
        fcx_outbox_leave(transfer, FCX_TRANSFER_DONE);
    if (transfer->stage <= FCX_RECV_POSTED) {
        if (transfer->stage == FCX_SEND_WAITING)
            fcx_outbox_advance(transfer);
        return;
    }
    if (transfer->stage == FCX_RECV_SHORT)
        fcx_short_advance(transfer);
    else if (transfer->stage != FCX_TRANSFER_DONE)
        (transfer->receives ? fcx_receive_advance : fcx_send_advance)(transfer);

    bool has_ended = transfer->stage == FCX_TRANSFER_DONE && !transfer->subops;
    if (has_ended && wants_signal(transfer)) {
        write_signal(transfer);
        return;
    }
    if (transfer->record && (transfer->status ? !transfer->user_buffer_refs : has_ended))
        fcx_transfer_settle(transfer);
    if (has_ended)
        fcx_transfer_destroy(transfer);
}

void fcx_staging_run(struct fcx_staging *staging)
{
    /* From then on, close completes the held records. */
    if (staging->closed)
        return;
    while (!fcx_list_empty(&staging->runnable))
        advance(FCX_TRANSFER_AT(staging->runnable.next, run_link));
    if (!fcx_list_empty(&staging->owing))
        fcx_ring_tell_peers(staging);
}
