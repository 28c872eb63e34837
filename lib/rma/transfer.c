/* Put, get and atomics. */
#include "rma/rma.h"

#include "core/error.h"

#include <fabctx/mem.h>

#include <string.h>

/* A put with a notice goes on as a flush, and then as a send. Returns whether it has. */
static FCX_OUT_OF_LINE bool take_next_step(struct fabctx_ep *ep, struct fcx_record *record,
                                           struct fabctx_event *event)
{
    struct fcx_ep_side *side = fcx_ep_side(record);
    struct fcx_one_sided *state = &side->one_sided;
    const struct fabctx_remote *remote = side->escort_state;
    /* Once the bytes are on their way it is too late to cancel, so a later step that a cancel or a
     * time-out took from the backlog goes back there. */
    bool withdrawn = event->status == -ECANCELED && state->step != FCX_OP_PUT && ep->transport &&
                     !(record->state & FCX_PEER_LOST);
    if (withdrawn)
        record->len = state->put_len;
    else if (state->step == FCX_OP_SEND || event->status)
        return false;
    else
        state->step = state->step == FCX_OP_PUT ? FCX_OP_FLUSH : FCX_OP_SEND;

    struct fcx_op op = {.code = FCX_OP_FLUSH, .rkey = &remote->rkey};
    if (state->step == FCX_OP_SEND)
        op = (struct fcx_op){.code = FCX_OP_SEND, .tag = state->notice_tag | ep->envelope};
    fcx_list_remove(&record->link);
    fcx_list_append(&ep->core.flight, &record->link);
    fcx_set_phase(record, FCX_AT_PROVIDER);
    int status = fcx_ep_submit(ep, record, &op);
    if (status)
        fcx_ep_finish_refused(ep, record, status);
    return true;
}

static bool finishing(struct fabctx_ep *ep, struct fcx_record *record, struct fabctx_event *event)
{
    struct fcx_ep_side *side = fcx_ep_side(record);
    if (side->one_sided.notifies && take_next_step(ep, record, event))
        return true;
    struct fabctx_remote *remote = side->escort_state;
    if (fcx_kind(record) == FCX_ATOMIC && !event->status && record->buf)
        memcpy(record->buf, &side->one_sided.words.result, record->len);
    fcx_flush_note(remote->peer, side->one_sided.serial, event->status);
    fcx_remote_drop(remote);
    return false;
}

static void escort(struct fcx_record *record, struct fabctx_remote *remote)
{
    static const struct fcx_escort ops = {.finishing = finishing};
    fcx_ep_side(record)->escort = &ops;
    fcx_ep_side(record)->escort_state = remote;
}

bool fcx_rma_resume(struct fabctx_ep *ep, struct fcx_record *record, struct fabctx_remote *remote,
                    struct fabctx_event *event)
{
    escort(record, remote);
    return finishing(ep, record, event);
}

/* From here on, flushes wait for the operation. */
static void track(struct fabctx_ep *ep, struct fcx_record *record, struct fabctx_remote *remote)
{
    fcx_ep_side(record)->one_sided.serial = ep->rma->next_serial++;
    remote->references++;
    remote->peer->outstanding++;
    remote->peer->dirty |= fcx_kind(record) == FCX_PUT;
    fcx_rma_activate(ep->rma, remote->peer);
}

struct request {
    const char *call;
    struct fabctx_remote *remote;
    struct fabctx_mem *mem;
    struct fcx_op op;
    uint32_t kind;
    unsigned access; /* that it needs */
    bool notifies;
    uint64_t notice_tag;
    struct fcx_atomic_words words;
};

static int check(struct fabctx_ep *ep, const struct request *request)
{
    const struct fabctx_remote *remote = request->remote;
    const struct fcx_op *op = &request->op;
    const char *call = request->call;
    if (!remote)
        return fcx_fail_null(call, "the remote");
    if (remote->ep != ep)
        return fcx_fail(-EINVAL, "%s: the key was imported on another endpoint; import it here",
                        call);
    if (op->offset > remote->len || op->len > remote->len - op->offset)
        return fcx_fail(-ERANGE, "%s: %zu bytes at offset %zu lie outside the peer's %zu bytes",
                        call, op->len, (size_t)op->offset, remote->len);
    if (remote->released)
        return fcx_fail(-EACCES, "%s: the peer has released this registration; get a new key",
                        call);
    unsigned lacking = request->access & ~remote->access;
    if (lacking)
        return fcx_fail(-EACCES, "%s: the peer registered this memory without %s", call,
                        lacking & FABCTX_MEM_REMOTE_WRITE ? "FABCTX_MEM_REMOTE_WRITE"
                                                          : "FABCTX_MEM_REMOTE_READ");
    if (request->kind == FCX_ATOMIC && (remote->addr + op->offset) % op->len)
        return fcx_fail(
            -EINVAL,
            "%s: the word at offset %zu is misaligned; its address must be a multiple of %zu", call,
            (size_t)op->offset, op->len);
    if (request->kind == FCX_ATOMIC && (unsigned)op->atomic > FABCTX_COMPARE_SWAP)
        return fcx_fail(-EINVAL, "%s: %d is no enum fabctx_atomic_op", call, (int)op->atomic);
    int status = request->kind == FCX_ATOMIC ? 0 : fcx_ep_check_buffer(ep, call, op->buf, op->len);
    if (status || (request->notifies && (status = fcx_ep_check_tag(ep, call, request->notice_tag))))
        return status;
    return fcx_ep_check_peer(ep, call, remote->peer->id);
}

