/* Put, get and atomics. */
#include "rma/rma.h"

#include "core/error.h"
#include "memory/domain.h"

#include <fabctx/mem.h>

#include <string.h>

/* A put that notifies has three steps: the put, a flush, and an empty send. Returns whether it has
 * posted another. */
static FCX_OUT_OF_LINE bool take_next_step(struct fabctx_ep *ep, struct fcx_record *record,
                                           struct fabctx_event *event)
{
    struct fcx_rma_op *state = fcx_rma_op(record);
    /* Once the bytes are on their way it is too late to cancel. So a later step that a cancel or a
     * time-out took out of the backlog is posted again. */
    bool withdrawn = event->status == -ECANCELED && state->step != FCX_OP_PUT &&
                     fcx_ep_transport(ep) && !(record->state & FCX_PEER_LOST);
    if (withdrawn)
        record->len = state->put_len;
    else if (state->step == FCX_OP_SEND || event->status)
        return false;
    else
        state->step = state->step == FCX_OP_PUT && !state->staged ? FCX_OP_FLUSH : FCX_OP_SEND;

    if (state->step == FCX_OP_SEND)
        fcx_ep_continue_with_notice(ep, record, state->notify_tag);
    else
        fcx_ep_continue(ep, record,
                        &(struct fcx_op){.code = FCX_OP_FLUSH, .rkey = &state->remote->rkey});
    return true;
}

static bool before_complete(struct fabctx_ep *ep, struct fcx_record *record,
                            struct fabctx_event *event)
{
    struct fcx_rma_op *state = fcx_rma_op(record);
    if (state->notifies && take_next_step(ep, record, event))
        return true;
    if (fcx_unlikely(state->staged && event->status == -EACCES))
        fcx_remote_note_release(state->remote, record);
    /* Running kernels must see the data. A GPU that cannot flush leaves that to later ones. */
    if (fcx_unlikely(state->flush_gpu >= 0) && !event->status)
        fcx_ep_attrs(ep)->domain->cache.device->flush_writes(state->flush_gpu);
    if (fcx_kind(record) == FCX_ATOMIC && !event->status && record->buf)
        memcpy(record->buf, &state->words.result, record->len);
    /* A time-out cannot withdraw a notice, so it must not be named as the cause of its failure. */
    if (state->notifies && state->step != FCX_OP_PUT)
        fcx_record_clear(record, FCX_TIMED_OUT);
    fcx_flush_op_finished(state->remote->peer, state->serial,
                          fcx_reported_status(record, event->status));
    fcx_remote_drop(state->remote);
    return false;
}

const struct fcx_op_hooks fcx_rma_hooks = {.before_complete = before_complete};

/* From here on, flushes wait for the operation. */
static void track(struct fabctx_ep *ep, struct fcx_record *record, struct fabctx_remote *remote)
{
    struct fcx_rma *rma = fcx_rma_of(ep);
    fcx_rma_op(record)->remote = remote;
    fcx_rma_op(record)->serial = rma->next_serial++;
    remote->references++;
    remote->peer->outstanding++;
    remote->peer->dirty |= fcx_kind(record) == FCX_PUT && !fcx_rma_op(record)->staged;
    fcx_list_append_once(&rma->active, &remote->peer->active);
}

/* The arguments of any of the public calls. */
struct post_args {
    const char *call;
    struct fabctx_remote *remote;
    struct fabctx_mem *mem;
    struct fcx_op op;
    uint32_t kind;
    unsigned access; /* that it needs */
    bool notifies;
    uint64_t notify_tag;
    struct fcx_atomic_words words;
};

