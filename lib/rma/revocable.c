/* Operations on memory that its owner may release at any time (FABCTX_MEM_UNCACHED).
 *
 * Unless the back end checks such accesses itself, the registration's guard is read before the
 * operation, so that the provider never sees a key that is long gone. A get reads it again, because
 * one that raced with the release has read nothing. A put or an atomic must not: its target may see
 * the effect, and then release or stop polling. The caller's record is held during each read. */
#include "rma/rma.h"

#include "core/error.h"

#include <endian.h>

enum stage {
    CHECKING_BEFORE,
    OPERATING,
    CHECKING_AFTER,
    ENDING
};

struct fcx_revocable_access {
    struct fabctx_req check;   /* the read of the guard */
    struct fcx_record *record; /* the caller's; NULL once it no longer waits for `check` */
    struct fabctx_remote *remote;
    struct fcx_op op;
    enum stage stage;
    uint64_t guard; /* as read */
};

size_t fcx_revocable_access_size(void)
{
    return sizeof(struct fcx_revocable_access);
}

static void free_access(struct fcx_revocable_access *access)
{
    struct fabctx_remote *remote = access->remote;
    fcx_pool_give(&fcx_rma_of(remote->ep)->accesses, access);
    remote->peer->accesses--;
    fcx_rma_notify_if_idle(remote->peer);
    fcx_remote_drop(remote);
}

static void checked(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_revocable_access *access =
        fabctx_container_of(req, struct fcx_revocable_access, check);
    struct fabctx_ep *ep = access->remote->ep;
    struct fcx_record *record = access->record;
    if (!record) {
        free_access(access);
        return;
    }
    if (fcx_phase(record) != FCX_HELD)
        return;
    int status = event->status;
    if (!status && le64toh(access->guard) != access->remote->guard_value)
        status = -EACCES;
    if (status || access->stage == CHECKING_AFTER) {
        access->stage = ENDING;
        fcx_ep_finish(ep, record, status);
        return;
    }
    access->stage = OPERATING;
    fcx_ep_continue(ep, record, &access->op);
}

static int read_guard(struct fabctx_ep *ep, struct fcx_revocable_access *access, enum stage stage)
{
    struct fcx_op op = {.code = FCX_OP_GET,
                        .buf = &access->guard,
                        .len = sizeof(access->guard),
                        .rkey = &access->remote->guard};
    access->stage = stage;
    access->guard = 0;
    fcx_ep_hold(ep, access->record);
    return fcx_ep_post_internal(ep, &access->check, access->remote->peer->id, &op, NULL);
}

static bool before_complete(struct fabctx_ep *ep, struct fcx_record *record,
                            struct fabctx_event *event)
{
    struct fcx_revocable_access *access = fcx_rma_op(record)->access;
    struct fabctx_remote *remote = access->remote;
    if (access->stage == OPERATING && access->op.code == FCX_OP_GET && !event->status) {
        int status = read_guard(ep, access, CHECKING_AFTER);
        if (status)
            fcx_ep_finish_refused(ep, record, status);
        return true;
    }
    if (event->status == -EACCES)
        fcx_remote_note_release(remote, record);
    access->record = NULL;
    if (!fcx_in_flight(fcx_record_of(&access->check)))
        free_access(access);
    fcx_ep_set_hooks(record, &fcx_rma_hooks);
    return fcx_rma_hooks.before_complete(ep, record, event);
}

/* An operation that has been carried out keeps its own status. */
static void cancel(struct fabctx_ep *ep, struct fcx_record *record)
{
    const struct fcx_revocable_access *access = fcx_rma_op(record)->access;
    if (access->stage == CHECKING_BEFORE || record->state & FCX_PEER_LOST)
        fcx_ep_finish(ep, record, -ECANCELED);
}

int fcx_revocable_submit(struct fabctx_remote *remote, struct fcx_record *record, struct fcx_op *op)
{
    static const struct fabctx_req_ops check_ops = {.name = "guard", .complete = checked};
    static const struct fcx_op_hooks hooks = {.before_complete = before_complete, .cancel = cancel};
    struct fabctx_ep *ep = remote->ep;
    struct fcx_revocable_access *access = fcx_pool_take(&fcx_rma_of(ep)->accesses);
    if (!access)
        return fcx_fail_memory("a one-sided operation");
    *access = (struct fcx_revocable_access){
        .record = record, .remote = remote, .op = *op, .stage = ENDING};
    fabctx_req_init(&access->check, &check_ops);
    remote->references++;
    remote->peer->accesses++;
    bool guarded = remote->guard_value && (!remote->rkey.region_id || op->on_device);
    int status = guarded ? read_guard(ep, access, CHECKING_BEFORE) : fcx_ep_submit(ep, record, op);
    if (status) {
        free_access(access);
        return status;
    }
    fcx_ep_set_hooks(record, &hooks);
    fcx_rma_op(record)->access = access;
    return 0;
}
