/* Putting records in flight on an adopted queue, and taking them back. */
#include "adopt/queue.h"

#include "core/error.h"
#include "ofi/quirks.h"

_Static_assert((int)FABCTX_ARM_RECV == (int)FCX_RECV, "the fast path stores the flags as the kind");

/* Where the private part of a request starts: after the context and the vtable. */
#define PRIVATE_START 72
#define AGREES(ours, theirs, field, start)                                                         \
    (offsetof(struct ours, field) == (start) + offsetof(struct theirs, field))
_Static_assert(AGREES(fcx_dispatcher, fabctx_private_queue, flight, 0) &&
                   AGREES(fcx_dispatcher, fabctx_private_queue, gate, 0) &&
                   AGREES(fcx_record, fabctx_private_record, link, PRIVATE_START) &&
                   AGREES(fcx_record, fabctx_private_record, owner, PRIVATE_START) &&
                   AGREES(fcx_record, fabctx_private_record, state, PRIVATE_START) &&
                   FCX_PLAIN_POSTED == 0x6b000008,
               "programs hold inline copies of fabctx_private_arm: keep this layout, or keep "
               "`gate` at FCX_NO_STATE");

struct arm_args {
    const char *call;
    unsigned flags;
    struct fid_ep *ep;
    void *buf;
    size_t len;
};

static int check_multi(const struct fabctx_cq *cq, const char *call, const struct fabctx_req *req)
{
    if (!req->ops->partial)
        return fcx_fail(-EINVAL, "%s: a multi-receive needs `partial` in the request's vtable",
                        call);
    if (cq->format <
        (cq->quirks & FCX_QUIRK_EARLY_MULTI_RELEASE ? FI_CQ_FORMAT_DATA : FI_CQ_FORMAT_MSG))
        return fcx_fail(-EINVAL,
                        "%s: this queue's entries say too little to follow a multi-receive; "
                        "open it with FI_CQ_FORMAT_DATA or FI_CQ_FORMAT_TAGGED",
                        call);
    return 0;
}

static int arm_locked(struct fabctx_cq *cq, struct fabctx_req *req, const struct arm_args *args)
{
    struct fcx_record *record = fcx_record_of(req);
    bool multi = args->flags & FABCTX_ARM_MULTI;
    if (args->flags > (FABCTX_ARM_RECV | FABCTX_ARM_MULTI))
        return fcx_fail(-EINVAL, "%s: flags 0x%x are unknown; use 0 or FABCTX_ARM_*", args->call,
                        args->flags);
    int status = fcx_check_post(&cq->core, args->call, req);
    if (!status && multi)
        status = check_multi(cq, args->call, req);
    if (status)
        return status;

    record->tag = 0;
    record->peer = FCX_NO_PEER;
    status = fcx_begin(&cq->core, record, multi ? FCX_MULTI : args->flags);
    if (status)
        return status;
    /* A multi-receive needs a timer later, where a lack of memory could not be reported. */
    if (multi && (fcx_wheel_reserve(&cq->core.wheel) || !fcx_op_ext_get(&cq->core, record))) {
        fcx_undo_begin(&cq->core, record);
        return -ENOMEM;
    }
    if (record->state & FCX_HAS_EXT) {
        struct fcx_queue_ext *ext = fcx_queue_ext(record);
        ext->ep = args->ep;
        ext->coverage.base = (uintptr_t)args->buf;
        ext->coverage.limit = (uintptr_t)args->buf + args->len;
    }
    return 0;
}

static void *arm_slow(struct fabctx_cq *cq, struct fabctx_req *req, const struct arm_args *args)
{
    int status;
    if (cq) {
        fcx_prefetch_record((uintptr_t)req);
        fcx_lock(&cq->core);
        status = fcx_end_call(&cq->core, arm_locked(cq, req, args));
    } else {
        status = fcx_fail_null(args->call, "the queue");
    }
    if (!status)
        return req;
    errno = -status;
    return NULL;
}

static FCX_OUT_OF_LINE void *arm_on_slow(struct fabctx_cq *cq, struct fid_ep *ep,
                                         struct fabctx_req *req, unsigned flags)
{
    return arm_slow(cq, req, &(struct arm_args){.call = "fabctx_arm", .flags = flags, .ep = ep});
}

/* `ep` serves only to cancel on a time-out, and a record with a time-out takes the slow path. */
void *fabctx_arm_on(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req, unsigned flags)
{
    struct fcx_record *record = fcx_record_of(req);
    if (fcx_unlikely(!cq || !fcx_fast_path_open(&cq->core, FCX_NEEDS_TRACE) ||
                     !fcx_plain_idle(req) || flags > FABCTX_ARM_RECV))
        return arm_on_slow(cq, ep, req, flags);
    record->owner = &cq->core;
    fcx_record_start(record, FCX_AT_PROVIDER + flags, &cq->core.flight);
    if (fcx_unlikely(cq->core.trace)) {
        fcx_record_set(record, FCX_SLOW_COMPLETION);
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
    return arm_slow(cq, req, &(struct arm_args){__func__, FABCTX_ARM_MULTI, ep, buf, len});
}

void fabctx_disarm(struct fabctx_cq *cq, struct fabctx_req *req)
{
    if (!cq || !req)
        return;
    struct fcx_record *record = fcx_record_of(req);
    fcx_lock(&cq->core);
    if (fcx_in_flight(record) && fcx_owner(record) == &cq->core)
        fcx_undo_begin(&cq->core, record);
    fcx_unlock(&cq->core);
}
