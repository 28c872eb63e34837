/* Peers. Each is only its address until the first operation needs a UCP endpoint. */
#include "emulation.h"
#include "ports.h"

#include "common/sockets.h"
#include "core/clock.h"

#include <endian.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* How long close lets the transports send what they have buffered, and then tear down. */
#define LINGER (200 * FCX_MS)

/* In place of the address of a peer that is known by its port. */
struct ucx_port {
    union fcx_socket_address socket;
    struct ucx_lookup *lookup;
};

static struct ucx_peer *peer_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct ucx_peer, link);
}

static struct ucx_port *port_of(struct ucx_peer *peer)
{
    return (struct ucx_port *)peer->address;
}

static int add(struct ucx_transport *transport, const struct ucx_peer *initial, const void *address,
               size_t len, uint64_t *handle)
{
    struct ucx_peer *peer = malloc(sizeof(*peer) + len);
    if (!peer)
        return transport->fabric->services->fail(-ENOMEM, "out of memory for a peer");
    *peer = *initial;
    peer->transport = transport;
    memcpy(peer->address, address, len);
    fcx_list_append(&transport->idle_peers, &peer->link);
    *handle = (uintptr_t)peer;
    return 0;
}

static bool is_own(const struct fcx_transport *base, const void *address, size_t len)
{
    return len == base->address_len && memcmp(address, base->address, len) == 0;
}

int fcx_ucx_peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    if (!ucx_may_be_address(address, len))
        return transport->fabric->services->fail(
            -EINVAL, "these %zu bytes are no address of ucx; pass what ucp_worker_get_address gave",
            len);
    return add(transport, &(struct ucx_peer){.is_self = is_own(base, address, len)}, address, len,
               handle);
}

int fcx_ucx_peer_add_socket(struct fcx_transport *base, const union fcx_socket_address *socket,
                            uint64_t *handle)
{
    struct ucx_port port = {.socket = *socket};
    return add(ucx_transport_of(base), &(struct ucx_peer){.by_port = true}, &port, sizeof(port),
               handle);
}

static void free_peer(struct ucx_peer *peer)
{
    if (peer->by_port)
        fcx_ucx_end_lookup(&port_of(peer)->lookup);
    free(peer);
}

static void move_to(struct fcx_link *list, struct ucx_peer *peer)
{
    fcx_list_remove(&peer->link);
    fcx_list_append(list, &peer->link);
}

static void on_failure(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    struct ucx_peer *peer = arg;
    (void)ep, (void)status;
    peer->failed = true;
    peer->ep = NULL;
    move_to(&peer->transport->lost_peers, peer);
    fcx_ucx_abandon_accesses(peer);
}

uint64_t fcx_ucx_take_lost_peer(struct ucx_transport *transport)
{
    struct ucx_peer *peer = peer_at(transport->lost_peers.next);
    move_to(&transport->connected_peers, peer);
    return (uintptr_t)peer;
}

static ucs_status_t create_endpoint(struct ucx_transport *transport, struct ucx_peer *peer,
                                    const void *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {on_failure, peer}};
    /* Error handling would rule out the "self" transport. */
    if (!peer->is_self && transport->fabric->detects_failures)
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    ucp_ep_h ep;
    ucs_status_t status = ucp_ep_create(transport->worker, &params, &ep);
    if (status == UCS_OK)
        peer->opened = ep;
    if (status == UCS_OK && !peer->failed) {
        peer->ep = ep;
        move_to(&transport->connected_peers, peer);
    }
    return status;
}

static int connect_to(struct ucx_transport *transport, struct ucx_peer *peer, const void *address)
{
    fcx_ucx_mute();
    ucs_status_t status = create_endpoint(transport, peer, address);
    int result =
        status == UCS_OK ? 0 : fcx_ucx_fail(transport->fabric->services, "connecting", status);
    fcx_ucx_unmute();
    /* A lack of file descriptors here must not count as a failure of the peer. */
    int shortage = result ? fcx_ucx_diagnose_fds(transport->fabric->services) : 0;
    if (shortage)
        return shortage;
    return result == -EIO ? -ECONNRESET : result;
}

