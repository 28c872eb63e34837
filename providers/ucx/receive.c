/* Receives. UCX copies nothing of a message that is longer than its buffer, so it is never shown
 * such a buffer:
 *
 * - A small one is posted as a datatype of unbounded length, which keeps the bytes that fit.
 * - That rules out zero-copy, so a large one waits here until its message has arrived and its
 *   length is known. Later receives that compete with it wait behind it, to keep the order. */
#include "ucx.h"

#include "common/op.h"

#include <string.h>

/* Up to this size UCX's transports copy anyway. The limit for untagged receives is higher, since
 * most packs of active messages are much shorter than the buffer that takes them. */
#define SMALL 8192
#define SMALL_UNTAGGED 65536

static struct ucx_slot *slot_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct ucx_slot, waiting);
}

/* ---- The unbounded datatypes. The "buffer" that UCX passes on is a struct ucx_receive. ---- */

static void *start_unpack(void *context, void *buffer, size_t count)
{
    (void)context, (void)count;
    return buffer;
}

static size_t unbounded(void *state)
{
    (void)state;
    return PTRDIFF_MAX;
}

static void finish_unpack(void *state)
{
    (void)state;
}

static ucs_status_t keep_what_fits(void *state, size_t offset, const void *from, size_t len)
{
    const struct ucx_receive *receive = state;
    if (fcx_likely(offset < receive->len)) {
        size_t room = receive->len - offset;
        memcpy((char *)receive->buf + offset, from, len < room ? len : room);
    }
    return UCS_OK;
}

static ucs_status_t scatter_what_fits(void *state, size_t offset, const void *from, size_t len)
{
    const struct ucx_receive *receive = state;
    size_t end = offset + len < receive->len ? offset + len : receive->len, start = 0;
    for (const struct iovec *piece = receive->iov; start < end; start += piece++->iov_len) {
        size_t low = start > offset ? start : offset;
        size_t high = start + piece->iov_len < end ? start + piece->iov_len : end;
        if (low < high)
            memcpy((char *)piece->iov_base + (low - start), (const char *)from + (low - offset),
                   high - low);
    }
    return UCS_OK;
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *unused)
{
    struct ucx_slot *slot = request;
    (void)unused;
    slot->len = info->length;
    slot->tag = info->sender_tag;
    ucx_finish(slot, status);
}

int fcx_ucx_start_receiving(struct ucx_transport *transport)
{
    ucp_generic_dt_ops_t ops = {.start_unpack = start_unpack,
                                .packed_size = unbounded,
                                .unpack = keep_what_fits,
                                .finish = finish_unpack};
    /* Without NO_IMM_CMPL, 1.13 loses the length and the tag of a message that was waiting. */
    transport->receive_param = (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK |
                        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = on_received};
    ucx_describe_buffer(&transport->receive_param, NULL, false);
    ucs_status_t status = ucp_dt_create_generic(&ops, NULL, &transport->receive_param.datatype);
    ops.unpack = scatter_what_fits;
    if (status == UCS_OK)
        status = ucp_dt_create_generic(&ops, NULL, &transport->scatter_datatype);
    return status == UCS_OK
               ? 0
               : fcx_ucx_fail(transport->fabric->services, "ucp_dt_create_generic", status);
}

void fcx_ucx_stop_receiving(struct ucx_transport *transport)
{
    if (transport->receive_param.datatype)
        ucp_dt_destroy(transport->receive_param.datatype);
    if (transport->scatter_datatype)
        ucp_dt_destroy(transport->scatter_datatype);
}

/* ---- Giving receives to UCX ---- */

FCX_INLINE void check_posted(struct ucx_slot *slot, ucs_status_ptr_t result)
{
    if (fcx_unlikely(UCS_PTR_IS_ERR(result)))
        ucx_finish(slot, UCS_PTR_STATUS(result));
}

static ucp_request_param_t unbounded_param(const struct ucx_transport *transport,
                                           struct ucx_slot *slot)
{
    ucp_request_param_t param = transport->receive_param;
    param.request = slot;
    if (slot->receive.iov)
        param.datatype = transport->scatter_datatype;
    return param;
}

static void post_unbounded(struct ucx_transport *transport, struct ucx_slot *slot)
{
    struct ucx_receive *receive = &slot->receive;
    ucp_request_param_t param = unbounded_param(transport, slot);
    check_posted(
        slot, ucp_tag_recv_nbx(transport->worker, receive, 1, receive->tag, receive->mask, &param));
}

static ucp_request_param_t contiguous_param(const struct ucx_transport *transport,
                                            struct ucx_slot *slot)
{
    ucp_request_param_t param = unbounded_param(transport, slot);
    param.datatype = ucp_dt_make_contig(1);
    ucx_describe_buffer(&param, slot->receive.mr, slot->receive.on_device);
    return param;
}

/* For a receive whose message is known to fit. */
static void post_fitting(struct ucx_transport *transport, struct ucx_slot *slot)
{
    const struct ucx_receive *receive = &slot->receive;
    ucp_request_param_t param = contiguous_param(transport, slot);
    check_posted(slot, ucp_tag_recv_nbx(transport->worker, receive->buf, receive->len, receive->tag,
                                        receive->mask, &param));
}

