/* A transfer's life, as far as sends and receives are alike. */
#include "staging/staging.h"

#include "core/error.h"
#include "memory/mem.h"

int fcx_staging_classify(struct fcx_staging *staging, const struct fcx_op *op,
                         const struct fabctx_mem *mem, struct fcx_memory *memory)
{
    if (!mem || !op->len)
        return staging->device->classify(op->buf, op->len, memory);
    int status = fcx_mem_check(fcx_ep_attrs(staging->ep)->domain, mem, op->buf, op->len);
    if (!status)
        *memory = mem->entry->memory;
    return status;
}

static void cancel(struct fabctx_ep *ep, struct fcx_record *record)
{
    struct fcx_transfer *transfer = fcx_staging_op(record)->transfer;
    transfer->cancelling = true;
    if (fcx_transfer_receives(transfer))
        fcx_receive_cancel(transfer);
    else
        fcx_send_cancel(transfer);
    fcx_fence_start_grace_period(transfer);
    fcx_staging_run(fcx_staging_of(ep));
}

int fcx_transfer_create(struct fcx_staging *staging, struct fcx_record *record,
                        const struct fcx_op *op, struct fabctx_mem *mem,
                        const struct fcx_memory *memory, struct fcx_transfer **created)
{
    static const struct fcx_op_hooks hooks = {.cancel = cancel};
    struct fabctx_ep *ep = staging->ep;
    bool on_device = memory->kind == FCX_MEMORY_DEVICE || memory->kind == FCX_MEMORY_MANAGED;
    int status =
        on_device ? fcx_pinned_ensure(&staging->pinned, fcx_ep_attrs(ep)->domain, memory->gpu) : 0;
    if (status)
        return status;
    union fcx_staging_op *state = fcx_ep_get_op_slot(ep, record);
    struct fcx_transfer *transfer = state ? fcx_pool_take(&staging->transfers) : NULL;
    if (!transfer)
        return fcx_fail_memory("a transfer");
    *transfer = (struct fcx_transfer){
        .staging = staging,
        .record = record,
        .stage = op->code == FCX_OP_RECV ? FCX_RECV_MATCHING : FCX_SEND_WAITING,
        .path = on_device ? FABCTX_PATH_STAGED : FABCTX_PATH_DIRECT,
        .on_device = on_device,
        .buf = op->buf,
        .len = op->len,
        .tag = op->tag,
        .ignore = op->ignore,
        .named_peer = record->peer,
        .mem = op->len ? mem : NULL,
        .gpu = memory->gpu,
    };
    if (transfer->mem)
        fcx_mem_hold(mem);
    fcx_list_init(&transfer->queue);
    fcx_list_init(&transfer->run_link);
    fcx_list_append(&staging->all, &transfer->all);

    status = op->code == FCX_OP_RECV ? fcx_transfer_try_gpudirect(transfer)
                                     : fcx_send_prepare(transfer, memory);
    if (status) {
        fcx_transfer_destroy(transfer);
        return status;
    }
    fcx_ep_set_hooks(record, &hooks);
    state->transfer = *created = transfer;
    fcx_ep_hold(ep, record);
    return 0;
}

void fcx_transfer_start(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    if (fcx_transfer_receives(transfer))
        fcx_receive_start(transfer);
    else
        fcx_send_start(transfer);
    fcx_staging_run(staging);
}

static void drop_mem(struct fcx_transfer *transfer)
{
    if (transfer->mem)
        fcx_mem_drop(transfer->mem);
    transfer->mem = NULL;
}

void fcx_transfer_destroy(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    if (transfer->first)
        fcx_subop_destroy(transfer->first);
    fcx_list_remove(&transfer->all);
    fcx_list_remove(&transfer->queue);
    fcx_list_remove(&transfer->run_link);
    drop_mem(transfer);
    if (transfer->mapping)
        fcx_ipc_release(transfer->mapping);
    if (transfer->peer)
        fcx_staging_peer_drop(transfer->peer);
    fcx_pool_give(&staging->transfers, transfer);
}

int fcx_transfer_set_peer(struct fcx_transfer *transfer, uint32_t id)
{
    transfer->peer = fcx_staging_peer(transfer->staging, id);
    if (!transfer->peer)
        return -ENOMEM;
    transfer->peer->users++;
    return 0;
}

