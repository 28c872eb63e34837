/* The initiator's side of emulated operations. An operation moves on to its next fragment, or ends,
 * once UCX has finished the send and the target has replied, in either order. */
#include "emulation.h"

#include <stdlib.h>
#include <string.h>

struct access {
    struct fcx_link link;
    struct ucx_slot *slot; /* only to report the outcome */
    struct ucx_peer *peer;
    struct ucx_request request; /* the current fragment */
    char *buf;                  /* where that fragment's bytes are, or go */
    size_t left;                /* bytes after that fragment */
    ucs_status_t status;
    bool sending, awaits_reply;
};

static struct access *access_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct access, link);
}

static void fail(struct access *access, ucs_status_t status)
{
    if (access->status == UCS_OK)
        access->status = status;
    access->awaits_reply = false;
}

static void on_sent(void *request, ucs_status_t status, void *arg);

static void send_next_fragment(struct access *access)
{
    struct ucx_request *request = &access->request;
    access->buf += request->len;
    request->address += request->len;
    request->len = access->left < UCX_FRAGMENT_MAX ? access->left : UCX_FRAGMENT_MAX;
    request->serial = ++access->peer->transport->last_serial;
    access->left -= request->len;
    access->sending = access->awaits_reply = true;
    ucs_status_ptr_t result = UCS_STATUS_PTR(UCS_ERR_CONNECTION_RESET);
    if (access->peer->ep)
        result = ucx_send_am(
            access->peer->ep, UCX_AM_REQUEST, (struct iovec){request, sizeof(*request)},
            (struct iovec){access->buf, request->kind == UCX_REQUEST_PUT ? request->len : 0},
            on_sent, access);
    access->sending = UCS_PTR_IS_PTR(result);
    if (UCS_PTR_IS_ERR(result))
        fail(access, UCS_PTR_STATUS(result));
}

/* It loops because a request to this endpoint itself gets its reply inside the send. */
static void advance(struct access *access)
{
    while (!access->sending && !access->awaits_reply) {
        if (access->status != UCS_OK || !access->left) {
            ucx_finish(access->slot, access->status);
            fcx_list_remove(&access->link);
            free(access);
            return;
        }
        send_next_fragment(access);
    }
}

static void on_sent(void *request, ucs_status_t status, void *arg)
{
    struct access *access = arg;
    ucp_request_free(request);
    access->sending = false;
    if (status != UCS_OK)
        fail(access, status);
    advance(access);
}

static void take_reply(struct access *access, ucs_status_t status, const void *data, size_t len)
{
    size_t expected = access->request.kind == UCX_REQUEST_PUT ? 0 : access->request.len;
    access->awaits_reply = false;
    if (status != UCS_OK || len != expected)
        fail(access, status != UCS_OK ? status : UCS_ERR_IO_ERROR);
    else if (len)
        memcpy(access->buf, data, len);
    advance(access);
}

ucs_status_t fcx_ucx_on_reply(void *arg, const void *header, size_t header_len, void *data,
                              size_t len, const ucp_am_recv_param_t *param)
{
    struct ucx_transport *transport = arg;
    struct ucx_reply_header reply;
    (void)param;
    if (header_len != sizeof(reply))
        return UCS_OK;
    memcpy(&reply, header, sizeof(reply));
    FCX_FOR_EACH (link, &transport->accesses) {
        struct access *access = access_at(link);
        if (access->awaits_reply && access->request.serial == reply.serial) {
            take_reply(access, (ucs_status_t)reply.status, data, len);
            break;
        }
    }
    return UCS_OK;
}

int fcx_ucx_post_emulated(struct ucx_transport *transport, const struct fcx_op *op,
                          struct fabctx_req *req)
{
    struct access *access = malloc(sizeof(*access));
    if (!access)
        return transport->fabric->services->fail(-ENOMEM,
                                                 "out of memory for a one-sided operation");
    *access = (struct access){
        .slot = transport->free_slots,
        .peer = ucx_peer_of(op->handle),
        .request = {.region_id = op->rkey->region_id,
                    .address = op->rkey->base + op->offset,
                    .kind = op->code == FCX_OP_PUT ? UCX_REQUEST_PUT : UCX_REQUEST_GET},
        .buf = op->buf,
        .left = op->len};
    if (op->code == FCX_OP_ATOMIC) {
        struct fcx_atomic_words *words = op->buf;
        access->request.kind = UCX_REQUEST_ATOMIC;
        access->request.atomic = op->atomic;
        access->request.operand = words->operand;
        access->request.compare = words->compare;
        access->buf = (char *)&words->result;
    }
    transport->free_slots = access->slot->next_free;
    access->slot->req = req;
    fcx_list_append(&transport->accesses, &access->link);
    advance(access);
    return FCX_POSTED;
}

void fcx_ucx_abandon_accesses(struct ucx_peer *peer)
{
    FCX_FOR_EACH (link, &peer->transport->accesses) {
        struct access *access = access_at(link);
        if (access->peer == peer) {
            fail(access, UCS_ERR_CONNECTION_RESET);
            advance(access);
        }
    }
}

void fcx_ucx_free_accesses(struct ucx_transport *transport)
{
    FCX_FOR_EACH (link, &transport->accesses)
        free(access_at(link));
}
