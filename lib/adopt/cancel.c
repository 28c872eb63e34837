/* Cancelling on an adopted queue, on request or by time-out. */
#include "adopt/queue.h"

#include "core/error.h"
#include "ofi/quirks.h"

static int cancel_locked(struct fabctx_cq *cq, struct fid_ep *ep, struct fcx_record *record)
{
    if (fcx_kind(record) == FCX_SEND)
        return fcx_fail(
            -EOPNOTSUPP,
            "only receives can be cancelled; if this is one, arm it with FABCTX_ARM_RECV");
    /* During release the endpoint is closed, and the record is about to be cancelled anyway. */
    if (cq->core.closing)
        return 0;
    if (cq->quirks & FCX_QUIRK_CANCEL_READS_CONTEXT) {
        int status = fcx_queue_drain_cq(cq);
        if (status)
            return status;
    }
    if (record->state & (FCX_FINISHED | FCX_CANCELLING))
        return 0;

    ssize_t result = fi_cancel(&ep->fid, record);
    if (result == -FI_EAGAIN && fcx_kind(record) == FCX_MULTI)
        return fcx_fail(-EAGAIN, "a message is landing in the buffer; poll, then cancel again");
    /* FI_EAGAIN and FI_ENOENT mean that the receive has matched, so its own entry will come. */
    if (result < 0 && result != -FI_EAGAIN && result != -FI_ENOENT)
        return fcx_fail(-EOPNOTSUPP,
                        "%s cannot cancel the receive (%s); close the endpoint instead",
                        cq->provider, fi_strerror((int)-result));
    fcx_record_set(record, FCX_CANCELLING);
    return 0;
}

int fabctx_cq_cancel(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req)
{
    if (!cq || !ep)
        return fcx_fail_null(__func__, cq ? "the endpoint" : "the queue");
    fcx_lock(&cq->core);
    int status = fcx_require_in_flight(&cq->core, __func__, req);
    return fcx_end_call(&cq->core, status ? status : cancel_locked(cq, ep, fcx_record_of(req)));
}

void fcx_queue_expire(struct fcx_dispatcher *d, struct fcx_record *record)
{
    struct fabctx_cq *cq = fcx_queue_of(d);
    struct fcx_queue_ext *ext = fcx_queue_ext(record);
    fcx_queue_drain_cq(cq);
    if (ext->coverage.quiet_period) {
        fcx_multi_end_quiet_period(cq, record);
    } else if (record->state & FCX_FINISHED && !ext->coverage.released) {
        return;
    } else if (record->state & FCX_TIMED_OUT || ext->coverage.released) {
        fcx_report_overdue(d, record);
    } else {
        if (ext->ep && fcx_kind(record) != FCX_SEND &&
            cancel_locked(cq, ext->ep, record) == -EAGAIN) {
            fcx_start_timer(d, record, 0);
            return;
        }
        fcx_record_set(record, FCX_TIMED_OUT);
        fcx_start_grace_period(d, record);
    }
}