static int check(struct fabctx_ep *ep, const struct post_args *args)
{
    const struct fabctx_remote *remote = args->remote;
    const struct fcx_op *op = &args->op;
    const char *call = args->call;
    if (remote->ep != ep)
        return fcx_fail(-EINVAL, "%s: the key was imported on another endpoint; import it here",
                        call);
    if (op->offset > remote->len || op->len > remote->len - op->offset)
        return fcx_fail(-ERANGE, "%s: %zu bytes at offset %zu lie outside the peer's %zu bytes",
                        call, op->len, (size_t)op->offset, remote->len);
    if (remote->released)
        return fcx_fail(-EACCES, "%s: the peer has released this registration; get a new key",
                        call);
    unsigned lacking = args->access & ~remote->access;
    if (lacking)
        return fcx_fail(-EACCES, "%s: the peer registered this memory without %s", call,
                        lacking & FABCTX_MEM_REMOTE_WRITE ? "FABCTX_MEM_REMOTE_WRITE"
                                                          : "FABCTX_MEM_REMOTE_READ");
    if (args->kind == FCX_ATOMIC && remote->staged_only)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: the word is in GPU memory that %s cannot reach, and only puts and "
                        "gets are staged; keep it in host memory",
                        call, fcx_ep_attrs(ep)->fabric->provider);
    if (args->kind == FCX_ATOMIC && (remote->addr + op->offset) % op->len)
        return fcx_fail(
            -EINVAL,
            "%s: the word at offset %zu is misaligned; its address must be a multiple of %zu", call,
            (size_t)op->offset, op->len);
    if (args->kind == FCX_ATOMIC && (unsigned)op->atomic > FABCTX_COMPARE_SWAP)
        return fcx_fail(-EINVAL, "%s: %d is no enum fabctx_atomic_op", call, (int)op->atomic);
    int status = args->kind == FCX_ATOMIC ? 0 : fcx_ep_check_buffer(ep, call, op->buf, op->len);
    if (!status && args->notifies)
        status = fcx_ep_check_tag(ep, call, args->notify_tag);
    return status ? status : fcx_ep_check_peer(ep, call, remote->peer->id);
}

static int submit(struct fabctx_ep *ep, struct fcx_record *record, struct post_args *args)
{
    struct fcx_op *op = &args->op;
    struct fcx_rma_op *state = fcx_ep_get_op_slot(ep, record);
    if (!state)
        return -ENOMEM;
    state->step = op->code;
    state->notifies = args->notifies;
    state->notify_tag = args->notify_tag;
    op->rkey = &args->remote->rkey;
    if (args->kind == FCX_ATOMIC) {
        state->words = args->words;
        op->buf = &state->words;
    } else {
        state->put_len = op->len;
    }

    /* An atomic's registration must cover all its words, and its length is that of one. */
    size_t len = op->len;
    op->len = args->kind == FCX_ATOMIC ? sizeof(args->words) : len;
    int status = args->remote->staged_only ? 0 : fcx_ep_get_mr(ep, record, op, args->mem);
    op->len = len;
    state->staged =
        args->remote->staged_only || (status == -EOPNOTSUPP && args->remote->staging_id);
    state->flush_gpu =
        op->on_device && args->kind == FCX_GET ? fcx_ep_held_mem(record)->entry->memory.gpu : -1;
    if (status && !state->staged)
        return status;
    fcx_ep_set_hooks(record, &fcx_rma_hooks);
    if (!len)
        fcx_ep_finish(ep, record, 0);
    else if (state->staged)
        status = fcx_ep_submit_staged(ep, record, op, args->mem, args->remote->staging_id);
    else if (args->remote->access & FABCTX_MEM_UNCACHED)
        status = fcx_revocable_submit(args->remote, record, op);
    else
        status = fcx_ep_submit(ep, record, op);
    if (!status)
        track(ep, record, args->remote);
    return status;
}

static int post(struct fabctx_ep *ep, struct fabctx_req *req, struct post_args *args)
{
    struct fcx_record *record = fcx_record_of(req);
    int status =
        fcx_ep_require(ep, args->call, args->kind == FCX_ATOMIC ? FABCTX_ATOMIC : FABCTX_RMA);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    status = fcx_check_post(fcx_ep_core(ep), args->call, req);
    if (!status)
        status = args->remote ? check(ep, args) : fcx_fail_null(args->call, "the remote");
    if (!status)
        status = fcx_ep_begin(ep, record, args->kind, args->remote->peer->id, &args->op);
    if (!status)
        status = fcx_ep_end_post(ep, record, submit(ep, record, args));
    return fcx_end_call(fcx_ep_core(ep), status);
}

static struct post_args put_args(const char *call, struct fabctx_remote *remote, size_t offset,
                                 const void *buf, size_t len, struct fabctx_mem *mem)
{
    return (struct post_args){
        .call = call,
        .remote = remote,
        .mem = mem,
        .op = {.code = FCX_OP_PUT, .buf = (void *)buf, .len = len, .offset = offset},
        .kind = FCX_PUT,
        .access = FABCTX_MEM_REMOTE_WRITE};
}

static FCX_SAME_ARGUMENTS int put_slow(struct fabctx_ep *ep, struct fabctx_remote *remote,
                                       size_t offset, const void *buf, size_t len,
                                       struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct post_args args = put_args("fabctx_put", remote, offset, buf, len, mem);
    return post(ep, req, &args);
}

/* Whether a post may take a fast path. An operation's slot must be free, since it is taken only
 * after the transport's call, when it is too late to fail. `len - 1` rules out length 0. */
