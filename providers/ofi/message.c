/* Posting messages. Open picks the variant of each fast path, so that none of them tests a quirk.
 *
 *   plain      one libfabric call
 *   spilling   a receive with the spill area as its second piece
 *   enveloped  the tag's envelope travels as CQ data; see `envelope_shift`
 */
#include "ofi.h"

#include "common/op.h"
#include "shm.h"

#include <rdma/fi_tagged.h>

FCX_OUT_OF_LINE int fcx_ofi_refusal(const struct ofi_transport *transport, const char *call,
                                    ssize_t result)
{
    const struct ofi_fabric *fabric = transport->fabric;
    if (result == -FI_EAGAIN ||
        (result == -FI_ENOMEM && fabric->quirks & FCX_QUIRK_SHARED_RECEIVE_POOL))
        return -EAGAIN;
    if (fcx_ofi_status_of(fabric, (int)result) == -ECONNRESET)
        return -ECONNRESET;
    return fcx_ofi_fail(fabric, call, result);
}

static int inject(struct fcx_transport *base, uint64_t handle, uint64_t tag, const void *buf,
                  size_t len)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    return ofi_outcome(transport, "fi_tinject", fi_tinject(transport->ep, buf, len, handle, tag),
                       FCX_DONE);
}

static int send_plain(struct fcx_transport *base, uint64_t handle, uint64_t tag, const void *buf,
                      size_t len, struct fabctx_req *req)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    if (len < transport->tagged_inject_limit)
        return inject(base, handle, tag, buf, len);
    return ofi_outcome(transport, "fi_tsend",
                       fi_tsend(transport->ep, buf, len, NULL, handle, tag, req), FCX_POSTED);
}

static int recv_plain(struct fcx_transport *base, uint64_t tag, uint64_t ignore, void *buf,
                      size_t len, struct fabctx_req *req)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    return ofi_outcome(transport, "fi_trecv",
                       fi_trecv(transport->ep, buf, len, NULL, FI_ADDR_UNSPEC, tag, ignore, req),
                       FCX_POSTED);
}

/* We never offer FI_ASYNC_IOV, so the provider copies `pieces` before it returns. */
static int recv_spilling(struct fcx_transport *base, uint64_t tag, uint64_t ignore, void *buf,
                         size_t len, struct fabctx_req *req)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    transport->pieces[0] = (struct iovec){buf, len};
    return ofi_outcome(transport, "fi_trecvv",
                       fi_trecvv(transport->ep, transport->pieces, NULL,
                                 FCX_COUNT(transport->pieces), FI_ADDR_UNSPEC, tag, ignore, req),
                       FCX_POSTED);
}

static uint64_t without_envelope(const struct ofi_transport *transport, uint64_t tag)
{
    return tag & ((UINT64_C(1) << transport->envelope_shift) - 1);
}

static int inject_enveloped(struct fcx_transport *base, uint64_t handle, uint64_t tag,
                            const void *buf, size_t len)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    return ofi_outcome(transport, "fi_tinjectdata",
                       fi_tinjectdata(transport->ep, buf, len, tag >> transport->envelope_shift,
                                      handle, without_envelope(transport, tag)),
                       FCX_DONE);
}

static int send_enveloped(struct fcx_transport *base, uint64_t handle, uint64_t tag,
                          const void *buf, size_t len, struct fabctx_req *req)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    if (len < transport->tagged_inject_limit)
        return inject_enveloped(base, handle, tag, buf, len);
    return ofi_outcome(transport, "fi_tsenddata",
                       fi_tsenddata(transport->ep, buf, len, NULL, tag >> transport->envelope_shift,
                                    handle, without_envelope(transport, tag), req),
                       FCX_POSTED);
}

static int recv_enveloped(struct fcx_transport *base, uint64_t tag, uint64_t ignore, void *buf,
                          size_t len, struct fabctx_req *req)
{
    (void)ignore;
    return recv_spilling(base, without_envelope(ofi_transport_of(base), tag), 0, buf, len, req);
}

