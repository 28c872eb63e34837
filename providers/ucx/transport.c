/* A UCP worker. */
#include "emulation.h"
#include "ports.h"

#include "common/sockets.h"

#include <stdlib.h>
#include <string.h>

static int post(struct fcx_transport *base, const struct fcx_op *op, struct fabctx_req *req)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    switch (op->code) {
    case FCX_OP_SEND:
    case FCX_OP_SEND_UNTAGGED:
        return fcx_ucx_post_send(transport, op, req);
    case FCX_OP_RECV:
    case FCX_OP_RECV_UNTAGGED:
        return fcx_ucx_post_receive(transport, op, req);
    default:
        return fcx_ucx_post_one_sided(transport, op, req);
    }
}

static void close_transport(struct fcx_transport *base)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    fcx_ucx_stop_listening(transport);
    /* UCX would warn of each message that nobody received. */
    fcx_ucx_mute();
    if (transport->worker) {
        struct fcx_sockets sockets = fcx_sockets_find(NULL, NULL);
        fcx_sockets_hold(&sockets);
        fcx_ucx_disconnect_all(transport);
        ucp_worker_destroy(transport->worker);
        fcx_sockets_release(sockets);
    }
    fcx_ucx_unmute();
    fcx_ucx_stop_receiving(transport);
    fcx_ucx_free_bounces(transport);
    fcx_ucx_free_accesses(transport);
    fcx_ucx_free_replies(transport);
    fcx_ucx_free_peers(transport);
    fcx_ucx_free_slots(transport);
    free(transport);
}

static int read_address(struct ucx_transport *transport)
{
    const struct fcx_services *services = transport->fabric->services;
    ucp_address_t *address;
    size_t len;
    ucs_status_t status = ucp_worker_get_address(transport->worker, &address, &len);
    if (status != UCS_OK)
        return fcx_ucx_fail(services, "ucp_worker_get_address", status);
    bool fits = len <= sizeof(transport->base.address);
    if (fits)
        memcpy(transport->base.address, address, len);
    transport->base.address_len = len;
    ucp_worker_release_address(transport->worker, address);
    return fits
               ? 0
               : services->fail(-EOVERFLOW,
                                "UCX's address has %zu bytes, and the limit is %d; name fewer NICs",
                                len, FCX_NATIVE_ADDRESS_MAX);
}

static int handle_am(struct ucx_transport *transport, unsigned id, ucp_am_recv_callback_t handler)
{
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = handler,
        .arg = transport};
    ucs_status_t status = ucp_worker_set_am_recv_handler(transport->worker, &param);
    return status == UCS_OK ? 0
                            : fcx_ucx_fail(transport->fabric->services,
                                           "ucp_worker_set_am_recv_handler", status);
}

static int create_worker(struct ucx_transport *transport)
{
    const struct ucx_fabric *fabric = transport->fabric;
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    int result = fcx_ucx_check_fds(fabric->services, fabric->base.nic);
    if (result)
        return result;
    ucp_worker_h worker;
    fcx_ucx_mute();
    ucs_status_t status = ucp_worker_create(fabric->context, &params, &worker);
    if (status == UCS_OK)
        transport->worker = worker;
    else
        result = fcx_ucx_fail(fabric->services, "ucp_worker_create", status);
    fcx_ucx_unmute();
    int shortage = result ? fcx_ucx_diagnose_shm(fabric->services, "ucp_worker_create failed") : 0;
    return shortage ? shortage : result;
}

static int start(struct ucx_transport *transport, uint64_t features)
{
    const struct ucx_fabric *fabric = transport->fabric;
    int result = create_worker(transport);
    if (result)
        return result;
    if (features & FABCTX_SLEEP && fabric->can_sleep &&
        ucp_worker_get_efd(transport->worker, &transport->base.fd) != UCS_OK)
        transport->base.fd = -1;
    result = read_address(transport);
    if (!result && fabric->has_rma)
        result = handle_am(transport, UCX_AM_REQUEST, fcx_ucx_on_request);
    if (!result && fabric->has_rma)
        result = handle_am(transport, UCX_AM_REPLY, fcx_ucx_on_reply);
    return result ? result : fcx_ucx_start_receiving(transport);
}

int fcx_ucx_open_transport(struct fcx_fabric *base, const struct fcx_transport_config *config,
                           struct fcx_transport **opened)
{
    struct ucx_fabric *fabric = ucx_fabric_of(base);
    struct ucx_transport *transport = calloc(1, sizeof(*transport));
    if (!transport)
        return fabric->services->fail(-ENOMEM, "out of memory for an endpoint");
    /* There is no `max_inject`: UCX cannot say beforehand which sends it will finish at once. */
    transport->base = (struct fcx_transport){
        .ops = {.send = fcx_ucx_send,
                .recv = fcx_ucx_recv,
                .put = fcx_ucx_put,
                .inject = fcx_ucx_inject,
                .inject_untagged = fcx_ucx_inject_untagged,
                .post = post,
                .poll = fcx_ucx_poll,
                .cancel = fcx_ucx_cancel,
                .trywait = fcx_ucx_trywait,
                .peer_add = fcx_ucx_peer_add,
                .peer_remove = fcx_ucx_peer_remove,
                .key_import = fcx_ucx_key_import,
                .key_release = fcx_ucx_key_release,
                .close = close_transport,
                .peer_add_socket = fcx_ucx_peer_add_socket,
                .peer_leaving = fcx_ucx_peer_leaving,
                .peer_failed = fcx_ucx_peer_failed,
                .peer_disconnect = fcx_ucx_peer_disconnect,
                .tick = fcx_ucx_tick,
                .has_unsent = fcx_ucx_has_unsent},
        .max_send_iov = FCX_IOV_MAX,
        .max_recv_iov = FCX_IOV_MAX,
        /* UCX would attach to whichever process has inherited a dead peer's file descriptors. */
        .check_before_connect = true,
        .fd = -1,
    };
    transport->fabric = fabric;
    transport->done_end = &transport->done;
    transport->reserved_bit = base->tag_bits < 64 ? UCX_UNTAGGED : 0;
    transport->send_param = (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST |
                                                                  UCP_OP_ATTR_FIELD_CALLBACK,
                                                  .cb.send = fcx_ucx_on_sent};
    ucx_describe_buffer(&transport->send_param, NULL, false);
    fcx_list_init(&transport->waiting);
    fcx_list_init(&transport->peers);
    fcx_list_init(&transport->connections);
    fcx_list_init(&transport->kept);
    fcx_list_init(&transport->lost_peers);
    fcx_list_init(&transport->keys);
    fcx_list_init(&transport->bounces);
    fcx_list_init(&transport->accesses);
    fcx_list_init(&transport->replies);

    int status = start(transport, config->features);
    if (!status && config->listen.any.sa_family)
        status = fcx_ucx_listen(transport, &config->listen);
    if (status)
        close_transport(&transport->base);
    else
        *opened = &transport->base;
    return status;
}
