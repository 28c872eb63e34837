/* A transfer and the user's record, which the matcher holds at first. */
#include "staging/staging.h"

#include "core/error.h"
#include "memory/mem.h"

/* The operation's slot of a put or a get is another layer's, but its context is free. */
static struct fcx_transfer **place_of_transfer(const struct fcx_record *record)
{
    bool is_tagged = fcx_kind(record) == FCX_SEND || fcx_kind(record) == FCX_RECV;
    return is_tagged ? fcx_ep_op_slot(record) : (void *)&record->context;
}

struct fcx_transfer *fcx_transfer_of(const struct fcx_record *record)
{
    return *place_of_transfer(record);
}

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

static void count_path(const struct fcx_transfer *transfer)
{
    struct fabctx_device_counters *counters = &transfer->staging->counters;
    bool receives = transfer->receives;
    if (transfer->gpudirect)
        ++*(receives ? &counters->received_direct : &counters->sent_direct);
    else if (transfer->via == FCX_VIA_MAPPING)
        ++*(receives ? &counters->received_ipc : &counters->sent_ipc);
    else
        ++*(receives ? &counters->received_staged : &counters->sent_staged);
    if (transfer->via == FCX_VIA_PINNED_RING)
        ++*(receives ? &counters->received_pinned_ring : &counters->sent_pinned_ring);
    if (transfer->via == FCX_VIA_DEVICE_RING)
        ++*(receives ? &counters->received_device_ring : &counters->sent_device_ring);
}

static void let_go(struct fcx_transfer *transfer, int status)
{
    if (!status && transfer->key)
        transfer->staging->counters.staged_accesses++;
    else if (!status && transfer->on_device)
        count_path(transfer);
    fcx_fence_leave(transfer);
    fcx_record_clear(transfer->record, FCX_INDIRECT);
    transfer->record = NULL;
    if (transfer->mem)
        fcx_mem_drop(transfer->mem);
    transfer->mem = NULL;
}

/* For a record that the matcher or the close has finished. */
static bool before_complete(struct fabctx_ep *ep, struct fcx_record *record,
                            struct fabctx_event *event)
{
    if (!(record->state & FCX_INDIRECT))
        return false;
    struct fcx_transfer *transfer = fcx_transfer_of(record);
    event->buf = record->buf = transfer->buf;
    if (event->status)
        fcx_transfer_fail(transfer, event->status);
    fcx_outbox_leave(transfer, FCX_TRANSFER_DONE);
    if (transfer->user_buffer_refs && !transfer->staging->closed) {
        fcx_ep_hold(ep, record);
        return true;
    }
    let_go(transfer, event->status);
    fcx_staging_run(transfer->staging);
    return false;
}

static void attach(struct fcx_transfer *transfer, struct fcx_record *record)
{
    static const struct fcx_op_hooks hooks = {.before_complete = before_complete};
    transfer->record = record;
    *place_of_transfer(record) = transfer;
    fcx_record_set(record, FCX_INDIRECT);
    if (fcx_kind(record) == FCX_SEND || fcx_kind(record) == FCX_RECV)
        fcx_ep_set_hooks(record, &hooks);
}

/* What a forced path cannot carry is refused at the post. */
static int check_forced_path(struct fcx_transfer *transfer)
{
    unsigned forced = transfer->on_device ? transfer->staging->forced : 0;
    if (forced == FABCTX_PATH_DIRECT)
        return fcx_gpudirect_try(transfer);
    const char *obstacle =
        forced == FABCTX_PATH_IPC && !transfer->receives ? fcx_export_obstacle(transfer) : NULL;
    return obstacle ? fcx_fail(-EOPNOTSUPP, "the path is forced to ipc, but %s", obstacle) : 0;
}

int fcx_transfer_create(struct fcx_staging *staging, struct fcx_record *record,
                        const struct fcx_op *op, struct fabctx_mem *mem,
                        const struct fcx_memory *memory, struct fcx_transfer **created)
{
    struct fcx_mover_peer *peer = NULL;
    int status = op->code == FCX_OP_RECV ? 0 : fcx_staging_connect(staging, record->peer, &peer);
    if (status)
        return status;
    struct fcx_transfer *transfer =
        fcx_ep_get_op_slot(staging->ep, record)
            ? fcx_transfer_new(staging, peer, op->code == FCX_OP_RECV || op->code == FCX_OP_GET)
            : NULL;
    if (!transfer)
        return -ENOMEM;
    status = fcx_transfer_set_buffer(transfer, op->buf, op->len, mem, memory);
    if (!status && (op->code == FCX_OP_SEND || op->code == FCX_OP_RECV))
        status = check_forced_path(transfer);
    if (status) {
        fcx_transfer_destroy(transfer);
        return status;
    }
    attach(transfer, record);
    *created = transfer;
    return 0;
}

int fcx_staging_prepare(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op,
                        struct fabctx_mem *mem, bool synchronous)
{
    struct fcx_staging *staging = fcx_staging_of(ep);
    struct fcx_transfer *transfer = NULL;
    struct fcx_memory memory;
    int status = fcx_staging_classify(staging, op, mem, &memory);
    if (status || !fcx_is_on_device(&memory))
        return status;
    status = fcx_transfer_create(staging, record, op, mem, &memory, &transfer);
    if (status || transfer->receives)
        return status;
    transfer->must_announce = synchronous;
    fcx_outbox_enter(transfer);
    return 0;
}

struct fcx_transfer *fcx_transfer_adopt(struct fcx_mover_peer *peer, struct fcx_record *record)
{
    struct fcx_staging *staging = peer->staging;
    if (record->state & FCX_INDIRECT) {
        fcx_transfer_set_peer(fcx_transfer_of(record), peer);
        return fcx_transfer_of(record);
    }
    struct fcx_transfer *transfer =
        fcx_ep_get_op_slot(staging->ep, record)
            ? fcx_transfer_new(staging, peer, fcx_kind(record) == FCX_RECV)
            : NULL;
    if (!transfer)
        return NULL;
    fcx_transfer_set_buffer(transfer, record->buf, record->len, fcx_ep_held_mem(record),
                            &(struct fcx_memory){.kind = FCX_MEMORY_HOST});
    attach(transfer, record);
    return transfer;
}

/* A stream must go on after a cancel, so a transfer that it waits for never commits. */
void fcx_transfer_take_record(struct fcx_transfer *transfer)
{
    if (transfer->in_stream)
        fcx_record_clear(transfer->record, FCX_COMMITTED);
    else
        fcx_commit(transfer->record);
}

void fcx_transfer_settle(struct fcx_transfer *transfer)
{
    struct fcx_record *record = transfer->record;
    int status = transfer->status;
    let_go(transfer, status);
    record->buf = transfer->buf;
    if (!status && fcx_kind(record) == FCX_RECV) {
        fcx_commit(record);
        record->len = transfer->count;
        status = transfer->count < transfer->message_len ? -EMSGSIZE : 0;
    } else {
        fcx_record_clear(record, FCX_COMMITTED);
    }
    if (status == -EIO)
        fcx_describe(0, "%s", transfer->staging->io_error);
    fcx_ep_finish(transfer->staging->ep, record, status);
}

/* A transfer whose peer is lost has failed with its channel, unless it needs the peer no more. */
bool fcx_staging_cancel(struct fcx_record *record)
{
    struct fcx_transfer *transfer = fcx_transfer_of(record);
    transfer->cancelling = true;
    fcx_fence_start_grace_period(transfer);
    return transfer->stage > FCX_RECV_POSTED;
}
