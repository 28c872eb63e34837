/* The fast paths of tagged send and receive. Each is one inline function, compiled into a variant
 * for each route, so that nothing which open can decide is tested again. All but the common case
 * goes to the slow path in tagged.c. */
#include "endpoint/private.h"

#include "core/error.h"

#include <rdma/fi_tagged.h>

enum route {
    THROUGH_VTABLE,
    TRACED, /* through the vtable, too */
    /* The rest call libfabric inline. They serve only where the user's tag has all 64 bits. */
    INLINE,
    INLINE_INJECTING,
    INLINE_SPILLING
};

/* In the next three, the record is in flight and has the arguments. `inline_call` names the call if
 * `result` is libfabric's, and is NULL if it is the transport's. */
static int refused(struct fcx_record *record, struct fcx_op *op, ssize_t result,
                   const char *inline_call)
{
    struct fabctx_ep *ep = fcx_ep_of(record->owner);
    struct fcx_transport *transport = ep->base.transport;
    op->buf = record->buf;
    op->len = record->len;
    if (inline_call)
        result = transport->inline_calls.refusal(transport, inline_call, result);
    return fcx_ep_refused(ep, record, op, (int)result);
}

static FCX_OUT_OF_LINE int send_refused(struct fcx_record *record, ssize_t result,
                                        const char *inline_call)
{
    struct fabctx_ep *ep = fcx_ep_of(record->owner);
    struct fcx_op op = {.code = FCX_OP_SEND,
                        .tag = fcx_tag_to_send(&ep->base.attrs.tags, record->tag)};
    /* An inject's record was made READY before the call, in the hope that it would succeed. */
    fcx_record_move(record, FCX_AT_PROVIDER, &ep->base.core.flight);
    return refused(record, &op, result, inline_call);
}

static FCX_OUT_OF_LINE int recv_refused(struct fcx_record *record, ssize_t result,
                                        const char *inline_call)
{
    struct fabctx_ep *ep = fcx_ep_of(record->owner);
    struct fcx_op op = {.code = FCX_OP_RECV, .tag = record->tag, .ignore = ep->fast.last_ignore};
    if (record->peer != FCX_NO_PEER)
        op.tag =
            fcx_tag_from_rank(&ep->base.attrs.tags, op.tag, fcx_ep_peer(ep, record->peer)->rank);
    return refused(record, &op, result, inline_call);
}

/* The checks that send and receive share. */
FCX_INLINE bool is_plain(const struct fabctx_ep *ep, uint64_t tag, const void *buf, size_t len,
                         const size_t *limit, const struct fabctx_mem *mem, struct fabctx_req *req,
                         enum route route)
{
    if (!fcx_plain_idle(req) || fcx_unlikely(mem) || fcx_unlikely(len > *limit) ||
        (route < INLINE && fcx_unlikely(tag > ep->base.attrs.tags.user_mask)))
        return false;
    if (fcx_likely(buf))
        return true;
    /* Keeps the compiler from testing the length first, which costs the common case a branch. */
    __asm__ volatile("");
    return !len;
}

FCX_INLINE int send_fast(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                         size_t len, struct fabctx_mem *mem, struct fabctx_req *req,
                         enum route route)
{
    struct fcx_record *record = fcx_record_of(req);
    if (!is_plain(ep, tag, buf, len, &ep->fast.max_send, mem, req, route) ||
        fcx_unlikely(to >= ep->base.peers.count) || fcx_unlikely(ep->base.peers.table[to].flags))
        return fcx_ep_send_slow(ep, to, tag, buf, len, mem, req);

    uint64_t handle = ep->base.peers.table[to].handle;
    fcx_ep_store_arguments(ep, record, to, tag, buf, len);
    if (route >= INLINE) {
        ssize_t result;
        if (route == INLINE_INJECTING && len < ep->fast.inject_limit) {
            fcx_ep_begin_plain(&ep->base.core, record, FCX_SEND, true);
            result = fi_tinject(ep->fast.inline_ep, buf, len, handle, tag);
        } else {
            fcx_ep_begin_plain(&ep->base.core, record, FCX_SEND, false);
            result = fi_tsend(ep->fast.inline_ep, buf, len, NULL, handle, tag, req);
        }
        return fcx_likely(!result) ? 0 : send_refused(record, result, "a send");
    }

