/* Getting an operation to the transport, now or through a backlog. */
#include "endpoint/endpoint.h"

#include "core/error.h"
#include "memory/mem.h"

/* A receive may overtake the backlog only if it is this short, to bound the search. */
#define OVERTAKING_LIMIT 64

static bool is_receive(const struct fcx_op *op)
{
    return op->code == FCX_OP_RECV || op->code == FCX_OP_RECV_UNTAGGED;
}

/* What has matched already may depend on these, so the caller's receives must not starve them. */
static bool is_urgent(const struct fcx_op *op)
{
    return op->code == FCX_OP_RECV_UNTAGGED || op->urgent;
}

static struct fcx_ep_side *side_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_ep_side, backlog);
}

int fcx_ep_begin(struct fabctx_ep *ep, struct fcx_record *record, uint32_t what, uint32_t peer,
                 const struct fcx_op *op)
{
    record->tag = op->tag;
    record->peer = peer;
    int status = fcx_begin(&ep->core, record, what);
    if (!status) {
        record->buf = op->buf;
        record->len = op->len;
    }
    return status;
}

static bool is_host_memory(const struct fabctx_ep *ep, const struct fcx_op *op)
{
    const struct fcx_device *device = ep->domain->cache.device;
    struct fcx_memory memory;
    return !device || (device->classify(op->buf, op->len, &memory) == 0 &&
                       (memory.kind == FCX_MEMORY_HOST || memory.kind == FCX_MEMORY_PINNED));
}

int fcx_ep_cover(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                 struct fabctx_mem *mem)
{
    if (!op->len || !(mem || ep->fabric->local_mr || ep->features & FABCTX_DEVICE))
        return 0;
    struct fcx_ep_side *side = fcx_ep_side_of(ep, record);
    if (!side)
        return -ENOMEM;
    bool ours = record->state & FCX_INTERNAL || side->packed || op->code == FCX_OP_ATOMIC;
    if (mem || !ep->fabric->local_mr || !(ours || is_host_memory(ep, op)))
        return fcx_mem_cover(ep->domain, mem, ours, op, &side->mem);
    side->bounce = fcx_bounce_small(&ep->bounces, ep->domain, op);
    int status = side->bounce ? 0 : fcx_mem_cover(ep->domain, NULL, ours, op, &side->mem);
    /* verbs' cache registers all memory for writing, whatever access is asked for. */
    if (status == -EIO)
        side->bounce = fcx_bounce_read_only(ep->domain, op);
    return side->bounce ? 0 : status;
}

void fcx_ep_clear_side(struct fcx_ep_side *side, size_t received)
{
    if (side->mem)
        fcx_mem_drop(side->mem);
    if (side->bounce)
        fcx_bounce_end(side->bounce, 0);
    if (side->packed)
        fcx_ep_unpack(side->packed, received);
    side->bounce = NULL;
    side->mem = NULL;
    side->packed = NULL;
}

int fcx_ep_end_post(struct fabctx_ep *ep, struct fcx_record *record, int status)
{
    if (!status)
        return 0;
    if (record->state & FCX_HAS_SIDE)
        fcx_ep_clear_side(fcx_ep_side(record), 0);
    fcx_abandon(&ep->core, record);
    return status;
}

static int call_transport(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op)
{
    struct fcx_transport *transport = ep->transport;
    struct fabctx_req *req = fcx_req_of(record);
    if (!op->mr && !op->iov_count && !op->on_device) {
        if (op->code == FCX_OP_SEND)
            return transport->ops.send(transport, op->handle, op->tag, op->buf, op->len, req);
        if (op->code == FCX_OP_RECV && (op->handle == FCX_ANY_HANDLE || !transport->no_wildcards))
            return transport->ops.recv(transport, op->tag, op->ignore, op->buf, op->len, req);
        if (op->code == FCX_OP_PUT)
            return transport->ops.put(transport, op->rkey, op->offset, op->buf, op->len, req);
    }
    return transport->ops.post(transport, op, req);
}

static int attempt_counted(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op)
{
    if (ep->max_receives && ep->counted_receives >= ep->max_receives)
        return -EAGAIN;
    int result = call_transport(ep, record, op);
    if (result >= 0) {
        record->state |= FCX_COUNTED;
        ep->counted_receives++;
    }
    return result;
}

