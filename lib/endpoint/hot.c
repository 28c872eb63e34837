/* The hot paths of tagged send and receive. Each is a template whose variants decide nothing that
 * open could decide, and each leaves all but the common case to the careful path. */
#include "endpoint/endpoint.h"

#include "core/error.h"

#include <rdma/fi_tagged.h>

enum route {
    THROUGH_VTABLE,
    TRACED, /* through the vtable, too */
    DIRECT, /* only where tags have all 64 bits, and so no envelope */
    DIRECT_INJECTING,
    DIRECT_SPILLING
};

/* In these, the record is in flight and has kept the arguments, so that no register had to. */
static int translate(const struct fabctx_ep *ep, const char *direct_call, ssize_t result)
{
    return direct_call ? ep->transport->inline_calls.refusal(ep->transport, direct_call, result)
                       : (int)result;
}

static FCX_OUT_OF_LINE int send_refused(struct fcx_record *record, ssize_t result,
                                        const char *direct_call)
{
    struct fabctx_ep *ep = fcx_ep_of(record->owner);
    struct fcx_op op = {.code = FCX_OP_SEND,
                        .tag = record->tag | ep->envelope,
                        .buf = record->buf,
                        .len = record->len};
    /* An inject was taken for done. */
    fcx_list_remove(&record->link);
    fcx_ep_accept(ep, record, FCX_SEND, false);
    return fcx_ep_end_post(ep, record,
                           fcx_ep_refused(ep, record, &op, translate(ep, direct_call, result)));
}

static FCX_OUT_OF_LINE int recv_refused(struct fcx_record *record, ssize_t result,
                                        const char *direct_call)
{
    struct fabctx_ep *ep = fcx_ep_of(record->owner);
    uint64_t envelope = record->peer == FCX_NO_PEER ? 0 : fcx_ep_envelope_of(ep, record->peer);
    struct fcx_op op = {.code = FCX_OP_RECV,
                        .tag = record->tag | envelope,
                        .ignore = ep->last_ignore,
                        .buf = record->buf,
                        .len = record->len};
    return fcx_ep_end_post(ep, record,
                           fcx_ep_refused(ep, record, &op, translate(ep, direct_call, result)));
}

/* The checks that send and receive share. */
FCX_INLINE bool is_plain(const struct fabctx_ep *ep, uint64_t tag, const void *buf, size_t len,
                         const size_t *limit, const struct fabctx_mem *mem, struct fabctx_req *req,
                         enum route route)
{
    if (fcx_unlikely(!req) || fcx_unlikely(fcx_record_of(req)->state != FCX_PLAIN_IDLE) ||
        fcx_unlikely(mem) || fcx_unlikely(len > *limit) ||
        (route < DIRECT && fcx_unlikely(tag > ep->tag_mask)))
        return false;
    if (fcx_likely(buf))
        return true;
    /* Keeps the compiler from testing the length first, which costs the common case a branch. */
    __asm__ volatile("");
    return !len;
}

FCX_INLINE int send_hot(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                        size_t len, struct fabctx_mem *mem, struct fabctx_req *req,
                        enum route route)
{
    struct fcx_record *record = fcx_record_of(req);
    if (!is_plain(ep, tag, buf, len, &ep->max_hot_send, mem, req, route) ||
        fcx_unlikely(to >= ep->peers.count) || fcx_unlikely(ep->peers.table[to].obstacles))
        return fcx_ep_send_carefully(ep, to, tag, buf, len, mem, req);

    uint64_t handle = ep->peers.table[to].handle;
    fcx_ep_note_arguments(ep, record, to, tag, buf, len);
    if (route >= DIRECT) {
        ssize_t result;
        if (route == DIRECT_INJECTING && len < ep->inject_limit) {
            fcx_ep_accept(ep, record, FCX_SEND, true);
            result = fi_tinject(ep->direct_ep, buf, len, handle, tag);
        } else {
            fcx_ep_accept(ep, record, FCX_SEND, false);
            result = fi_tsend(ep->direct_ep, buf, len, NULL, handle, tag, req);
        }
        return fcx_likely(!result) ? 0 : send_refused(record, result, "a send");
    }

    if (route == TRACED)
        fcx_trace_add(ep->core.trace, record, FCX_TRACE_POST, 0);
    int result = ep->transport->ops.send(ep->transport, handle, tag | ep->envelope, buf, len, req);
    if (result == FCX_DONE) {
        fcx_ep_accept(fcx_ep_of(record->owner), record, FCX_SEND, true);
        return 0;
    }
    fcx_ep_accept(fcx_ep_of(record->owner), record, FCX_SEND, false);
    return fcx_likely(!result) ? 0 : send_refused(record, result, NULL);
}