    if (route == TRACED)
        fcx_trace_add(ep->base.core.trace, record, FCX_TRACE_POST, 0);
    int result = ep->base.transport->ops.send(
        ep->base.transport, handle, fcx_tag_to_send(&ep->base.attrs.tags, tag), buf, len, req);
    /* The owner is read back from the record, so that `ep` need not survive the call. */
    if (result == FCX_DONE) {
        fcx_ep_begin_plain(record->owner, record, FCX_SEND, true);
        return 0;
    }
    fcx_ep_begin_plain(record->owner, record, FCX_SEND, false);
    return fcx_likely(!result) ? 0 : send_refused(record, result, NULL);
}

/* Without `enveloped`, no receive names its sender. */
FCX_INLINE int recv_fast(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                         void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req,
                         enum route route, bool enveloped)
{
    struct fcx_record *record = fcx_record_of(req);
    if (!is_plain(ep, tag, buf, len, &ep->base.attrs.max_message, mem, req, route) ||
        fcx_unlikely(ignore & ep->base.attrs.tags.forbidden_ignore) ||
        (from != FABCTX_PEER_ANY &&
         fcx_unlikely(!enveloped || !ep->fast.directed || from >= ep->base.peers.count ||
                      ep->base.peers.table[from].flags & FCX_PEER_GONE)))
        return fcx_ep_recv_slow(ep, from, tag, ignore, buf, len, mem, req);

    fcx_ep_store_arguments(ep, record, from, tag, buf, len);
    fcx_ep_begin_plain(&ep->base.core, record, FCX_RECV, false);
    if (route == TRACED)
        fcx_trace_add(ep->base.core.trace, record, FCX_TRACE_POST, 0);
    if (route < INLINE)
        ignore = fcx_tag_ignore(&ep->base.attrs.tags, ignore, enveloped && from == FABCTX_PEER_ANY);
    if (enveloped && from != FABCTX_PEER_ANY)
        tag = fcx_tag_from_rank(&ep->base.attrs.tags, tag, fcx_ep_peer(ep, from)->rank);
    ep->fast.last_ignore = ignore;

    ssize_t result;
    if (route == INLINE) {
        result = fi_trecv(ep->fast.inline_ep, buf, len, NULL, FI_ADDR_UNSPEC, tag, ignore, req);
    } else if (route == INLINE_SPILLING) {
        ep->fast.pieces[0] = (struct iovec){buf, len};
        result = fi_trecvv(ep->fast.inline_ep, ep->fast.pieces, NULL, 2, FI_ADDR_UNSPEC, tag,
                           ignore, req);
    } else {
        result = ep->base.transport->ops.recv(ep->base.transport, tag, ignore, buf, len, req);
    }
    return fcx_likely(!result) ? 0
                               : recv_refused(record, result, route >= INLINE ? "a receive" : NULL);
}

#define SEND_VARIANT(name, route)                                                                  \
    static int name(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,           \
                    size_t len, struct fabctx_mem *mem, struct fabctx_req *req)                    \
    {                                                                                              \
        return send_fast(ep, to, tag, buf, len, mem, req, route);                                  \
    }

#define RECV_VARIANT(name, route, enveloped)                                                       \
    static int name(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,         \
                    void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req)         \
    {                                                                                              \
        return recv_fast(ep, from, tag, ignore, buf, len, mem, req, route, enveloped);             \
    }

SEND_VARIANT(send_through_vtable, THROUGH_VTABLE)
SEND_VARIANT(send_traced, TRACED)
SEND_VARIANT(send_inline, INLINE)
SEND_VARIANT(send_injecting, INLINE_INJECTING)
RECV_VARIANT(recv_through_vtable, THROUGH_VTABLE, false)
RECV_VARIANT(recv_enveloped, THROUGH_VTABLE, true)
RECV_VARIANT(recv_traced, TRACED, true)
RECV_VARIANT(recv_inline, INLINE, false)
RECV_VARIANT(recv_spilling, INLINE_SPILLING, false)

static int send_locking(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                        size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    fcx_prefetch_record((uintptr_t)req);
    fcx_lock(&ep->base.core);
    return fcx_end_call(&ep->base.core, ep->fast.under_lock.send(ep, to, tag, buf, len, mem, req));
}

