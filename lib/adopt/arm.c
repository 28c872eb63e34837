/* Putting records in flight on an adopted queue, and taking them back. */
#include "adopt/queue.h"

#include "core/error.h"
#include "core/quirks.h"

_Static_assert((int)FABCTX_ARM_RECV == (int)FCX_RECV, "the hot path stores the flags as the kind");

#define AGREES(ours, theirs, field, start)                                                         \
    (offsetof(struct ours, field) == (start) + offsetof(struct theirs, field))
_Static_assert(AGREES(fcx_dispatcher, fabctx_private_queue, flight, 0) &&
                   AGREES(fcx_dispatcher, fabctx_private_queue, gate, 0) &&
                   AGREES(fcx_record, fabctx_private_record, link, 72) &&
                   AGREES(fcx_record, fabctx_private_record, owner, 72) &&
                   AGREES(fcx_record, fabctx_private_record, state, 72) &&
                   FCX_PLAIN_POSTED == 0x6b000008,
               "programs hold copies of fabctx_private_arm: keep to it, or keep its gate shut");

struct arming {
    const char *call;
    unsigned flags;
    struct fid_ep *ep;
    void *buf;
    size_t len;
};

static int check_multi(const struct fabctx_cq *cq, const char *call, const struct fabctx_req *req)
{
    if (!req->ops->partial)
        return fcx_fail(-EINVAL, "%s: a multi-receive needs `partial` in the record's vtable",
                        call);
    if (cq->format <
        (cq->quirks & FCX_QUIRK_EARLY_MULTI_RELEASE ? FI_CQ_FORMAT_DATA : FI_CQ_FORMAT_MSG))
        return fcx_fail(-EINVAL,
                        "%s: this queue's entries say too little to follow a multi-receive; "
                        "open it with FI_CQ_FORMAT_DATA or FI_CQ_FORMAT_TAGGED",
                        call);
    return 0;
}

static int arm_locked(struct fabctx_cq *cq, struct fabctx_req *req, const struct arming *arming)
{
    struct fcx_record *record = fcx_record_of(req);
    bool multi = arming->flags & FABCTX_ARM_MULTI;
    if (arming->flags > (FABCTX_ARM_RECV | FABCTX_ARM_MULTI))
        return fcx_fail(-EINVAL, "%s: flags 0x%x are unknown; use 0 or FABCTX_ARM_*", arming->call,
                        arming->flags);
    int status = fcx_admit(&cq->core, arming->call, req);
    if (status || (multi && (status = check_multi(cq, arming->call, req))))
        return status;

    record->tag = 0;
    record->peer = FCX_NO_PEER;
    status = fcx_begin(&cq->core, record, multi ? FCX_MULTI : arming->flags);
    if (status)
        return status;
    if (multi && (fcx_wheel_reserve(&cq->core.wheel) || !fcx_side_of(&cq->core, record))) {
        fcx_abandon(&cq->core, record);
        return -ENOMEM;
    }
    if (record->state & FCX_HAS_SIDE) {
        struct fcx_queue_side *side = fcx_queue_side(record);
        side->ep = arming->ep;
        side->coverage.base = (uintptr_t)arming->buf;
        side->coverage.limit = (uintptr_t)arming->buf + arming->len;
    }
    return 0;
}

static void *arm_carefully(struct fabctx_cq *cq, struct fabctx_req *req,
                           const struct arming *arming)
{
    int status;
    if (cq) {
        fcx_lock(&cq->core);
        status = fcx_leave(&cq->core, arm_locked(cq, req, arming));
    } else {
        status = fcx_fail_null(arming->call, "the queue");
    }
    if (!status)
        return req;
    errno = -status;
    return NULL;
}

static FCX_OUT_OF_LINE void *arm_slowly(struct fabctx_cq *cq, struct fid_ep *ep,
                                        struct fabctx_req *req, unsigned flags)
{
    return arm_carefully(cq, req, &(struct arming){.call = "fabctx_arm", .flags = flags, .ep = ep});
}

/* Only a time-out needs the endpoint, and a record with one is not plain. */
void *fabctx_arm_on(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req, unsigned flags)
{
    struct fcx_record *record = fcx_record_of(req);
    if (fcx_unlikely(!cq || !req || cq->core.threads || cq->core.closing ||
                     record->state != FCX_PLAIN_IDLE || flags > FABCTX_ARM_RECV))
        return arm_slowly(cq, ep, req, flags);
    record->state = FCX_PLAIN_POSTED + flags;
    record->owner = &cq->core;
    fcx_list_append(&cq->core.flight, &record->link);
    if (fcx_unlikely(cq->core.trace)) {
        record->state |= FCX_CAREFUL;
        record->tag = 0;
        record->peer = FCX_NO_PEER;
        fcx_trace_add(cq->core.trace, record, FCX_TRACE_POST, 0);
    }
    return req;
}

void *(fabctx_arm)(struct fabctx_cq *cq, struct fabctx_req *req, unsigned flags)
{
    return fabctx_arm_on(cq, NULL, req, flags);
}

void *fabctx_arm_multi(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req, void *buf,
                       size_t len)
{
    if (!ep || !buf) {
        errno = -fcx_fail_null(__func__, ep ? "the buffer" : "the endpoint");
        return NULL;
    }
    return arm_carefully(cq, req, &(struct arming){__func__, FABCTX_ARM_MULTI, ep, buf, len});
}

void fabctx_disarm(struct fabctx_cq *cq, struct fabctx_req *req)
{
    if (!cq || !req)
        return;
    struct fcx_record *record = fcx_record_of(req);
    fcx_lock(&cq->core);
    if (fcx_in_flight(record) && fcx_owner(record) == &cq->core)
        fcx_abandon(&cq->core, record);
    fcx_unlock(&cq->core);
}