struct pieces {
    struct iovec iov[FCX_IOV_MAX + 1];
    void *desc[FCX_IOV_MAX + 1];
    size_t count;
};

static void add_piece(struct pieces *pieces, struct iovec piece, const struct fcx_mr *mr)
{
    if (!piece.iov_len)
        return;
    pieces->iov[pieces->count] = piece;
    pieces->desc[pieces->count++] = mr ? mr->desc : NULL;
}

static FCX_OUT_OF_LINE int post_tagged(struct ofi_transport *transport, const struct fcx_op *op,
                                       struct fabctx_req *req)
{
    const struct ofi_mr *spill_mr = transport->fabric->spill_mr;
    bool receive = op->code == FCX_OP_RECV;
    struct pieces pieces = {.count = 0};
    for (size_t i = 0; i < op->iov_count; i++)
        add_piece(&pieces, op->iov[i], NULL);
    if (!op->iov_count)
        add_piece(&pieces, (struct iovec){op->buf, op->len}, op->mr);
    /* A list cannot mix GPU and host memory, and the library sizes GPU receives exactly. */
    if (receive && !op->on_device)
        add_piece(&pieces, transport->pieces[1], spill_mr ? &spill_mr->base : NULL);

    struct fi_msg_tagged message = {.msg_iov = pieces.iov,
                                    .desc = pieces.desc,
                                    .iov_count = pieces.count,
                                    .addr = receive ? FI_ADDR_UNSPEC : op->handle,
                                    .tag = op->tag,
                                    .ignore = op->ignore,
                                    .context = req};
    uint64_t flags = FI_COMPLETION;
    if (transport->envelope_shift) {
        if (receive && op->handle != FCX_ANY_HANDLE)
            message.addr = fcx_ofi_shm_source(transport, op->handle);
        message.tag = without_envelope(transport, op->tag);
        message.ignore = 0;
        message.data = op->tag >> transport->envelope_shift;
        flags |= receive ? 0 : FI_REMOTE_CQ_DATA;
    }
    if (receive)
        return ofi_outcome(transport, "fi_trecvmsg", fi_trecvmsg(transport->ep, &message, flags),
                           FCX_POSTED);
    return ofi_outcome(transport, "fi_tsendmsg", fi_tsendmsg(transport->ep, &message, flags),
                       FCX_POSTED);
}

static int send_untagged(struct ofi_transport *transport, const struct fcx_op *op,
                         struct fabctx_req *req)
{
    if (op->len < transport->inject_limit)
        return ofi_outcome(transport, "fi_inject",
                           fi_inject(transport->ep, op->buf, op->len, op->handle), FCX_DONE);
    return ofi_outcome(
        transport, "fi_send",
        fi_send(transport->ep, op->buf, op->len, op->mr ? op->mr->desc : NULL, op->handle, req),
        FCX_POSTED);
}

static bool inject_untagged(struct fcx_transport *base, uint64_t handle, const void *buf,
                            size_t len)
{
    return !fi_inject(ofi_transport_of(base)->ep, buf, len, handle);
}

static int recv_untagged(struct ofi_transport *transport, const struct fcx_op *op,
                         struct fabctx_req *req)
{
    const struct ofi_mr *spill_mr = transport->fabric->spill_mr;
    void *desc[] = {op->mr ? op->mr->desc : NULL, spill_mr ? spill_mr->base.desc : NULL};
    if (!transport->pieces[1].iov_len)
        return ofi_outcome(transport, "fi_recv",
                           fi_recv(transport->ep, op->buf, op->len, desc[0], FI_ADDR_UNSPEC, req),
                           FCX_POSTED);
    transport->pieces[0] = (struct iovec){op->buf, op->len};
    return ofi_outcome(
        transport, "fi_recvv",
        fi_recvv(transport->ep, transport->pieces, desc, FCX_COUNT(desc), FI_ADDR_UNSPEC, req),
        FCX_POSTED);
}