static int submit(struct fabctx_ep *ep, struct fcx_record *record, struct request *request)
{
    struct fcx_op *op = &request->op;
    struct fcx_ep_side *side = fcx_ep_side_of(ep, record);
    if (!side)
        return -ENOMEM;
    side->one_sided.step = op->code;
    side->one_sided.notifies = request->notifies;
    side->one_sided.notice_tag = request->notice_tag;
    op->rkey = &request->remote->rkey;
    if (request->kind == FCX_ATOMIC) {
        side->one_sided.words = request->words;
        op->buf = &side->one_sided.words;
    } else {
        side->one_sided.put_len = op->len;
    }

    /* An atomic's registration must cover all its words, and its length is that of one. */
    size_t len = op->len;
    op->len = request->kind == FCX_ATOMIC ? sizeof(request->words) : len;
    int status = fcx_ep_cover(ep, record, op, request->mem);
    op->len = len;
    if (status)
        return status;
    escort(record, request->remote);
    if (!len)
        fcx_ep_finish(ep, record, 0);
    else if (request->remote->access & FABCTX_MEM_UNCACHED)
        status = fcx_revocable_submit(request->remote, record, op);
    else
        status = fcx_ep_submit(ep, record, op);
    if (!status)
        track(ep, record, request->remote);
    return status;
}

static int post(struct fabctx_ep *ep, struct fabctx_req *req, struct request *request)
{
    struct fcx_record *record = fcx_record_of(req);
    int status =
        fcx_ep_require(ep, request->call, request->kind == FCX_ATOMIC ? FABCTX_ATOMIC : FABCTX_RMA);
    if (status)
        return status;
    fcx_lock(&ep->core);
    if (!(status = fcx_admit(&ep->core, request->call, req)) && !(status = check(ep, request)) &&
        !(status =
              fcx_ep_begin(ep, record, request->kind, request->remote->peer->id, &request->op)))
        status = fcx_ep_end_post(ep, record, submit(ep, record, request));
    return fcx_leave(&ep->core, status);
}

static struct request put_request(const char *call, struct fabctx_remote *remote, size_t offset,
                                  const void *buf, size_t len, struct fabctx_mem *mem)
{
    return (struct request){
        .call = call,
        .remote = remote,
        .mem = mem,
        .op = {.code = FCX_OP_PUT, .buf = (void *)buf, .len = len, .offset = offset},
        .kind = FCX_PUT,
        .access = FABCTX_MEM_REMOTE_WRITE};
}

static FCX_SAME_ARGUMENTS int put_carefully(struct fabctx_ep *ep, struct fabctx_remote *remote,
                                            size_t offset, const void *buf, size_t len,
                                            struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct request request = put_request("fabctx_put", remote, offset, buf, len, mem);
    return post(ep, req, &request);
}

/* Whether a post may take a hot path, given that its arguments are sound. */
FCX_INLINE bool is_plain(const struct fabctx_ep *ep, const struct fabctx_remote *remote,
                         size_t offset, size_t len, unsigned access, struct fabctx_req *req)
{
    return ep && req && fcx_record_of(req)->state == ep->gate && remote && remote->ep == ep &&
           offset <= remote->len && len - 1 < remote->len - offset &&
           (remote->hot_access & access) == access &&
           !ep->peers.table[remote->peer->id].obstacles && ep->core.sides.free;
}

/* The end of a hot post whose record is in flight. It comes after the transport's call, while the
 * operation travels. */
static int after_hot_post(struct fcx_record *record, struct fabctx_remote *remote,
                          struct fcx_op *op, int result)
{
    struct fabctx_ep *ep = remote->ep;
    fcx_ep_side_of(ep, record)->one_sided.notifies = false;
    if (result == FCX_DONE)
        fcx_ep_finish(ep, record, 0);
    else if (result < 0 &&
             (result = fcx_ep_end_post(ep, record, fcx_ep_refused(ep, record, op, result))))
        return result;
    escort(record, remote);
    track(ep, record, remote);
    return 0;
}