static int attempt(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op)
{
    if (is_receive(op))
        return ep->diverter && !is_urgent(op) ? attempt_counted(ep, record, op)
                                              : call_transport(ep, record, op);
    int status = fcx_ep_before_contact(ep, record->peer);
    return status ? status : fcx_ep_after_contact(ep, record->peer, call_transport(ep, record, op));
}

static void taken(struct fabctx_ep *ep, struct fcx_record *record, int result)
{
    if (result == FCX_DONE)
        fcx_ep_finish(ep, record, 0);
    else
        fcx_set_phase(record, FCX_AT_PROVIDER);
}

static int enter_backlog(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op)
{
    struct fcx_ep_side *side = fcx_ep_side_of(ep, record);
    if (!side)
        return -ENOMEM;
    if (is_receive(op)) {
        struct fcx_link *before = is_urgent(op) ? ep->recv_backlog.next : &ep->recv_backlog;
        while (before != &ep->recv_backlog && is_urgent(&side_at(before)->op))
            before = before->next;
        fcx_list_append(before, &side->backlog);
    } else {
        struct fcx_peer_work *work = fcx_peers_work(&ep->peers, record->peer);
        if (!work)
            return -ENOMEM;
        if (fcx_list_empty(&work->backlog))
            fcx_list_append(&ep->blocked_peers, &work->blocked);
        fcx_list_append(&work->backlog, &side->backlog);
        ep->peers.table[record->peer].obstacles |= FCX_PEER_BACKLOGGED;
    }
    side->op = *op;
    fcx_set_phase(record, FCX_IN_BACKLOG);
    ep->core.counters.backlogged += !(record->state & FCX_INTERNAL);
    fcx_trace_add(ep->core.trace, record, FCX_TRACE_BACKLOG, 0);
    fcx_ep_review(ep);
    return 0;
}

void fcx_ep_leave_backlog(struct fabctx_ep *ep, struct fcx_record *record)
{
    struct fcx_ep_side *side = fcx_ep_side(record);
    bool was_alone = side->backlog.next == side->backlog.prev;
    fcx_list_remove(&side->backlog);
    if (!was_alone)
        return;
    if (!is_receive(&side->op)) {
        struct fcx_peer *peer = &ep->peers.table[record->peer];
        fcx_list_detach(&peer->work->blocked);
        peer->obstacles &= (uint8_t)~FCX_PEER_BACKLOGGED;
        /* The connect time-out measures unbroken trying. */
        peer->work->last_refusal = FCX_NEVER;
    }
    fcx_ep_review(ep);
}

/* Whether a backlogged receive ahead of this one could take the same message. */
static bool competes(struct fabctx_ep *ep, const struct fcx_op *op)
{
    unsigned seen = 0;
    FCX_FOR_EACH (link, &ep->recv_backlog) {
        const struct fcx_op *earlier = &side_at(link)->op;
        if (earlier == op || (is_urgent(op) && !is_urgent(earlier)))
            break;
        if (++seen > OVERTAKING_LIMIT ||
            (earlier->code == op->code &&
             !((earlier->tag ^ op->tag) & ~(earlier->ignore | op->ignore))))
            return true;
    }
    return false;
}

/* A receive that no backlogged one competes with may go ahead. On shm 1.17 it may be the very one
 * that takes an unmatched message, and so makes room. */
static bool must_queue(struct fabctx_ep *ep, const struct fcx_record *record,
                       const struct fcx_op *op)
{
    if (!is_receive(op))
        return (ep->peers.table[record->peer].obstacles & (FCX_PEER_BACKLOGGED | FCX_PEER_GONE)) ==
               FCX_PEER_BACKLOGGED;
    return competes(ep, op);
}

static void set_handle(const struct fabctx_ep *ep, const struct fcx_record *record,
                       struct fcx_op *op)
{
    op->handle =
        record->peer == FCX_NO_PEER ? FCX_ANY_HANDLE : ep->peers.table[record->peer].handle;
}

int fcx_ep_submit(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op)
{
    if (fcx_unlikely(!ep->transport))
        return fcx_fail(-ESHUTDOWN, "the endpoint is closed");
    set_handle(ep, record, op);
    int result = must_queue(ep, record, op) ? -EAGAIN : attempt(ep, record, op);
    if (result < 0)
        return result == -EAGAIN ? enter_backlog(ep, record, op) : result;
    taken(ep, record, result);
    return 0;
}