static int post(struct fcx_transport *base, const struct fcx_op *op, struct fabctx_req *req)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    switch (op->code) {
    case FCX_OP_SEND_UNTAGGED:
        return send_untagged(transport, op, req);
    case FCX_OP_RECV_UNTAGGED:
        return recv_untagged(transport, op, req);
    case FCX_OP_SEND:
    case FCX_OP_RECV:
        return post_tagged(transport, op, req);
    default:
        return fcx_ofi_post_one_sided(transport, op, req);
    }
}

/* On PSM, only 24 bytes fit the cache line that carries a message, and its tag comes on top. So
 * with FABCTX_MATCH, untagged messages travel as tagged ones that have this bit, and a word below
 * it. */
#define UNTAGGED_BIT (UINT64_C(1) << FCX_WORD_BITS)

static bool inject_with_word(struct fcx_transport *base, uint64_t handle, uint64_t word,
                             const void *buf, size_t len)
{
    return !fi_tinject(ofi_transport_of(base)->ep, buf, len, handle, UNTAGGED_BIT | word);
}

static bool inject_without_word(struct fcx_transport *base, uint64_t handle, const void *buf,
                                size_t len)
{
    return inject_with_word(base, handle, 0, buf, len);
}

static int post_all_tagged(struct fcx_transport *base, const struct fcx_op *op,
                           struct fabctx_req *req)
{
    if (op->code == FCX_OP_SEND_UNTAGGED)
        return send_plain(base, op->handle, UNTAGGED_BIT, op->buf, op->len, req);
    if (op->code == FCX_OP_RECV_UNTAGGED)
        return recv_plain(base, UNTAGGED_BIT, UNTAGGED_BIT - 1, op->buf, op->len, req);
    return post(base, op, req);
}

/* With FI_MR_LOCAL, even an empty receive needs the spill area's memory descriptor. */
static int recv_with_desc(struct fcx_transport *base, uint64_t tag, uint64_t ignore, void *buf,
                          size_t len, struct fabctx_req *req)
{
    struct fcx_op op = fcx_recv_op(tag, ignore, buf, len);
    return post_tagged(ofi_transport_of(base), &op, req);
}

static int inline_refusal(const struct fcx_transport *base, const char *call, ssize_t result)
{
    return fcx_ofi_refusal((const struct ofi_transport *)base, call, result);
}

void fcx_ofi_choose_message_ops(struct ofi_transport *transport, uint64_t features)
{
    struct fcx_transport_ops *ops = &transport->base.ops;
    ops->post = post;
    if (transport->inject_limit > FCX_UNTAGGED_INJECT_MAX)
        ops->inject_untagged = inject_untagged;
    if (features & FABCTX_MATCH && transport->fabric->quirks & FCX_QUIRK_PSM &&
        ops->inject_untagged && !transport->fabric->base.local_mr) {
        ops->post = post_all_tagged;
        ops->inject_untagged = inject_without_word;
        ops->inject_with_word = inject_with_word;
    }
    if (transport->base.max_inject)
        ops->inject = transport->envelope_shift ? inject_enveloped : inject;
    ops->send = transport->envelope_shift ? send_enveloped : send_plain;
    if (transport->fabric->base.local_mr)
        ops->recv = recv_with_desc;
    else if (transport->envelope_shift)
        ops->recv = recv_enveloped;
    else
        ops->recv = transport->pieces[1].iov_len ? recv_spilling : recv_plain;
    if (transport->envelope_shift)
        return;
    struct fcx_inline_calls *inline_calls = &transport->base.inline_calls;
    inline_calls->ep = transport->ep;
    inline_calls->cq = transport->polls_packs ? NULL : transport->cq;
    inline_calls->inject_limit = transport->tagged_inject_limit;
    inline_calls->spill = transport->pieces[1];
    inline_calls->refusal = inline_refusal;
}