/* Without `enveloped`, no receive names its sender. */
FCX_INLINE int recv_hot(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                        void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req,
                        enum route route, bool enveloped)
{
    struct fcx_record *record = fcx_record_of(req);
    if (!is_plain(ep, tag, buf, len, &ep->max_message, mem, req, route) ||
        fcx_unlikely(ignore & ep->forbidden_ignore) ||
        (from != FABCTX_PEER_ANY &&
         fcx_unlikely(!enveloped || !ep->hot_directed || from >= ep->peers.count ||
                      ep->peers.table[from].obstacles & FCX_PEER_GONE)))
        return fcx_ep_recv_carefully(ep, from, tag, ignore, buf, len, mem, req);

    fcx_ep_note_arguments(ep, record, from, tag, buf, len);
    fcx_ep_accept(ep, record, FCX_RECV, false);
    if (route == TRACED)
        fcx_trace_add(ep->core.trace, record, FCX_TRACE_POST, 0);
    if (route < DIRECT)
        ignore &= ep->tag_mask;
    if (enveloped && from == FABCTX_PEER_ANY)
        ignore |= ep->envelope_mask;
    else if (enveloped)
        tag |= fcx_ep_envelope_of(ep, from);
    ep->last_ignore = ignore;

    ssize_t result;
    if (route == DIRECT) {
        result = fi_trecv(ep->direct_ep, buf, len, NULL, FI_ADDR_UNSPEC, tag, ignore, req);
    } else if (route == DIRECT_SPILLING) {
        ep->pieces[0] = (struct iovec){buf, len};
        result = fi_trecvv(ep->direct_ep, ep->pieces, NULL, 2, FI_ADDR_UNSPEC, tag, ignore, req);
    } else {
        result = ep->transport->ops.recv(ep->transport, tag, ignore, buf, len, req);
    }
    return fcx_likely(!result) ? 0
                               : recv_refused(record, result, route >= DIRECT ? "a receive" : NULL);
}

#define SEND_VARIANT(name, route)                                                                  \
    static int name(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,           \
                    size_t len, struct fabctx_mem *mem, struct fabctx_req *req)                    \
    {                                                                                              \
        return send_hot(ep, to, tag, buf, len, mem, req, route);                                   \
    }

#define RECV_VARIANT(name, route, enveloped)                                                       \
    static int name(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,         \
                    void *buf, size_t len, struct fabctx_mem *mem, struct fabctx_req *req)         \
    {                                                                                              \
        return recv_hot(ep, from, tag, ignore, buf, len, mem, req, route, enveloped);              \
    }

SEND_VARIANT(send_through_vtable, THROUGH_VTABLE)
SEND_VARIANT(send_traced, TRACED)
SEND_VARIANT(send_direct, DIRECT)
SEND_VARIANT(send_injecting, DIRECT_INJECTING)
RECV_VARIANT(recv_through_vtable, THROUGH_VTABLE, false)
RECV_VARIANT(recv_enveloped, THROUGH_VTABLE, true)
RECV_VARIANT(recv_traced, TRACED, true)
RECV_VARIANT(recv_direct, DIRECT, false)
RECV_VARIANT(recv_spilling, DIRECT_SPILLING, false)

void fcx_ep_choose_paths(struct fabctx_ep *ep)
{
    bool careful = ep->core.closing || ep->fabric->local_mr || ep->features & FABCTX_DEVICE;
    bool direct = ep->direct_ep && ep->tag_mask == UINT64_MAX;
    ep->gate = careful ? FCX_GATE_SHUT : ep->core.gate;
    if (careful)
        ep->send = fcx_ep_send_carefully;
    else if (ep->core.trace)
        ep->send = send_traced;
    else if (direct)
        ep->send = ep->inject_limit ? send_injecting : send_direct;
    else
        ep->send = send_through_vtable;

    if (careful || !fcx_list_empty(&ep->recv_backlog))
        ep->recv = fcx_ep_recv_carefully;
    else if (ep->core.trace)
        ep->recv = recv_traced;
    else if (ep->envelope_mask)
        ep->recv = recv_enveloped;
    else if (direct)
        ep->recv = ep->pieces[1].iov_len ? recv_spilling : recv_direct;
    else
        ep->recv = recv_through_vtable;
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
    return ep->send(ep, to, tag, buf, len, mem, req);
}

int fabctx_recv(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore, void *buf,
                size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    if (fcx_unlikely(!ep))
        return no_endpoint(__func__);
    return ep->recv(ep, from, tag, ignore, buf, len, mem, req);
}
