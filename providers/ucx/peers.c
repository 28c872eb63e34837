/* Peers. Each is only its address until the first operation needs a UCP endpoint. */
#include "ports.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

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

static int add(struct ucx_transport *transport, bool by_port, const void *address, size_t len,
               uint64_t *handle)
{
    struct ucx_peer *peer = malloc(sizeof(*peer) + len);
    if (!peer)
        return transport->fabric->services->fail(-ENOMEM, "out of memory for a peer");
    *peer = (struct ucx_peer){.transport = transport, .by_port = by_port};
    memcpy(peer->address, address, len);
    peer->address_len = (uint16_t)len;
    fcx_list_append(&transport->peers, &peer->link);
    *handle = (uintptr_t)peer;
    return 0;
}

int fcx_ucx_peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    if (!ucx_may_be_address(address, len))
        return transport->fabric->services->fail(
            -EINVAL, "these %zu bytes are no address of ucx; pass what ucp_worker_get_address gave",
            len);
    return add(transport, false, address, len, handle);
}

int fcx_ucx_peer_add_socket(struct fcx_transport *base, const union fcx_socket_address *socket,
                            uint64_t *handle)
{
    struct ucx_port port = {.socket = *socket};
    return add(ucx_transport_of(base), true, &port, sizeof(port), handle);
}

static void free_peer(struct ucx_peer *peer)
{
    if (peer->by_port)
        fcx_ucx_end_lookup(&port_of(peer)->lookup);
    free(peer);
}

uint64_t fcx_ucx_take_lost_peer(struct ucx_transport *transport)
{
    struct ucx_peer *peer = peer_at(transport->lost_peers.next);
    fcx_list_remove(&peer->link);
    fcx_list_append(&transport->peers, &peer->link);
    return (uintptr_t)peer;
}

static int connect_by_port(struct ucx_transport *transport, struct ucx_peer *peer)
{
    struct ucx_port *port = port_of(peer);
    int status = fcx_ucx_look_up(transport->fabric, &port->socket, &port->lookup);
    if (!status)
        status = fcx_ucx_connect(peer, port->lookup->answer.address,
                                 le32toh(port->lookup->answer.address_len));
    if (status != -EAGAIN)
        fcx_ucx_end_lookup(&port->lookup);
    return status;
}

int fcx_ucx_prepare(struct ucx_transport *transport, struct ucx_peer *peer)
{
    int status = peer->ep || peer->failed ? 0
                 : peer->by_port          ? connect_by_port(transport, peer)
                                          : fcx_ucx_connect(peer, peer->address, peer->address_len);
    if (status)
        return status;
    return peer->ep ? fcx_ucx_reserve(transport) : -ECONNRESET;
}

void fcx_ucx_peer_leaving(struct fcx_transport *base, uint64_t handle,
                          const struct fcx_local_endpoint *local)
{
    struct ucx_connection *connection = ucx_peer_of(handle)->connection;
    (void)base;
    if (connection && local->pid)
        connection->local = *local;
}

/* UCX itself never notices a peer that died before it had answered the connection. */
void fcx_ucx_peer_failed(struct fcx_transport *base, uint64_t handle)
{
    struct ucx_peer *peer = ucx_peer_of(handle);
    (void)base;
    peer->failed = true;
    if (peer->connection)
        fcx_ucx_break(peer->connection);
}

/* A connection that another peer shares is that of a live endpoint which has been added again. */
void fcx_ucx_peer_disconnect(struct fcx_transport *base, uint64_t handle)
{
    const struct ucx_connection *connection = ucx_peer_of(handle)->connection;
    if (connection && !connection->peers->next && !connection->is_self &&
        ucx_transport_of(base)->fabric->detects_failures)
        fcx_ucx_peer_failed(base, handle);
}

void fcx_ucx_peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ucx_peer *peer = ucx_peer_of(handle);
    (void)base;
    if (peer->connection)
        fcx_ucx_leave(peer);
    fcx_list_remove(&peer->link);
    free_peer(peer);
}

void fcx_ucx_free_peers(struct ucx_transport *transport)
{
    FCX_FOR_EACH (link, &transport->peers)
        free_peer(peer_at(link));
    FCX_FOR_EACH (link, &transport->lost_peers)
        free_peer(peer_at(link));
}