int fcx_transfer_try_gpudirect(struct fcx_transfer *transfer)
{
    struct fcx_staging *staging = transfer->staging;
    struct fabctx_ep *ep = staging->ep;
    bool forced = staging->forced == FABCTX_PATH_DIRECT;
    /* Unless forced, GPUDirect is used only between hosts. Within one, providers make GPU calls of
     * their own, which can wait for the whole GPU and are slower than staging. */
    bool remote_host = !staging->forced && !staging->holds_streams &&
                       fcx_ep_attrs(ep)->fabric->device_memory && transfer->peer &&
                       !fcx_ep_peer(ep, transfer->peer->id)->pid;
    if (transfer->path == FABCTX_PATH_DIRECT || !(forced || remote_host))
        return 0;

    struct fcx_op op = {.buf = transfer->buf, .len = transfer->len};
    struct fabctx_mem *held;
    int status = fcx_mem_get_mr(fcx_ep_attrs(ep)->domain, transfer->mem, false, &op, &held);
    if (status)
        return forced ? status : 0;
    drop_mem(transfer);
    transfer->mem = held;
    transfer->path = FABCTX_PATH_DIRECT;
    return 0;
}

void fcx_transfer_move(struct fcx_transfer *transfer, enum fcx_stage stage, struct fcx_link *list)
{
    transfer->stage = stage;
    fcx_list_detach(&transfer->queue);
    if (list)
        fcx_list_append(list, &transfer->queue);
}

void fcx_transfer_wake(struct fcx_transfer *transfer)
{
    fcx_list_remove(&transfer->run_link);
    fcx_list_append(&transfer->staging->runnable, &transfer->run_link);
}

void fcx_transfer_fail(struct fcx_transfer *transfer, int status)
{
    struct fcx_staging *staging = transfer->staging;
    if (transfer->status)
        return;
    fcx_transfer_wake(transfer);
    transfer->status = status == -ECANCELED || status == -ECONNRESET ? status : -EIO;
    if (transfer->status == -EIO)
        snprintf(staging->io_error, sizeof(staging->io_error), "%s", fabctx_last_error());
    fcx_fence_leave(transfer);
}

static void count_path(const struct fcx_transfer *transfer)
{
    struct fabctx_device_counters *counters = &transfer->staging->counters;
    bool receives = fcx_transfer_receives(transfer);
    if (transfer->path == FABCTX_PATH_DIRECT)
        ++*(receives ? &counters->received_direct : &counters->sent_direct);
    else if (transfer->path == FABCTX_PATH_IPC)
        ++*(receives ? &counters->received_ipc : &counters->sent_ipc);
    else
        ++*(receives ? &counters->received_staged : &counters->sent_staged);
}

static void finish_record(struct fcx_transfer *transfer)
{
    struct fcx_record *record = transfer->record;
    int status = transfer->status;
    if (!status && transfer->on_device)
        count_path(transfer);
    if (!status && fcx_transfer_receives(transfer)) {
        record->len = transfer->count;
        record->tag = transfer->tag;
        status = transfer->count < transfer->message_len ? -EMSGSIZE : 0;
    }
    if (status == -EIO)
        fcx_describe(0, "%s", transfer->staging->io_error);
    fcx_fence_leave(transfer);
    drop_mem(transfer);
    transfer->record = NULL;
    fcx_ep_finish(transfer->staging->ep, record, status);
}

static bool record_can_finish(const struct fcx_transfer *transfer)
{
    if (!transfer->status)
        return transfer->stage == FCX_TRANSFER_DONE && !transfer->subops;
    /* Chunks that are still to come would be received straight into the user's buffer. */
    bool receiving = transfer->stage == FCX_RECV_CHUNKS && transfer->path == FABCTX_PATH_DIRECT;
    return !transfer->user_buffer_refs && !receiving;
}

static void advance(struct fcx_transfer *transfer)
{
    fcx_list_detach(&transfer->run_link);
    transfer->staging->events++;
    if (transfer->stage < FCX_RECV_MATCHING)
        fcx_send_advance(transfer);
    else if (transfer->stage != FCX_TRANSFER_DONE)
        fcx_receive_advance(transfer);
    if (transfer->record && record_can_finish(transfer))
        finish_record(transfer);
    if (transfer->stage == FCX_TRANSFER_DONE && !transfer->subops)
        fcx_transfer_destroy(transfer);
}

static bool wake_one_slot_waiter(struct fcx_staging *staging, enum fcx_slot_class kind)
{
    FCX_FOR_EACH (link, &staging->slot_waiters[kind]) {
        if (!staging->pinned.slots[kind].free)
            break;
        if (fcx_slot_available(FCX_TRANSFER_AT(link, run_link), kind)) {
            fcx_transfer_wake(FCX_TRANSFER_AT(link, run_link));
            return true;
        }
    }
    return false;
}

void fcx_staging_run(struct fcx_staging *staging)
{
    /* From then on, close completes the held records. */
    if (staging->closed)
        return;
    do {
        while (!fcx_list_empty(&staging->runnable))
            advance(FCX_TRANSFER_AT(staging->runnable.next, run_link));
        staging->slot_freed = staging->slot_freed && (wake_one_slot_waiter(staging, FCX_SLOT_OUT) ||
                                                      wake_one_slot_waiter(staging, FCX_SLOT_IN));
    } while (staging->slot_freed);
}