int fcx_ep_refused(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op, int result)
{
    set_handle(ep, record, op);
    if (!is_receive(op))
        result = fcx_ep_after_contact(ep, record->peer, result);
    return result == -EAGAIN ? enter_backlog(ep, record, op) : result;
}

int fcx_ep_post_internal(struct fabctx_ep *ep, struct fabctx_req *req, uint32_t peer,
                         struct fcx_op *op, struct fabctx_mem *mem)
{
    static const uint8_t kinds[] = {
        [FCX_OP_SEND] = FCX_SEND,
        [FCX_OP_RECV] = FCX_RECV,
        [FCX_OP_SEND_UNTAGGED] = FCX_SEND,
        [FCX_OP_RECV_UNTAGGED] = FCX_RECV,
        [FCX_OP_PUT] = FCX_PUT,
        [FCX_OP_GET] = FCX_GET,
        [FCX_OP_ATOMIC] = FCX_ATOMIC,
        [FCX_OP_FLUSH] = FCX_FLUSH,
    };
    struct fcx_record *record = fcx_record_of(req);
    int status = fcx_ep_begin(ep, record, kinds[op->code] | FCX_INTERNAL, peer, op);
    if (status)
        return status;
    if (mem || ep->fabric->local_mr)
        status = fcx_ep_cover(ep, record, op, mem);
    return fcx_ep_end_post(ep, record, status ? status : fcx_ep_submit(ep, record, op));
}

/* Returns whether the operation has left its backlog. */
static bool retry_one(struct fabctx_ep *ep, struct fcx_ep_side *side)
{
    struct fcx_record *record = side->core.record;
    int result = attempt(ep, record, &side->op);
    if (result == -EAGAIN)
        return false;
    fcx_ep_leave_backlog(ep, record);
    if (result >= 0)
        taken(ep, record, result);
    else
        fcx_ep_finish_refused(ep, record, result);
    return true;
}

int fcx_ep_post_untagged(struct fabctx_ep *ep, struct fabctx_req *req, uint32_t peer, void *buf,
                         size_t len, struct fabctx_mem *mem)
{
    bool receive = peer == FCX_NO_PEER;
    struct fcx_op op = {
        .code = receive ? FCX_OP_RECV_UNTAGGED : FCX_OP_SEND_UNTAGGED, .buf = buf, .len = len};
    if (mem || ep->fabric->local_mr ||
        (receive ? !fcx_list_empty(&ep->recv_backlog) : ep->peers.table[peer].obstacles))
        return fcx_ep_post_internal(ep, req, peer, &op, mem);

    struct fcx_record *record = fcx_record_of(req);
    op.handle = receive ? FCX_ANY_HANDLE : ep->peers.table[peer].handle;
    int result = ep->transport->ops.post(ep->transport, &op, req);
    if (result == FCX_DONE)
        return result;
    fcx_ep_note_arguments(ep, record, peer, 0, buf, len);
    record->state = FCX_PLAIN_POSTED | FCX_INTERNAL | (receive ? FCX_RECV : FCX_SEND);
    fcx_list_append(&ep->core.internal, &record->link);
    return result < 0 ? fcx_ep_end_post(ep, record, fcx_ep_refused(ep, record, &op, result))
                      : result;
}

static void retry(struct fabctx_ep *ep, struct fcx_link *backlog)
{
    while (!fcx_list_empty(backlog) && retry_one(ep, side_at(backlog->next)))
        continue;
}

void fcx_ep_overtake_receives(struct fabctx_ep *ep)
{
    unsigned passed = 0;
    FCX_FOR_EACH (link, &ep->recv_backlog) {
        struct fcx_ep_side *side = side_at(link);
        if ((competes(ep, &side->op) || !retry_one(ep, side)) && ++passed > OVERTAKING_LIMIT)
            return;
    }
}

void fcx_ep_retry_backlogs(struct fabctx_ep *ep)
{
    retry(ep, &ep->recv_backlog);
    FCX_FOR_EACH (link, &ep->blocked_peers)
        retry(ep, &fabctx_container_of(link, struct fcx_peer_work, blocked)->backlog);
}