static void take_message(struct ucx_transport *transport, struct ucx_slot *slot,
                         ucp_tag_message_h message, const ucp_tag_recv_info_t *info)
{
    struct ucx_receive *receive = &slot->receive;
    bool fits = info->length <= receive->len;
    if (!fits && receive->on_device && fcx_ucx_bounce(transport, slot, message, info))
        return;
    ucp_request_param_t param = unbounded_param(transport, slot);
    if (receive->iov || (!fits && !receive->on_device)) {
        check_posted(slot, ucp_tag_msg_recv_nbx(transport->worker, receive, 1, message, &param));
        return;
    }
    param = contiguous_param(transport, slot);
    check_posted(
        slot, ucp_tag_msg_recv_nbx(transport->worker, receive->buf, receive->len, message, &param));
}

/* ---- Waiting for the length ---- */

static bool needs_length(const struct ucx_transport *transport, const struct ucx_receive *receive)
{
    size_t limit = receive->tag & transport->reserved_bit ? SMALL_UNTAGGED : SMALL;
    return receive->on_device || (receive->len > limit && !receive->iov);
}

/* Whether some message could match both this receive and one that is waiting. */
static bool competes(const struct ucx_transport *transport, const struct ucx_receive *receive)
{
    FCX_FOR_EACH (link, &transport->waiting) {
        const struct ucx_receive *earlier = &slot_at(link)->receive;
        if (!((earlier->tag ^ receive->tag) & earlier->mask & receive->mask))
            return true;
    }
    return false;
}

static void stop_waiting(struct ucx_slot *slot)
{
    fcx_list_remove(&slot->waiting);
    slot->waiting.next = NULL;
}

static bool has_unmatched(const struct ucx_transport *transport)
{
    ucp_tag_recv_info_t info;
    return ucp_tag_probe_nb(transport->worker, 0, 0, false, &info);
}

void fcx_ucx_match_waiting(struct ucx_transport *transport)
{
    bool unmatched = has_unmatched(transport);
    transport->may_match = false;
    FCX_FOR_EACH (link, &transport->waiting) {
        struct ucx_slot *slot = slot_at(link);
        const struct ucx_receive *receive = &slot->receive;
        /* A small receive waited only for those before it. */
        if (link == transport->waiting.next && !needs_length(transport, receive)) {
            stop_waiting(slot);
            post_unbounded(transport, slot);
            continue;
        }
        if (!unmatched)
            return;
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message =
            ucp_tag_probe_nb(transport->worker, receive->tag, receive->mask, true, &info);
        if (message) {
            stop_waiting(slot);
            take_message(transport, slot, message, &info);
            unmatched = has_unmatched(transport);
        }
    }
}

/* ---- The transport's calls ---- */

FCX_INLINE struct ucx_slot *take_slot(struct ucx_transport *transport, struct fabctx_req *req)
{
    struct ucx_slot *slot = transport->free_slots;
    transport->free_slots = slot->next_free;
    slot->req = req;
    req->context.internal[0] = slot;
    return slot;
}

int fcx_ucx_post_receive(struct ucx_transport *transport, const struct fcx_op *op,
                         struct fabctx_req *req)
{
    int status = fcx_ucx_reserve(transport);
    if (status)
        return status;
    bool tagged = op->code == FCX_OP_RECV;
    struct ucx_slot *slot = take_slot(transport, req);
    slot->receive = (struct ucx_receive){
        .buf = op->buf,
        .len = op->len,
        .iov = op->iov_count ? op->iov : NULL,
        .tag = tagged ? op->tag : UCX_UNTAGGED,
        .mask = tagged ? ~op->ignore | transport->reserved_bit : UINT64_MAX,
        .mr = op->mr,
        .on_device = op->on_device,
    };
    if (op->urgent && !op->on_device) {
        post_fitting(transport, slot);
    } else if (needs_length(transport, &slot->receive) || competes(transport, &slot->receive)) {
        fcx_list_append(&transport->waiting, &slot->waiting);
        transport->may_match = true;
    } else {
        post_unbounded(transport, slot);
    }
    return FCX_POSTED;
}

static FCX_SAME_ARGUMENTS int recv_slow(struct fcx_transport *base, uint64_t tag, uint64_t ignore,
                                        void *buf, size_t len, struct fabctx_req *req)
{
    struct fcx_op op = fcx_recv_op(tag, ignore, buf, len);
    return fcx_ucx_post_receive(ucx_transport_of(base), &op, req);
}

int fcx_ucx_recv(struct fcx_transport *base, uint64_t tag, uint64_t ignore, void *buf, size_t len,
                 struct fabctx_req *req)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    if (fcx_unlikely(len > SMALL) || fcx_unlikely(!transport->free_slots) ||
        fcx_unlikely(!fcx_list_empty(&transport->waiting)))
        return recv_slow(base, tag, ignore, buf, len, req);
    struct ucx_slot *slot = take_slot(transport, req);
    slot->receive.buf = buf;
    slot->receive.len = len;
    transport->receive_param.request = slot;
    check_posted(slot,
                 ucp_tag_recv_nbx(transport->worker, &slot->receive, 1, tag,
                                  ~ignore | transport->reserved_bit, &transport->receive_param));
    return FCX_POSTED;
}

void fcx_ucx_cancel(struct fcx_transport *base, struct fabctx_req *req)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    struct ucx_slot *slot = req->context.internal[0];
    if (!slot->waiting.next) {
        ucp_request_cancel(transport->worker, slot);
        return;
    }
    stop_waiting(slot);
    ucx_finish(slot, UCS_ERR_CANCELED);
    transport->may_match = true;
}