FCX_INLINE bool is_plain(struct fabctx_ep *ep, const struct fabctx_remote *remote, size_t offset,
                         size_t len, unsigned access, struct fabctx_req *req)
{
    return ep && fcx_fast_path_open(fcx_ep_core(ep), FCX_NEEDS_ENVELOPE | FCX_NEEDS_MATCHER) &&
           fcx_plain_idle(req) && remote && remote->ep == ep && offset <= remote->len &&
           len - 1 < remote->len - offset && (remote->fast_access & access) == access &&
           !fcx_ep_peer(ep, remote->peer->id)->flags && fcx_ep_has_free_op_slot(ep);
}

/* The bookkeeping of a fast post whose record is in flight. It comes after the transport's call,
 * so that it overlaps with the operation's latency. */
static int after_fast_post(struct fcx_record *record, struct fabctx_remote *remote,
                           struct fcx_op *op, int result)
{
    struct fabctx_ep *ep = remote->ep;
    struct fcx_rma_op *state = fcx_ep_get_op_slot(ep, record);
    state->notifies = state->staged = false;
    state->flush_gpu = -1;
    if (result == FCX_DONE)
        fcx_ep_finish(ep, record, 0);
    int status = result < 0 ? fcx_ep_refused(ep, record, op, result) : 0;
    if (status)
        return status;
    fcx_ep_set_hooks(record, &fcx_rma_hooks);
    track(ep, record, remote);
    return 0;
}

static FCX_OUT_OF_LINE int put_unfinished(struct fcx_record *record, struct fabctx_remote *remote,
                                          size_t offset, int result)
{
    struct fcx_op op = {.code = FCX_OP_PUT,
                        .buf = record->buf,
                        .len = record->len,
                        .rkey = &remote->rkey,
                        .offset = offset};
    fcx_ep_begin_plain(fcx_ep_core(remote->ep), record, FCX_PUT, false);
    return after_fast_post(record, remote, &op, result);
}

int fabctx_put(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset, const void *buf,
               size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    /* A put that finishes at once is not tracked, so its peer must be dirty and active already. */
    if (fcx_unlikely(!is_plain(ep, remote, offset, len, FABCTX_MEM_REMOTE_WRITE, req) || mem ||
                     !buf || len > fcx_ep_attrs(ep)->max_message || !remote->peer->dirty))
        return put_slow(ep, remote, offset, buf, len, mem, req);

    fcx_ep_store_arguments(ep, record, remote->peer->id, 0, buf, len);
    int result =
        fcx_ep_transport(ep)->ops.put(fcx_ep_transport(ep), &remote->rkey, offset, buf, len, req);
    if (result != FCX_DONE)
        return put_unfinished(record, remote, offset, result);
    fcx_ep_begin_plain(fcx_ep_core(remote->ep), record, FCX_PUT, true);
    return 0;
}

int fabctx_put_notify(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset,
                      const void *buf, size_t len, struct fabctx_mem *mem, uint64_t tag,
                      struct fabctx_req *req)
{
    struct post_args args = put_args(__func__, remote, offset, buf, len, mem);
    args.notifies = true;
    args.notify_tag = tag;
    return post(ep, req, &args);
}

int fabctx_get(struct fabctx_ep *ep, struct fabctx_remote *remote, size_t offset, void *buf,
               size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    return post(
        ep, req,
        &(struct post_args){.call = __func__,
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
                     !(fcx_ep_attrs(ep)->features & FABCTX_ATOMIC) ||
                     (remote->addr + op->offset) % op->len ||
                     (unsigned)op->atomic > FABCTX_COMPARE_SWAP))
        return post(ep, req,
                    &(struct post_args){.call = call,
                                        .remote = remote,
                                        .op = *op,
                                        .kind = FCX_ATOMIC,
                                        .access = ATOMIC_ACCESS,
                                        .words = *words});

    struct fcx_record *record = fcx_record_of(req);
    fcx_ep_store_arguments(ep, record, remote->peer->id, 0, op->buf, op->len);
    fcx_ep_begin_plain(fcx_ep_core(ep), record, FCX_ATOMIC, false);
    struct fcx_rma_op *state = fcx_ep_get_op_slot(ep, record);
    state->words = *words;
    op->buf = &state->words;
    op->handle = remote->rkey.handle;
    op->rkey = &remote->rkey;
    return after_fast_post(record, remote, op,
                           fcx_ep_transport(ep)->ops.post(fcx_ep_transport(ep), op, req));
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