static int connect_by_port(struct ucx_transport *transport, struct ucx_peer *peer)
{
    struct ucx_port *port = port_of(peer);
    int status = fcx_ucx_look_up(transport->fabric, &port->socket, &port->lookup);
    if (!status) {
        const struct ucx_answer *answer = &port->lookup->answer;
        peer->is_self = is_own(&transport->base, answer->address, le32toh(answer->address_len));
        status = connect_to(transport, peer, answer->address);
    }
    if (status != -EAGAIN)
        fcx_ucx_end_lookup(&port->lookup);
    return status;
}

int fcx_ucx_prepare(struct ucx_transport *transport, struct ucx_peer *peer)
{
    int status = peer->ep || peer->failed ? 0
                 : peer->by_port          ? connect_by_port(transport, peer)
                                          : connect_to(transport, peer, peer->address);
    if (status)
        return status;
    return peer->ep ? fcx_ucx_reserve(transport) : -ECONNRESET;
}

/* UCX finishes the close during later progress, and no longer calls `on_failure`. */
static void disconnect(struct ucx_peer *peer, bool force)
{
    ucp_ep_h ep = peer->opened;
    /* UCX refuses force without error handling. */
    force &= !peer->is_self && peer->transport->fabric->detects_failures;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = force ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    ucs_status_ptr_t request = ep ? ucp_ep_close_nbx(ep, &param) : NULL;
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    peer->ep = peer->opened = NULL;
}

/* UCX itself never notices a peer that died before it had answered the connection. */
void fcx_ucx_peer_failed(struct fcx_transport *base, uint64_t handle)
{
    struct ucx_peer *peer = ucx_peer_of(handle);
    (void)base;
    peer->failed = true;
    disconnect(peer, true);
    fcx_ucx_abandon_accesses(peer);
}

void fcx_ucx_peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ucx_peer *peer = ucx_peer_of(handle);
    (void)base;
    disconnect(peer, peer->failed);
    fcx_list_remove(&peer->link);
    free_peer(peer);
}

static void forget_flush(struct ucx_transport *transport)
{
    if (transport->last_flush)
        ucp_request_free(transport->last_flush);
    transport->last_flush = NULL;
}

/* Flushes one peer after another, and tells whether one has yet to acknowledge all its bytes. */
static bool awaits_peer(struct ucx_transport *transport)
{
    struct fcx_link *peers = &transport->connected_peers;
    for (;;) {
        if (transport->last_flush &&
            ucp_request_check_status(transport->last_flush) == UCS_INPROGRESS)
            return true;
        forget_flush(transport);
        if (fcx_list_empty(peers) || peer_at(peers->next)->flushed)
            return false;
        struct ucx_peer *peer = peer_at(peers->next);
        peer->flushed = true;
        move_to(peers, peer);
        ucs_status_ptr_t request =
            peer->ep ? ucp_ep_flush_nbx(peer->ep, &(ucp_request_param_t){0}) : NULL;
        transport->last_flush = UCS_PTR_IS_PTR(request) ? request : NULL;
    }
}

/* UCX does not say which sockets are its own, so unsent bytes in any socket of the process only
 * raise the question, and a flush answers it. A flush alone would also wait for a peer that has all
 * the bytes, and merely does not poll. */
bool fcx_ucx_has_unsent(struct fcx_transport *base)
{
    return fcx_sockets_have_unsent(fcx_sockets_find(NULL, NULL)) &&
           awaits_peer(ucx_transport_of(base));
}

static void flush_worker(struct ucx_transport *transport)
{
    int64_t deadline = fcx_now() + LINGER;
    ucs_status_ptr_t request = ucp_worker_flush_nbx(transport->worker, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(request))
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && fcx_now() < deadline)
        if (!ucp_worker_progress(transport->worker))
            sched_yield();
    ucp_request_free(request);
}

void fcx_ucx_disconnect_all(struct ucx_transport *transport)
{
    forget_flush(transport);
    flush_worker(transport);
    fcx_ucx_release_keys(transport);
    while (!fcx_list_empty(&transport->lost_peers))
        fcx_ucx_take_lost_peer(transport);
    FCX_FOR_EACH (link, &transport->connected_peers)
        disconnect(peer_at(link), true);
    int64_t deadline = fcx_now() + LINGER;
    while (ucp_worker_progress(transport->worker) && fcx_now() < deadline)
        continue;
}

void fcx_ucx_free_peers(struct ucx_transport *transport)
{
    FCX_FOR_EACH (link, &transport->idle_peers)
        free_peer(peer_at(link));
    FCX_FOR_EACH (link, &transport->connected_peers)
        free_peer(peer_at(link));
}
