/* Cancelling operations, on request or by time-out. */
#include "endpoint/private.h"

#include "core/error.h"

static bool is_past_cancelling(const struct fcx_record *record)
{
    return (record->state & (FCX_COMMITTED | FCX_PEER_LOST)) == FCX_COMMITTED;
}

static void cancel_held(struct fabctx_ep *ep, struct fcx_record *record)
{
    const struct fcx_op_hooks *hooks =
        record->state & FCX_HAS_EXT ? fcx_ep_ext(record)->base.hooks : NULL;
    if (hooks && hooks->cancel)
        hooks->cancel(ep, record);
    else
        ep->settings.interceptor->class->interceptor->cancel(ep, record);
}

void fcx_ep_cancel(struct fabctx_ep *ep, struct fcx_record *record)
{
    if (is_past_cancelling(record))
        return;
    /* psm2 would cancel another receive in place of one that has finished unseen. */
    if (fcx_phase(record) == FCX_AT_PROVIDER && fcx_kind(record) == FCX_RECV)
        fcx_ep_drain_cq(ep);

    bool asked_before = record->state & FCX_CANCELLING;
    fcx_record_set(record, FCX_CANCELLING);
    if (fcx_phase(record) == FCX_IN_BACKLOG) {
        fcx_ep_leave_backlog(ep, record);
        fcx_ep_finish(ep, record, -ECANCELED);
    } else if (asked_before || !ep->base.transport) {
        return;
    } else if (fcx_phase(record) == FCX_HELD) {
        cancel_held(ep, record);
    } else if (fcx_phase(record) == FCX_AT_PROVIDER && fcx_kind(record) == FCX_RECV) {
        ep->base.transport->ops.cancel(ep->base.transport, fcx_req_of(record));
    }
}

int fabctx_cancel(struct fabctx_ep *ep, struct fabctx_req *req)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    fcx_lock(&ep->base.core);
    int status = fcx_require_in_flight(&ep->base.core, __func__, req);
    if (!status)
        fcx_ep_cancel(ep, fcx_record_of(req));
    return fcx_end_call(&ep->base.core, status);
}

void fcx_ep_for_records(struct fabctx_ep *ep, struct fcx_link *list, uint32_t peer,
                        fcx_record_filter *selects,
                        void (*act)(struct fabctx_ep *, struct fcx_record *))
{
    /* A record that finishes meanwhile unlinks itself from whichever list it is on. */
    struct fcx_link selected;
    fcx_list_init(&selected);
    FCX_FOR_EACH (link, list) {
        if (selects(ep, fcx_record_at(link), peer)) {
            fcx_list_remove(link);
            fcx_list_append(&selected, link);
        }
    }
    while (!fcx_list_empty(&selected)) {
        struct fcx_link *link = selected.next;
        fcx_list_remove(link);
        fcx_list_append(list, link);
        act(ep, fcx_record_at(link));
    }
}

void fcx_ep_expire(struct fcx_dispatcher *d, struct fcx_record *record)
{
    struct fabctx_ep *ep = fcx_ep_of(d);
    if (fcx_phase(record) == FCX_AT_PROVIDER)
        fcx_ep_drain_cq(ep);
    if (fcx_phase(record) == FCX_READY) {
        /* It will complete in the next round, unless a layer continues it. */
        fcx_start_timer(d, record, 0);
    } else if (record->state & FCX_CANCELLING || is_past_cancelling(record)) {
        fcx_report_overdue(d, record);
    } else {
        if (!(record->state & FCX_PEER_LOST))
            fcx_record_set(record, FCX_TIMED_OUT);
        fcx_ep_cancel(ep, record);
        fcx_start_grace_period(d, record);
    }
}