static int recv_locking(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                        void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    fcx_prefetch_record((uintptr_t)req);
    fcx_lock(&ep->base.core);
    return fcx_end_call(&ep->base.core,
                        ep->fast.under_lock.recv(ep, from, tag, ignore, buf, len, mem, req));
}

static bool is_open(const struct fabctx_ep *ep, unsigned handled)
{
    return fcx_fast_path_open(&ep->base.core, FCX_NEEDS_LOCK | handled) && !ep->base.core.closing;
}

static struct fcx_variants variants_for(const struct fabctx_ep *ep)
{
    const struct fcx_ep_fast *fast = &ep->fast;
    const struct fcx_layer *layer = ep->settings.interceptor;
    struct fcx_variants variants = {fcx_ep_send_slow, fcx_ep_recv_slow};
    if (layer && !(ep->base.attrs.features & FABCTX_DEVICE) &&
        is_open(ep, FCX_NEEDS_MR | FCX_NEEDS_MATCHER))
        return (struct fcx_variants){layer->class->interceptor->send,
                                     layer->class->interceptor->recv};
    if (!is_open(ep, FCX_NEEDS_TRACE | FCX_NEEDS_ENVELOPE))
        return variants;

    bool is_inline = fast->inline_ep && ep->base.attrs.tags.user_mask == UINT64_MAX;
    if (ep->base.core.trace)
        variants.send = send_traced;
    else if (is_inline)
        variants.send = fast->inject_limit ? send_injecting : send_inline;
    else
        variants.send = send_through_vtable;

    if (!fcx_list_empty(&ep->backlog.receives))
        return variants;
    if (ep->base.core.trace)
        variants.recv = recv_traced;
    else if (ep->base.attrs.tags.envelope_mask)
        variants.recv = recv_enveloped;
    else if (is_inline)
        variants.recv = fast->pieces[1].iov_len ? recv_spilling : recv_inline;
    else
        variants.recv = recv_through_vtable;
    return variants;
}

static void choose_variants(struct fabctx_ep *ep)
{
    *(ep->base.core.threads ? &ep->fast.under_lock : &ep->fast.entry) = variants_for(ep);
}

void fcx_ep_init_fast_paths(struct fabctx_ep *ep)
{
    const struct fcx_transport *transport = ep->base.transport;
    ep->fast = (struct fcx_ep_fast){
        .entry = {send_locking, recv_locking},
        .inline_ep = transport->inline_calls.ep,
        .inject_limit = transport->inline_calls.inject_limit,
        .pieces[1] = transport->inline_calls.spill,
        .max_send = ep->settings.max_arrival,
        .directed = ep->base.attrs.features & FABCTX_SOURCE && !transport->no_wildcards,
    };
    choose_variants(ep);
}

void fcx_ep_update_fast_paths(struct fabctx_ep *ep)
{
    bool always = fcx_ep_has_backlog(ep) || !fcx_list_empty(&ep->failures.failed) ||
                  !fcx_list_empty(&ep->failures.removed) || !fcx_list_empty(&ep->farewells.unsent);
    FCX_FOR_EACH_LAYER (layer, ep, progress)
        always |= !layer->class->asks_for_progress;
    ep->base.slow_work =
        (uint8_t)((ep->base.slow_work & ~FCX_WORK_ALWAYS) | (always ? FCX_WORK_ALWAYS : 0));
    choose_variants(ep);
}

void fcx_ep_limit_fast_sends(struct fabctx_ep *ep, size_t len)
{
    ep->fast.max_send = fcx_min(ep->fast.max_send, len);
}

static FCX_SAME_ARGUMENTS int no_endpoint(const char *call)
{
    return fcx_fail_null(call, "the endpoint");
}

int fabctx_send(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf, size_t len,
                struct fabctx_mem *mem, struct fabctx_req *req)
{
    if (fcx_unlikely(!ep))
        return no_endpoint(__func__);
    return ep->fast.entry.send(ep, to, tag, buf, len, mem, req);
}

int fabctx_recv(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore, void *buf,
                size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    if (fcx_unlikely(!ep))
        return no_endpoint(__func__);
    return ep->fast.entry.recv(ep, from, tag, ignore, buf, len, mem, req);
}
