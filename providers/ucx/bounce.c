/* A message that overflows a GPU buffer. Only UCX can write there, and only whole messages. So the
 * bytes that fit are received into host memory, and this endpoint then sends them to itself. */
#include "ucx.h"

#include <stdlib.h>

/* UCX allocates the requests of a bounce. The slot's own is not in use, so a cancel does
 * nothing. */
struct ucx_bounce {
    struct fcx_link link;
    struct ucx_slot *slot;
    struct ucx_receive to_host;
    int pending; /* of the send to this endpoint, and of its receive into the GPU */
    ucs_status_t status;
    char bytes[];
};

static void end(struct ucx_bounce *bounce)
{
    ucx_finish(bounce->slot, bounce->status);
    fcx_list_remove(&bounce->link);
    free(bounce);
}

static void count_step(struct ucx_bounce *bounce, ucs_status_t status)
{
    if (status != UCS_OK)
        bounce->status = status;
    if (--bounce->pending == 0)
        end(bounce);
}

static void on_sent(void *request, ucs_status_t status, void *bounce)
{
    ucp_request_free(request);
    count_step(bounce, status);
}

static void on_landed(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                      void *bounce)
{
    (void)info;
    on_sent(request, status, bounce);
}

static void send_to_device(struct ucx_bounce *bounce)
{
    const struct ucx_transport *transport = bounce->slot->transport;
    const struct ucx_receive *device = &bounce->slot->receive;
    uint64_t tag = UCX_UNTAGGED | (uintptr_t)bounce;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.send = on_sent,
                                 .user_data = bounce};
    bounce->pending = 2;
    ucs_status_ptr_t result =
        ucp_tag_send_nbx(transport->self->ep, bounce->bytes, device->len, tag, &param);
    if (UCS_PTR_IS_ERR(result)) {
        bounce->pending = 1;
    } else {
        param.cb.recv = on_landed;
        ucx_describe_buffer(&param, device->mr, true);
        result =
            ucp_tag_recv_nbx(transport->worker, device->buf, device->len, tag, UINT64_MAX, &param);
    }
    if (UCS_PTR_IS_ERR(result))
        count_step(bounce, UCS_PTR_STATUS(result));
}

static void on_arrived(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                       void *arg)
{
    struct ucx_bounce *bounce = arg;
    (void)info;
    ucp_request_free(request);
    bounce->status = status;
    /* A closing transport has disconnected from itself. */
    if (status == UCS_OK && !bounce->slot->transport->self->ep)
        bounce->status = UCS_ERR_CANCELED;
    if (bounce->status == UCS_OK)
        send_to_device(bounce);
    else
        end(bounce);
}

static bool connect_to_self(struct ucx_transport *transport)
{
    struct fcx_transport *base = &transport->base;
    uint64_t handle;
    if (!transport->self && fcx_ucx_peer_add(base, base->address, base->address_len, &handle) == 0)
        transport->self = ucx_peer_of(handle);
    return transport->self && fcx_ucx_prepare(transport, transport->self) == 0;
}

bool fcx_ucx_bounce(struct ucx_transport *transport, struct ucx_slot *slot,
                    ucp_tag_message_h message, const ucp_tag_recv_info_t *info)
{
    size_t len = slot->receive.len;
    struct ucx_bounce *bounce = connect_to_self(transport) ? malloc(sizeof(*bounce) + len) : NULL;
    if (!bounce)
        return false;
    *bounce = (struct ucx_bounce){.slot = slot, .to_host = {.buf = bounce->bytes, .len = len}};
    fcx_list_append(&transport->bounces, &bounce->link);
    slot->len = info->length;
    slot->tag = info->sender_tag;

    ucp_request_param_t param = transport->receive_param;
    param.op_attr_mask ^= UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_USER_DATA;
    param.cb.recv = on_arrived;
    param.user_data = bounce;
    ucs_status_ptr_t result =
        ucp_tag_msg_recv_nbx(transport->worker, &bounce->to_host, 1, message, &param);
    if (UCS_PTR_IS_ERR(result)) {
        bounce->status = UCS_PTR_STATUS(result);
        end(bounce);
    }
    return true;
}

void fcx_ucx_free_bounces(struct ucx_transport *transport)
{
    FCX_FOR_EACH (link, &transport->bounces)
        free(fabctx_container_of(link, struct ucx_bounce, link));
}
