/* Reading completions, cancelling, and noticing a provider that is stuck. */
#include "ofi.h"

#include "psm/poll.h"

#include <rdma/fi_tagged.h>

#include <stdlib.h>

#define SAME_PLACE(ours, theirs)                                                                   \
    (offsetof(struct fcx_completion, ours) == offsetof(struct fi_cq_tagged_entry, theirs))
_Static_assert(sizeof(struct fcx_completion) == sizeof(struct fi_cq_tagged_entry) &&
                   SAME_PLACE(req, op_context) && SAME_PLACE(len, len) &&
                   SAME_PLACE(scratch_data, data) && SAME_PLACE(tag, tag),
               "libfabric writes completions directly");

/* When a long message's sender has left, rxm reports a failure with no context, or with one of its
 * own. The queue is sound, and the receive stays in flight. */
static bool is_rxms_own(const struct fabctx_req *context, int status)
{
    return context ? !fcx_services.is_request(context) : status == -ECONNRESET;
}

/* Reads one error entry, and gives poll's result for it. One that the library is not to see becomes
 * a completion with no request. */
static FCX_OUT_OF_LINE int read_failure(struct fcx_transport *base, struct fcx_completion *out,
                                        ssize_t result)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    const struct ofi_fabric *fabric = transport->fabric;
    struct ofi_error_entry error = {0};
    out->req = NULL;
    if (result == -FI_EAVAIL)
        result = fi_cq_readerr(transport->cq, &error.entry, 0);
    if (result == -FI_EAGAIN)
        return 0;
    if (result < 0) {
        fcx_ofi_fail(fabric, "reading the completion queue", result);
        return -EIO;
    }
    if (error.entry.op_context == &transport->probe) {
        transport->probing = false;
        return 1;
    }

    *out = (struct fcx_completion){.req = error.entry.op_context, .tag = error.entry.tag};
    int status = fcx_ofi_status_of(fabric, error.entry.err);
    if (fabric->quirks & FCX_QUIRK_RXM && is_rxms_own(out->req, status)) {
        out->req = NULL;
        return 1;
    }
    /* rxm, for one, cancels the operations of a connection that it has lost. */
    if (status == -ECANCELED && out->req && !fcx_services.is_cancelling(out->req))
        status = -ECONNRESET;
    bool expected = status == -ENOMSG ? out->req == transport->peeking : status != -EIO;
    if (expected && out->req)
        return status;
    fcx_ofi_fail(fabric, "an operation", -abs(error.entry.err));
    return -EIO;
}

static int poll_plain(struct fcx_transport *base, struct fcx_completion *out, int max)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    ssize_t count = fi_cq_read(transport->cq, out, (size_t)max);
    if (count >= 0)
        return (int)count;
    return fcx_likely(count == -FI_EAGAIN) ? 0 : read_failure(base, out, count);
}

static int poll_packs(struct fcx_transport *base, struct fcx_completion *out, int max)
{
    return fcx_psm_poll(base, poll_plain, &ofi_transport_of(base)->was_idle, out, max);
}

/* Puts each envelope back into its tag. */
static int poll_enveloped(struct fcx_transport *base, struct fcx_completion *out, int max)
{
    int count = poll_plain(base, out, max);
    for (int i = 0; i < count; i++)
        if (out[i].scratch_flags & FI_REMOTE_CQ_DATA)
            out[i].tag |= out[i].scratch_data << ofi_transport_of(base)->envelope_shift;
    return count;
}

static void cancel(struct fcx_transport *base, struct fabctx_req *req)
{
    /* Its result says nothing: only the receive's own entry tells whether it was cancelled. */
    fi_cancel(&ofi_transport_of(base)->ep->fid, req);
}

static int trywait(struct fcx_transport *base)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    struct fid *queue = &transport->cq->fid;
    return fi_trywait(transport->fabric->fabric, &queue, 1) == 0 ? 0 : -EAGAIN;
}

/* Posts an untagged receive to see whether there is room, and cancels it. It cannot take a tagged
 * message of the caller's. */
static bool pool_is_full(struct ofi_transport *transport)
{
    if (transport->probing)
        return false;
    ssize_t result = fi_recv(transport->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &transport->probe);
    if (result != 0)
        return result == -FI_ENOMEM;
    transport->probing = true;
    fi_cancel(&transport->ep->fid, &transport->probe);
    return false;
}

static int check_stall(struct fcx_transport *base, size_t posted)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    const struct ofi_fabric *fabric = transport->fabric;
    size_t size = fabric->info->rx_attr->size;
    /* If receives alone fill the pool, any message that arrives can still match one. */
    if (posted >= size || !pool_is_full(transport))
        return 0;
    return fcx_services.fail(
        -ENOBUFS,
        "%zu unmatched messages fill the pool of %zu entries that %s of %s shares "
        "with receives, and nothing more can arrive; receive those first, or "
        "raise FI_SHM_RX_SIZE",
        size - posted, size, fabric->base.provider, fabric->base.version);
}

static int peek(struct fcx_transport *base, struct fabctx_req *req)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    struct fi_msg_tagged any = {.addr = FI_ADDR_UNSPEC, .ignore = UINT64_MAX, .context = req};
    transport->peeking = req;
    return ofi_outcome(transport, "fi_trecvmsg",
                       fi_trecvmsg(transport->ep, &any, FI_PEEK | FI_COMPLETION), FCX_POSTED);
}

void fcx_ofi_choose_completion_ops(struct ofi_transport *transport, uint64_t features)
{
    struct fcx_transport_ops *ops = &transport->base.ops;
    ops->poll = transport->envelope_shift ? poll_enveloped : poll_plain;
    transport->polls_packs = features & FABCTX_MATCH && transport->fabric->quirks & FCX_QUIRK_PSM;
    if (transport->polls_packs)
        ops->poll = poll_packs;

    transport->base.inline_calls.read_failure = read_failure;
    ops->cancel = cancel;
    ops->trywait = trywait;
    if (transport->fabric->quirks & FCX_QUIRK_SHARED_RECEIVE_POOL)
        ops->check_stall = check_stall;
    if (transport->fabric->quirks & FCX_QUIRK_RXM)
        ops->peek = peek;
}