static FCX_OUT_OF_LINE int put_later(struct fcx_record *record, struct fabctx_remote *remote,
                                     size_t offset, int result)
{
    struct fcx_op op = {.code = FCX_OP_PUT,
                        .buf = record->buf,
                        .len = record->len,
                        .rkey = &remote->rkey,
                        .offset = offset};
    fcx_ep_accept(remote->ep, record, FCX_PUT, false);
    return after_hot_post(record, remote, &op, result);
}

int fabctx_put(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset, const void *buf,
               size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    /* A peer that is dirty is also active, and the careful path makes it both. */
    if (fcx_unlikely(!is_plain(ep, remote, offset, len, FABCTX_MEM_REMOTE_WRITE, req) || mem ||
                     !buf || len > ep->max_message || !remote->peer->dirty))
        return put_carefully(ep, remote, offset, buf, len, mem, req);

    fcx_ep_note_arguments(ep, record, remote->peer->id, 0, buf, len);
    int result = ep->transport->ops.put(ep->transport, &remote->rkey, offset, buf, len, req);
    if (result != FCX_DONE)
        return put_later(record, remote, offset, result);
    fcx_ep_accept(remote->ep, record, FCX_PUT, true);
    return 0;
}

int fabctx_put_notify(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                      const void *buf, size_t len, struct fabctx_mem *mem, uint64_t tag,
                      struct fabctx_req *req)
{
    struct request request = put_request(__func__, remote, offset, buf, len, mem);
    request.notifies = true;
    request.notice_tag = tag;
    return post(ep, req, &request);
}

int fabctx_get(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset, void *buf,
               size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    return post(
        ep, req,
        &(struct request){.call = __func__,
                          .remote = remote,
                          .mem = mem,
                          .op = {.code = FCX_OP_GET, .buf = buf, .len = len, .offset = offset},
                          .kind = FCX_GET,
                          .access = FABCTX_MEM_REMOTE_READ});
}

#define ATOMIC_ACCESS (FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE)

/* `op->buf` is where the result goes. */
FCX_INLINE int post_atomic(struct fabctx_ep *ep, const char *call, struct fabctx_remote *remote,
                           struct fcx_op *op, const struct fcx_atomic_words *words,
                           struct fabctx_req *req)
{
    op->code = FCX_OP_ATOMIC;
    if (op->atomic == FABCTX_ADD)
        op->buf = NULL;
    if (fcx_unlikely(!is_plain(ep, remote, op->offset, op->len, ATOMIC_ACCESS, req) ||
                     !(ep->features & FABCTX_ATOMIC) || (remote->addr + op->offset) % op->len ||
                     (unsigned)op->atomic > FABCTX_COMPARE_SWAP))
        return post(ep, req,
                    &(struct request){.call = call,
                                      .remote = remote,
                                      .op = *op,
                                      .kind = FCX_ATOMIC,
                                      .access = ATOMIC_ACCESS,
                                      .words = *words});

    struct fcx_record *record = fcx_record_of(req);
    fcx_ep_note_arguments(ep, record, remote->peer->id, 0, op->buf, op->len);
    fcx_ep_accept(ep, record, FCX_ATOMIC, false);
    struct fcx_ep_side *side = fcx_ep_side_of(ep, record);
    side->one_sided.words = *words;
    op->buf = &side->one_sided.words;
    op->handle = remote->rkey.handle;
    op->rkey = &remote->rkey;
    return after_hot_post(record, remote, op, ep->transport->ops.post(ep->transport, op, req));
}

int fabctx_atomic64(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                    enum fabctx_atomic_op op, uint64_t operand, uint64_t compare, uint64_t *result,
                    struct fabctx_req *req)
{
    return post_atomic(
        ep, __func__, remote,
        &(struct fcx_op){.atomic = op, .buf = result, .len = sizeof(*result), .offset = offset},
        &(struct fcx_atomic_words){.operand.u64 = operand, .compare.u64 = compare}, req);
}

int fabctx_atomic32(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                    enum fabctx_atomic_op op, uint32_t operand, uint32_t compare, uint32_t *result,
                    struct fabctx_req *req)
{
    return post_atomic(
        ep, __func__, remote,
        &(struct fcx_op){.atomic = op, .buf = result, .len = sizeof(*result), .offset = offset},
        &(struct fcx_atomic_words){.operand.u32 = operand, .compare.u32 = compare}, req);
}
