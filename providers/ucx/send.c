/* Tagged and untagged sends. */
#include "ucx.h"

_Static_assert(sizeof(ucp_dt_iov_t) == sizeof(struct iovec) &&
                   offsetof(ucp_dt_iov_t, length) == offsetof(struct iovec, iov_len),
               "UCX reads a list of pieces directly");

FCX_INLINE int send_with(struct ucx_transport *transport, ucp_ep_h ep, uint64_t tag,
                         const void *buf, size_t count, ucp_request_param_t *param,
                         struct fabctx_req *req)
{
    param->request = transport->free_slots;
    /* A message to this endpoint itself arrives inside the call. */
    transport->may_match = true;
    return ucx_outcome(transport, "ucp_tag_send_nbx", ucp_tag_send_nbx(ep, buf, count, tag, param),
                       req);
}

int fcx_ucx_post_send(struct ucx_transport *transport, const struct fcx_op *op,
                      struct fabctx_req *req)
{
    struct ucx_peer *peer = ucx_peer_of(op->handle);
    int status = fcx_ucx_prepare(transport, peer);
    if (status)
        return status;
    uint64_t tag = op->code == FCX_OP_SEND ? op->tag : UCX_UNTAGGED;
    ucp_request_param_t param = transport->send_param;
    ucx_describe_buffer(&param, op->mr, op->on_device);
    /* This keeps a pack from a rendezvous. A receiver could not close in the middle of one, unless
     * it had a connection of its own to the sender. */
    if (op->code == FCX_OP_SEND_UNTAGGED)
        param.op_attr_mask |= UCP_OP_ATTR_FLAG_FAST_CMPL;
    if (!op->iov_count)
        return send_with(transport, peer->ep, tag, op->buf, op->len, &param, req);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = ucp_dt_make_iov();
    return send_with(transport, peer->ep, tag, op->iov, op->iov_count, &param, req);
}

static FCX_SAME_ARGUMENTS int send_slow(struct fcx_transport *base, uint64_t handle, uint64_t tag,
                                        const void *buf, size_t len, struct fabctx_req *req)
{
    struct fcx_op op = {
        .code = FCX_OP_SEND, .handle = handle, .tag = tag, .buf = (void *)buf, .len = len};
    return fcx_ucx_post_send(ucx_transport_of(base), &op, req);
}

int fcx_ucx_send(struct fcx_transport *base, uint64_t handle, uint64_t tag, const void *buf,
                 size_t len, struct fabctx_req *req)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    ucp_ep_h ep = ucx_peer_of(handle)->ep;
    if (fcx_unlikely(!ep) || fcx_unlikely(!transport->free_slots))
        return send_slow(base, handle, tag, buf, len, req);
    return send_with(transport, ep, tag, buf, len, &transport->send_param, req);
}

/* UCS_ERR_NO_RESOURCE means either that there is no room now, or that UCX never sends this length
 * at once. Trying again is sure to help only for a length that has left at once before. */
int fcx_ucx_inject(struct fcx_transport *base, uint64_t handle, uint64_t tag, const void *buf,
                   size_t len)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    struct ucx_peer *peer = ucx_peer_of(handle);
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    if (!peer->ep)
        return -EMSGSIZE;
    ucx_describe_buffer(&param, NULL, false);
    transport->may_match = true;
    ucs_status_ptr_t result = ucp_tag_send_nbx(peer->ep, buf, len, tag, &param);
    ucs_status_t status = UCS_PTR_STATUS(result);
    if (status == UCS_ERR_NO_RESOURCE)
        return len < peer->inject_limit ? -EAGAIN : -EMSGSIZE;
    if (status != UCS_OK)
        return fcx_ucx_fail(transport->fabric->services, "ucp_tag_send_nbx", status);
    if (len >= peer->inject_limit)
        peer->inject_limit = (uint16_t)(len + 1);
    return FCX_DONE;
}

bool fcx_ucx_inject_untagged(struct fcx_transport *base, uint64_t handle, const void *buf,
                             size_t len)
{
    return fcx_ucx_inject(base, handle, UCX_UNTAGGED, buf, len) == FCX_DONE;
}
