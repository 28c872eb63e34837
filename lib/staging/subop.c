/* The sub-operations of a transfer. */
#include "staging/staging.h"

#include <stdlib.h>
#include <string.h>

/* The other end would wait for ever for a chunk that the provider has lost. */
static void finish_at_provider(struct fcx_subop *subop, int status)
{
    struct fcx_transfer *transfer = subop->transfer;
    if (status && !transfer->peer->ended)
        fcx_ep_peer_failed(transfer->staging->ep, transfer->peer->id,
                           "a part of a long message between the two was lost");
    fcx_subop_finish(subop, status ? -ECONNRESET : 0);
}

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_subop *subop = fabctx_container_of(req, struct fcx_subop, req);
    struct fcx_staging *staging = subop->transfer->staging;
    if (staging->closed) {
        fcx_subop_destroy(subop);
        return;
    }
    subop->fell_short = event->len != subop->len;
    finish_at_provider(subop, event->status);
    fcx_staging_run(staging);
}

struct fcx_subop *fcx_subop_create(struct fcx_transfer *transfer, size_t offset, size_t len)
{
    static const struct fabctx_req_ops ops = {.name = "GPU transfer", .complete = complete};
    struct fcx_subop *subop = fcx_pool_take(&transfer->staging->subops);
    if (!subop) {
        fcx_transfer_block(transfer);
        return NULL;
    }
    *subop = (struct fcx_subop){.transfer = transfer, .offset = offset, .len = len};
    fabctx_req_init(&subop->req, &ops);
    transfer->subops++;
    return subop;
}

/* A copy to or from ordinary memory blocks until it is done, which a waiting stream could prevent.
 */
bool fcx_staging_take_slot(const struct fcx_staging *staging, struct fcx_lease *lease,
                           struct fcx_area *area, unsigned *held, size_t len)
{
    return fcx_lease_take(lease, area, held, 1, 1) ||
           (!staging->fence_count && fcx_area_is_stuck(area, held) &&
            fcx_lease_spill(lease, area, held, len));
}

static bool take_bounce(struct fcx_subop *subop)
{
    struct fcx_transfer *transfer = subop->transfer;
    struct fcx_area *slots = fcx_transfer_slots(transfer);
    unsigned *held =
        transfer->receives ? &transfer->peer->held.chunks_in : &transfer->peer->held.chunks_out;
    if (!slots)
        subop->bounce = malloc(subop->len);
    else if (fcx_staging_take_slot(transfer->staging, &subop->slot, slots, held, subop->len))
        subop->bounce = fcx_lease_bytes(&subop->slot);
    return subop->bounce;
}

struct fcx_subop *fcx_subop_next_chunk(struct fcx_transfer *transfer, bool bounces)
{
    size_t offset = transfer->started * transfer->chunk;
    struct fcx_subop *subop =
        fcx_subop_create(transfer, offset, fcx_min(transfer->chunk, transfer->count - offset));
    if (subop && bounces && !take_bounce(subop)) {
        fcx_subop_destroy(subop);
        fcx_transfer_block(transfer);
        return NULL;
    }
    transfer->started += subop != NULL;
    return subop;
}

void fcx_subop_destroy(struct fcx_subop *subop)
{
    if (!subop->slot.area)
        free(subop->bounce);
    fcx_lease_give(&subop->slot);
    subop->transfer->subops--;
    fcx_pool_give(&subop->transfer->staging->subops, subop);
}

void fcx_subop_end_chunk(struct fcx_subop *subop)
{
    subop->transfer->finished++;
    fcx_subop_destroy(subop);
}

void fcx_subop_post(struct fcx_subop *subop, fcx_subop_callback *callback)
{
    struct fcx_transfer *transfer = subop->transfer;
    struct fcx_staging *staging = transfer->staging;
    struct fcx_op op = {.code = transfer->receives ? FCX_OP_RECV : FCX_OP_SEND,
                        .tag = transfer->data_tag,
                        .len = subop->len,
                        .urgent = true};
    struct fabctx_mem *mem = NULL;
    subop->callback = callback;
    if (subop->bounce) {
        op.buf = subop->bounce;
        mem = subop->slot.area && !subop->slot.spilled ? staging->pinned.mem : NULL;
    } else if (subop->len) {
        op.buf = transfer->buf + subop->offset;
        mem = transfer->mem;
        subop->uses_user_buffer = true;
        transfer->user_buffer_refs++;
    }
    int status = transfer->peer->ended
                     ? -ECONNRESET
                     : fcx_ep_post_internal(staging->ep, &subop->req, transfer->peer->id, &op, mem);
    if (status)
        finish_at_provider(subop, status);
    else if (transfer->receives) /* its sender may get credit, and must then find it posted */
        fcx_commit(fcx_record_of(&subop->req));
}

void fcx_subop_stage(struct fcx_subop *subop, char *host, fcx_subop_callback *callback)
{
    struct fcx_transfer *transfer = subop->transfer;
    char *user = transfer->buf + subop->offset;
    char *to = transfer->receives ? user : host, *from = transfer->receives ? host : user;
    fcx_access_check(transfer);
    if (transfer->on_device && !transfer->status) {
        fcx_subop_copy(subop, transfer->gpu, transfer->receives ? FCX_FROM_HOST : FCX_TO_HOST, to,
                       from, false, callback);
        return;
    }
    if (!transfer->status)
        memcpy(to, from, subop->len);
    subop->callback = callback;
    fcx_subop_finish(subop, 0);
}

void fcx_subop_finish(struct fcx_subop *subop, int status)
{
    struct fcx_transfer *transfer = subop->transfer;
    transfer->user_buffer_refs -= subop->uses_user_buffer;
    subop->uses_user_buffer = false;
    fcx_transfer_wake(transfer);
    if (status)
        fcx_transfer_fail(transfer, status);
    subop->callback(subop);
}
