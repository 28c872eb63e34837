/* The steps of a post on the slow path: begin, get a memory registration, submit, and end. */
#include "endpoint/private.h"

#include "core/error.h"
#include "memory/mem.h"

int fcx_ep_begin(struct fabctx_ep *ep, struct fcx_record *record, uint32_t what, uint32_t peer,
                 const struct fcx_op *op)
{
    record->tag = op->tag;
    record->peer = peer;
    int status = fcx_begin(&ep->base.core, record, what);
    if (!status) {
        record->buf = op->buf;
        record->len = op->len;
    }
    return status;
}

static bool is_host_memory(const struct fabctx_ep *ep, const struct fcx_op *op)
{
    const struct fcx_device *device = ep->base.attrs.domain->cache.device;
    struct fcx_memory memory;
    return !device || (device->classify(op->buf, op->len, &memory) == 0 &&
                       (memory.kind == FCX_MEMORY_HOST || memory.kind == FCX_MEMORY_PINNED));
}

static int use_held_mem(struct fabctx_ep *ep, struct fcx_ep_ext *ext, struct fcx_op *op)
{
    struct fabctx_mem *held = ext->mem;
    int status = fcx_mem_get_mr(ep->base.attrs.domain, held, true, op, &ext->mem);
    fcx_mem_drop(held);
    return status;
}

int fcx_ep_get_mr(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                  struct fabctx_mem *mem)
{
    struct fabctx_mem *held = record->state & FCX_HAS_EXT ? fcx_ep_held_mem(record) : NULL;
    if (fcx_unlikely(held))
        return use_held_mem(ep, fcx_ep_ext(record), op);
    if (!op->len || !(mem || ep->base.core.needs & FCX_NEEDS_MR))
        return 0;
    struct fcx_ep_ext *ext = fcx_ep_ext_get(ep, record);
    if (!ext)
        return -ENOMEM;
    struct fabctx_domain *domain = ep->base.attrs.domain;
    bool ours = record->state & FCX_INTERNAL || ext->flat_copy || op->code == FCX_OP_ATOMIC;
    if (mem || !domain->fabric->local_mr || !(ours || is_host_memory(ep, op)))
        return fcx_mem_get_mr(domain, mem, ours, op, &ext->mem);
    ext->bounce = fcx_bounce_small(&ep->bounces, domain, op);
    int status = ext->bounce ? 0 : fcx_mem_get_mr(domain, NULL, ours, op, &ext->mem);
    /* A provider may refuse read-only memory: verbs registers everything for writing. */
    if (status == -EIO)
        ext->bounce = fcx_bounce_read_only(domain, op);
    return ext->bounce ? 0 : status;
}

struct fabctx_mem *fcx_ep_held_mem(const struct fcx_record *record)
{
    return fcx_ep_ext(record)->mem;
}

void fcx_ep_clear_ext(struct fcx_ep_ext *ext, size_t received)
{
    if (ext->mem)
        fcx_mem_drop(ext->mem);
    if (ext->bounce)
        fcx_bounce_end(ext->bounce, 0);
    if (ext->flat_copy)
        fcx_flat_copy_end(ext->flat_copy, received);
    ext->bounce = NULL;
    ext->mem = NULL;
    ext->flat_copy = NULL;
}

int fcx_ep_end_post(struct fabctx_ep *ep, struct fcx_record *record, int status)
{
    if (!status)
        return 0;
    if (record->state & FCX_HAS_EXT)
        fcx_ep_clear_ext(fcx_ep_ext(record), 0);
    fcx_undo_begin(&ep->base.core, record);
    return status;
}

int fcx_ep_call_transport(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op)
{
    struct fcx_transport *transport = ep->base.transport;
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

static void set_handle(const struct fabctx_ep *ep, const struct fcx_record *record,
                       struct fcx_op *op)
{
    op->handle =
        record->peer == FCX_NO_PEER ? FCX_ANY_HANDLE : ep->base.peers.table[record->peer].handle;
}

int fcx_ep_submit(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op)
{
    if (fcx_unlikely(!ep->base.transport))
        return fcx_fail(-ESHUTDOWN, "the endpoint is closed");
    set_handle(ep, record, op);
    return fcx_ep_post_in_order(ep, record, op);
}

int fcx_ep_submit_staged(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op,
                         struct fabctx_mem *mem, uint64_t staging_id)
{
    FCX_FOR_EACH_LAYER (layer, ep, access)
        return layer->class->access(layer, record, op, mem, staging_id);
    return fcx_ep_require(ep, "a put or a get that is staged", FABCTX_DEVICE);
}

void fcx_ep_hold(struct fabctx_ep *ep, struct fcx_record *record)
{
    fcx_record_move(record, FCX_HELD, &ep->base.core.flight);
}

void fcx_ep_continue(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op)
{
    fcx_record_move(record, FCX_AT_PROVIDER, &ep->base.core.flight);
    int status = fcx_ep_submit(ep, record, op);
    if (status)
        fcx_ep_finish_refused(ep, record, status);
}

void fcx_ep_continue_with_notice(struct fabctx_ep *ep, struct fcx_record *record, uint64_t tag)
{
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = fcx_tag_to_send(&ep->base.attrs.tags, tag)};
    if (!fcx_ep_matches_tags(ep) || !ep->base.transport) {
        fcx_ep_continue(ep, record, &op);
        return;
    }
    struct fcx_layer *layer = ep->settings.interceptor;
    record->tag = tag;
    fcx_record_clear_status(record);
    fcx_record_move(record, FCX_AT_PROVIDER, &ep->base.core.flight);
    int status = layer->class->interceptor->post(layer, record, &op, NULL);
    if (status)
        fcx_ep_finish_refused(ep, record, status);
}

int fcx_ep_refused(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op, int result)
{
    set_handle(ep, record, op);
    if (!fcx_op_is_receive(op))
        result = fcx_ep_after_contact(ep, record->peer, result);
    return fcx_ep_end_post(ep, record,
                           result == -EAGAIN ? fcx_ep_enter_backlog(ep, record, op) : result);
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
    if (mem || ep->base.attrs.fabric->local_mr)
        status = fcx_ep_get_mr(ep, record, op, mem);
    return fcx_ep_end_post(ep, record, status ? status : fcx_ep_submit(ep, record, op));
}

int fcx_ep_post_untagged(struct fabctx_ep *ep, struct fabctx_req *req, uint32_t peer, void *buf,
                         size_t len, struct fabctx_mem *mem)
{
    bool receive = peer == FCX_NO_PEER;
    struct fcx_op op = {
        .code = receive ? FCX_OP_RECV_UNTAGGED : FCX_OP_SEND_UNTAGGED, .buf = buf, .len = len};
    if (mem || ep->base.attrs.fabric->local_mr ||
        (receive ? !fcx_list_empty(&ep->backlog.receives)
                 : ep->base.peers.table[peer].flags & ~FCX_PEER_ALIASED))
        return fcx_ep_post_internal(ep, req, peer, &op, mem);

    struct fcx_record *record = fcx_record_of(req);
    op.handle = receive ? FCX_ANY_HANDLE : ep->base.peers.table[peer].handle;
    int result = ep->base.transport->ops.post(ep->base.transport, &op, req);
    if (result == FCX_DONE)
        return result;
    fcx_ep_store_arguments(ep, record, peer, 0, buf, len);
    fcx_record_start(record, FCX_AT_PROVIDER | FCX_INTERNAL | (receive ? FCX_RECV : FCX_SEND),
                     &ep->base.core.internal);
    return result < 0 ? fcx_ep_refused(ep, record, &op, result) : result;
}
