/* One-sided operations emulated in software, with UCX's active messages.
 *
 * Over shared memory and TCP, UCX checks no keys: it writes to whichever address a peer names. That
 * is unsafe for revocable host memory. So the initiator sends such an operation in fragments, one
 * at a time, and the target executes each only if it still has a registration with the request's
 * region id. Other puts and gets are emulated too where UCX has none of its own.
 *
 * Like UCX's own headers, these are in the host's byte order. */
#ifndef FCX_UCX_EMULATION_H
#define FCX_UCX_EMULATION_H

#include "ucx.h"

enum {
    UCX_AM_REQUEST,
    UCX_AM_REPLY
};

/* Bounds what either side buffers for one operation. */
#define UCX_FRAGMENT_MAX ((size_t)1 << 20)

enum ucx_request_kind {
    UCX_REQUEST_PUT,
    UCX_REQUEST_GET,
    UCX_REQUEST_ATOMIC
};

/* A put's bytes follow. */
struct ucx_request {
    uint64_t serial, region_id, address, len;
    uint32_t kind;
    uint32_t atomic; /* an enum fabctx_atomic_op */
    union fcx_word operand, compare;
};

/* A get's bytes follow, or an atomic's old value. */
struct ucx_reply_header {
    uint64_t serial;
    int64_t status; /* a ucs_status_t; UCS_ERR_REJECTED if the registration is gone */
};

/* UCX allocates the request, and `done` must free it. A slot would not do: this may run in a
 * callback inside a post, which has offered UCX the first free slot. */
static inline ucs_status_ptr_t ucx_send_am(ucp_ep_h ep, unsigned id, struct iovec header,
                                           struct iovec data, ucp_send_nbx_callback_t done,
                                           void *arg)
{
    ucp_request_param_t param = {
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS,
        .flags = UCP_AM_SEND_FLAG_EAGER | (id == UCX_AM_REQUEST ? UCP_AM_SEND_FLAG_REPLY : 0),
        .cb.send = done,
        .user_data = arg};
    return ucp_am_send_nbx(ep, id, header.iov_base, header.iov_len, data.iov_base, data.iov_len,
                           &param);
}

/* ---- target.c ---- */

/* Gives the registration its id, and lets requests reach it. */
int fcx_ucx_add_region(struct ucx_fabric *fabric, struct ucx_mr *mr);
void fcx_ucx_remove_region(struct ucx_fabric *fabric, struct ucx_mr *mr);
ucs_status_t fcx_ucx_on_request(void *arg, const void *header, size_t header_len, void *data,
                                size_t len, const ucp_am_recv_param_t *param);
/* After the worker is destroyed. */
void fcx_ucx_free_replies(struct ucx_transport *transport);

/* ---- initiator.c ---- */

/* After fcx_ucx_prepare. */
int fcx_ucx_post_emulated(struct ucx_transport *transport, const struct fcx_op *op,
                          struct fabctx_req *req);
ucs_status_t fcx_ucx_on_reply(void *arg, const void *header, size_t header_len, void *data,
                              size_t len, const ucp_am_recv_param_t *param);
/* Fails the operations that wait for the peer's reply. */
void fcx_ucx_abandon_accesses(struct ucx_peer *peer);
/* After the worker is destroyed. */
void fcx_ucx_free_accesses(struct ucx_transport *transport);

#endif
