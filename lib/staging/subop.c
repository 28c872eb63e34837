/* The sub-operations of a transfer: their pinned slots, and their records at the transport. */
#include "staging/staging.h"

#include "core/error.h"

#include <stdlib.h>

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_subop *subop = fabctx_container_of(req, struct fcx_subop, req);
    struct fcx_staging *staging = subop->transfer->staging;
    if (staging->closed) {
        fcx_subop_destroy(subop);
        return;
    }
    fcx_subop_finish(subop, event);
    fcx_staging_run(staging);
}

struct fcx_subop *fcx_subop_create(struct fcx_transfer *transfer, size_t offset, size_t len)
{
    static const struct fabctx_req_ops ops = {.name = "GPU transfer", .complete = complete};
    struct fcx_subop *subop = fcx_pool_take(&transfer->staging->subops);
    if (!subop) {
        fcx_transfer_fail(transfer, fcx_fail_memory("a part of a transfer"));
        if (transfer->peer && !transfer->peer->gone)
            fcx_ep_peer_failed(transfer->staging->ep, transfer->peer->id,
                               "there was no memory to go on with a transfer");
        return NULL;
    }
    *subop = (struct fcx_subop){.transfer = transfer, .offset = offset, .len = len};
    fabctx_req_init(&subop->req, &ops);
    transfer->subops++;
    return subop;
}

static bool is_for_chunks(const struct fcx_staging *staging, const struct fcx_slots *slots)
{
    return slots >= &staging->pinned.slots[FCX_SLOT_OUT];
}

void fcx_subop_destroy(struct fcx_subop *subop)
{
    struct fcx_transfer *transfer = subop->transfer;
    struct fcx_staging *staging = transfer->staging;
    if (!subop->slots) {
        free(subop->buffer);
    } else {
        fcx_slot_give(subop->slots, subop->buffer);
        if (is_for_chunks(staging, subop->slots)) {
            staging->slot_freed = true;
            if (transfer->peer)
                transfer->peer->slots[subop->slots - staging->pinned.slots]--;
        }
    }
    if (transfer->first == subop)
        transfer->first = NULL;
    transfer->subops--;
    fcx_pool_give(&staging->subops, subop);
}

bool fcx_subop_take_eager_slot(struct fcx_subop *subop)
{
    struct fcx_slots *slots = subop->transfer->staging->pinned.slots;
    for (int kind = FCX_SLOT_TINY; kind <= FCX_SLOT_EAGER && !subop->buffer; kind++) {
        subop->buffer = subop->len <= slots[kind].size ? fcx_slot_take(&slots[kind]) : NULL;
        subop->slots = subop->buffer ? &slots[kind] : NULL;
    }
    return subop->buffer;
}

bool fcx_slot_available(const struct fcx_transfer *transfer, enum fcx_slot_class kind)
{
    const struct fcx_slots *slots = &transfer->staging->pinned.slots[kind];
    /* One peer gets half of them at most, so that one which stalls cannot stop the others. */
    return slots->free && (!transfer->peer || transfer->peer->slots[kind] < slots->count / 2);
}

bool fcx_slot_await(struct fcx_transfer *transfer, enum fcx_slot_class kind)
{
    if (fcx_slot_available(transfer, kind))
        return true;
    if (fcx_list_empty(&transfer->run_link))
        fcx_list_append(&transfer->staging->slot_waiters[kind], &transfer->run_link);
    return false;
}

char *fcx_subop_take_slot(struct fcx_subop *subop, enum fcx_slot_class kind)
{
    struct fcx_transfer *transfer = subop->transfer;
    char *before = subop->buffer;
    subop->slots = &transfer->staging->pinned.slots[kind];
    subop->buffer = fcx_slot_take(subop->slots);
    if (transfer->peer)
        transfer->peer->slots[kind]++;
    return before;
}

void fcx_subop_post(struct fcx_subop *subop, enum fcx_op_code code, uint32_t peer, uint64_t tag,
                    fcx_subop_callback *callback)
{
    struct fcx_transfer *transfer = subop->transfer;
    struct fcx_staging *staging = transfer->staging;
    struct fcx_op op = {.code = code,
                        .tag = tag,
                        .ignore = subop == transfer->first ? transfer->ignore : 0,
                        .buf = subop->buffer,
                        .len = subop->len,
                        .urgent = subop != transfer->first};
    struct fabctx_mem *mem = subop->slots ? staging->pinned.mem : NULL;
    subop->callback = callback;
    subop->uses_user_buffer = subop->len && !subop->buffer;
    if (subop->uses_user_buffer) {
        op.buf = transfer->buf + subop->offset;
        mem = transfer->mem;
        transfer->user_buffer_refs++;
    }
    int status = transfer->peer && transfer->peer->gone
                     ? -ECONNRESET
                     : fcx_ep_post_internal(staging->ep, &subop->req, peer, &op, mem);
    if (status)
        fcx_subop_finish(subop, &(struct fabctx_event){.status = status});
}

void fcx_subop_finish(struct fcx_subop *subop, const struct fabctx_event *event)
{
    struct fcx_transfer *transfer = subop->transfer;
    transfer->user_buffer_refs -= subop->uses_user_buffer;
    subop->uses_user_buffer = false;
    fcx_transfer_wake(transfer);
    if (event->status && event->status != -EMSGSIZE)
        fcx_transfer_fail(transfer, event->status);
    subop->callback(subop, event);
}

void fcx_subop_end(struct fcx_subop *subop, const struct fabctx_event *event)
{
    (void)event;
    fcx_subop_destroy(subop);
}
