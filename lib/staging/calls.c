/* The public calls that post in stream order, or with a signal word. */
#include "staging/staging.h"

#include "core/error.h"

/* Checks a message as fabctx_send or fabctx_recv would, and puts its record in flight. */
static int prepare(struct fabctx_ep *ep, const char *call, enum fcx_op_code code,
                   const struct fabctx_message *message, struct fcx_transfer **transfer)
{
    struct fcx_record *record = fcx_record_of(message->req);
    struct fcx_memory memory;
    struct fcx_op op = {
        .code = code, .tag = message->tag, .buf = message->buf, .len = message->len};
    int status = fcx_ep_begin_tagged(ep, call, message->req, message->peer, &op);
    if (status)
        return status;
    status = fcx_staging_classify(fcx_staging_of(ep), &op, message->mem, &memory);
    if (!status)
        status =
            fcx_transfer_create(fcx_staging_of(ep), record, &op, message->mem, &memory, transfer);
    if (status)
        fcx_ep_end_post(ep, record, status);
    return status;
}

static void undo(struct fabctx_ep *ep, struct fcx_transfer *transfer, int status)
{
    struct fcx_record *record = transfer->record;
    fcx_transfer_destroy(transfer);
    fcx_ep_end_post(ep, record, status);
}

static void start(struct fabctx_ep *ep, struct fcx_transfer *transfer, uint64_t ignore)
{
    struct fcx_record *record = transfer->record;
    if (!transfer->receives)
        fcx_outbox_enter(transfer);
    fcx_match_start(ep, record, ignore);
    fcx_ep_check_peer_lost(ep, record);
}

/* The arguments of any call in stream order. With `hold`, the stream waits for its messages. */
struct exchange {
    const char *call;
    struct CUstream_st *stream;
    bool hold;
    const struct fabctx_message *sends, *recvs;
    size_t send_count, recv_count;
};

static int post_locked(struct fabctx_ep *ep, const struct exchange *exchange)
{
    struct fcx_transfer *transfers[FABCTX_EXCHANGE_MAX];
    struct fcx_stream_fence *fence = NULL;
    struct fcx_stream stream;
    size_t count = 0;
    if (exchange->hold && fcx_staging_of(ep)->forced == FABCTX_PATH_DIRECT)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: the path is forced to direct, where the provider's own GPU calls "
                        "deadlock with a stream that waits; leave the path to fabctx",
                        exchange->call);
    if (exchange->hold && fcx_ep_attrs(ep)->fabric->waits_for_gpu)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: with its GPU transports on, %s deadlocks with a stream that waits; "
                        "use an endpoint without FABCTX_RMA for stream order",
                        exchange->call, fcx_ep_attrs(ep)->fabric->provider);
    fcx_staging_of(ep)->holds_streams |= exchange->hold;
    /* This refuses a stream that is being captured into a graph. It comes first, since allocating
     * pinned memory would invalidate the capture. */
    int status = fcx_staging_of(ep)->device->stream_borrow(exchange->stream, &stream);
    for (size_t i = 0; !status && i < exchange->recv_count; i++, count += !status)
        status = prepare(ep, exchange->call, FCX_OP_RECV, &exchange->recvs[i], &transfers[count]);
    for (size_t i = 0; !status && i < exchange->send_count; i++, count += !status)
        status = prepare(ep, exchange->call, FCX_OP_SEND, &exchange->sends[i], &transfers[count]);
    if (!status && count)
        status = fcx_fence_create(fcx_staging_of(ep), &stream, exchange->hold, &fence);

    for (size_t i = 0; i < count; i++) {
        if (status)
            undo(ep, transfers[i], status);
        else
            fcx_fence_join(fence, transfers[i]);
    }
    for (size_t i = 0; !status && i < count; i++)
        start(ep, transfers[i], i < exchange->recv_count ? exchange->recvs[i].ignore : 0);
    return status;
}

static int post(struct fabctx_ep *ep, const struct exchange *exchange)
{
    int status = fcx_ep_require(ep, exchange->call, FABCTX_DEVICE);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    return fcx_end_call(fcx_ep_core(ep), post_locked(ep, exchange));
}

int fabctx_stream_send(struct fabctx_ep *ep, struct CUstream_st *stream, fabctx_peer to,
                       uint64_t tag, const void *buf, size_t len, struct fabctx_mem *mem,
                       struct fabctx_req *req)
{
    struct fabctx_message message = {to, tag, 0, (void *)buf, len, mem, req};
    return post(ep, &(struct exchange){__func__, stream, .sends = &message, .send_count = 1});
}

int fabctx_stream_recv(struct fabctx_ep *ep, struct CUstream_st *stream, fabctx_peer from,
                       uint64_t tag, uint64_t ignore, void *buf, size_t len, struct fabctx_mem *mem,
                       struct fabctx_req *req)
{
    struct fabctx_message message = {from, tag, ignore, buf, len, mem, req};
    return post(ep, &(struct exchange){__func__, stream, true, .recvs = &message, .recv_count = 1});
}

int fabctx_stream_exchange(struct fabctx_ep *ep, struct CUstream_st *stream,
                           const struct fabctx_message *sends, size_t send_count,
                           const struct fabctx_message *recvs, size_t recv_count)
{
    if (send_count > FABCTX_EXCHANGE_MAX || recv_count > FABCTX_EXCHANGE_MAX - send_count)
        return fcx_fail(-EINVAL, "%s: %zu sends and %zu receives are too many; the limit is %d",
                        __func__, send_count, recv_count, FABCTX_EXCHANGE_MAX);
    if ((send_count && !sends) || (recv_count && !recvs))
        return fcx_fail_null(__func__, "a list of messages");
    return post(ep,
                &(struct exchange){__func__, stream, true, sends, recvs, send_count, recv_count});
}

static int find_word(const struct fcx_device *device, uint32_t *word, struct fcx_memory *memory)
{
    static const char call[] = "fabctx_recv_signal";
    if (!word)
        return fcx_fail_null(call, "the signal word");
    if ((uintptr_t)word % sizeof(*word))
        return fcx_fail(-EINVAL, "%s: the signal word at %p is misaligned; align it to 4 bytes",
                        call, (void *)word);
    int status = device->classify(word, sizeof(*word), memory);
    if (!status && memory->kind != FCX_MEMORY_DEVICE && memory->kind != FCX_MEMORY_PINNED)
        return fcx_fail(-EINVAL,
                        "%s: a stream cannot write the signal word at %p; take it from cudaMalloc "
                        "or cudaHostAlloc",
                        call, (void *)word);
    return status;
}

int fabctx_recv_signal(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                       void *buf, size_t len, struct fabctx_mem *mem, uint32_t *word,
                       uint32_t value, struct fabctx_req *req)
{
    struct fabctx_message message = {from, tag, ignore, buf, len, mem, req};
    struct fcx_transfer *transfer = NULL;
    struct fcx_memory memory;
    int status = fcx_ep_require(ep, __func__, FABCTX_DEVICE);
    if (!status)
        status = find_word(fcx_staging_of(ep)->device, word, &memory);
    if (status)
        return status;

    fcx_lock(fcx_ep_core(ep));
    status = prepare(ep, __func__, FCX_OP_RECV, &message, &transfer);
    if (status)
        return fcx_end_call(fcx_ep_core(ep), status);
    transfer->signal = memory.gpu_address;
    transfer->signal_value = value;
    transfer->signal_gpu =
        transfer->on_device && memory.kind == FCX_MEMORY_PINNED ? transfer->gpu : memory.gpu;
    status = fcx_pinned_ensure(&fcx_staging_of(ep)->pinned, fcx_ep_attrs(ep)->domain,
                               transfer->signal_gpu);
    if (status)
        undo(ep, transfer, status);
    else
        start(ep, transfer, ignore);
    return fcx_end_call(fcx_ep_core(ep), status);
}
