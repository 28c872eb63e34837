/* Peers on the kernel's TCP. The provider reports neither a refused connection, nor which socket is
 * whose, and has no call that ends one. */
#include "tcp.h"

#include "core/clock.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* Further peers wait their turn. */
#define PROBES_MAX 8
#define PROBE_LIFETIME (2 * FCX_SECOND)

/* A connection of our own, to see whether anything listens at a peer's port. */
struct probe {
    int fd; /* -1 if it is unused */
    uint64_t handle;
    int64_t since;
};

struct ofi_tcp_peers {
    struct fcx_transport_ops inner; /* the ops that this file wraps */
    uint32_t leaving_pid;
    struct probe probes[PROBES_MAX];
};

static union fcx_socket_address address_of(const struct ofi_transport *transport, uint64_t handle)
{
    union fcx_socket_address address = {.v6 = {0}};
    fi_av_lookup(transport->av, handle, &address, &(size_t){sizeof(address)});
    return address;
}

static int peer_add_socket(struct fcx_transport *base, const union fcx_socket_address *address,
                           uint64_t *handle)
{
    bool is_v6 = fcx_ip_is_v6(address);
    if (address->any.sa_family != ofi_tcp_own_address(ofi_transport_of(base)).any.sa_family)
        return fcx_services.fail(
            -EAFNOSUPPORT,
            "cannot reach %s, since this endpoint is on IPv%d; open it with a `listen` of %s",
            fcx_ip_format(address).text, is_v6 ? 4 : 6, is_v6 ? "[::]:0" : "0.0.0.0:0");
    return base->ops.peer_add(base, address, fcx_ip_len(address), handle);
}

/* ---- Probes ---- */

static void end_probe(struct probe *probe)
{
    if (probe->fd >= 0)
        close(probe->fd);
    probe->fd = -1;
}

/* The peer's probe, or else an unused one, or NULL. */
static struct probe *find_probe(struct ofi_tcp_peers *peers, uint64_t handle)
{
    struct probe *unused = NULL;
    for (struct probe *probe = peers->probes; probe != peers->probes + PROBES_MAX; probe++) {
        if (probe->fd < 0)
            unused = probe;
        else if (probe->handle == handle)
            return probe;
    }
    return unused;
}

/* Gives 0 once it is connected, EINPROGRESS until then, or the error. */
static int advance(struct probe *probe, const union fcx_socket_address *address, uint64_t handle)
{
    int error = EINPROGRESS;
    if (probe->fd < 0) {
        *probe = (struct probe){
            socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), handle,
            fcx_now_coarse()};
        if (probe->fd < 0 ||
            (connect(probe->fd, &address->any, fcx_ip_len(address)) != 0 && errno != EINPROGRESS))
            return errno;
    }
    if (poll(&(struct pollfd){.fd = probe->fd, .events = POLLOUT}, 1, 0) > 0)
        getsockopt(probe->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    return error;
}

static int peer_check_port(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    struct probe *probe = find_probe(transport->tcp_peers, handle);
    if (!probe)
        return -EAGAIN;
    union fcx_socket_address address = address_of(transport, handle);
    int error = advance(probe, &address, handle);
    if (error == EINPROGRESS)
        return -EAGAIN;
    end_probe(probe);
    return error == ECONNREFUSED ? -ECONNRESET : 0;
}

static void tick(struct fcx_transport *base)
{
    struct probe *probes = ofi_transport_of(base)->tcp_peers->probes;
    for (size_t i = 0; i < PROBES_MAX; i++)
        if (probes[i].fd >= 0 && fcx_now_coarse() - probes[i].since > PROBE_LIFETIME)
            end_probe(&probes[i]);
}

/* ---- Finding a peer's connection ---- */

struct search {
    union fcx_socket_address own, peer;
    uint16_t source_port;
};

static bool leads_to_listener(const void *arg, const struct sockaddr *local,
                              const struct sockaddr *remote)
{
    const struct search *search = arg;
    union fcx_socket_address other = fcx_ip_from(remote, sizeof(other));
    (void)local;
    return fcx_ip_equal(&other, &search->peer);
}

static bool comes_from_peer(const void *arg, const struct sockaddr *local,
                            const struct sockaddr *remote)
{
    const struct search *search = arg;
    union fcx_socket_address ours = fcx_ip_from(local, sizeof(ours)),
                             other = fcx_ip_from(remote, sizeof(other));
    return fcx_ip_port(&ours) == fcx_ip_port(&search->own) &&
           fcx_ip_same_host(&other, &search->peer) &&
           ntohs(fcx_ip_port(&other)) == search->source_port;
}

/* A socket is taken only if no other could be meant. Otherwise it gives -1. */
static int find_only(fcx_socket_filter *selects, const struct search *search)
{
    struct fcx_sockets found = fcx_sockets_find(selects, search);
    int fd = found.count == 1 ? found.list[0].fd : -1;
    free(found.list);
    return fd;
}

static uint16_t source_port(struct fcx_transport *base, uint64_t handle)
{
    union fcx_socket_address own = {.v6 = {0}};
    int fd = find_only(leads_to_listener,
                       &(struct search){.peer = address_of(ofi_transport_of(base), handle)});
    if (fd >= 0)
        getsockname(fd, &own.any, &(socklen_t){sizeof(own)});
    return ntohs(fcx_ip_port(&own));
}

static void peer_source_port(struct fcx_transport *base, uint64_t handle, uint16_t port)
{
    ofi_transport_of(base)->entries[handle].source_port = port;
}

static void peer_leaving(struct fcx_transport *base, uint64_t handle,
                         const struct fcx_local_endpoint *local)
{
    (void)handle;
    ofi_transport_of(base)->tcp_peers->leaving_pid = local->pid;
}

/* The provider takes the end of the socket for the peer's, and fails all that it holds for it. */
static void peer_disconnect(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    const struct ofi_av_entry *entry = &transport->entries[handle];
    struct search search = {.own = ofi_tcp_own_address(transport),
                            .peer = address_of(transport, handle),
                            .source_port = entry->source_port};
    /* It has been added again, and the connection is that peer's too. */
    if (entry->adds > 1)
        return;
    if (!search.source_port && transport->tcp_peers->leaving_pid)
        search.source_port =
            fcx_process_source_port(transport->tcp_peers->leaving_pid, &search.own);
    int accepted = find_only(comes_from_peer, &search);
    int opened = entry->source_port && accepted >= 0 ? -1 : find_only(leads_to_listener, &search);
    /* With both, one belongs to a second endpoint of its process or of ours. */
    if ((accepted < 0) != (opened < 0))
        shutdown(accepted < 0 ? opened : accepted, SHUT_RDWR);
}

static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_tcp_peers *peers = ofi_transport_of(base)->tcp_peers;
    struct probe *probe = find_probe(peers, handle);
    if (probe)
        end_probe(probe);
    peers->inner.peer_remove(base, handle);
}

static void close_transport(struct fcx_transport *base)
{
    struct ofi_tcp_peers *peers = ofi_transport_of(base)->tcp_peers;
    for (size_t i = 0; i < PROBES_MAX; i++)
        end_probe(&peers->probes[i]);
    peers->inner.close(base);
    free(peers);
}

int fcx_ofi_tcp_choose_ops(struct ofi_transport *transport)
{
    struct fcx_transport_ops *ops = &transport->base.ops;
    struct ofi_tcp_peers *peers = transport->tcp_peers = calloc(1, sizeof(*peers));
    if (!peers)
        return fcx_services.fail(-ENOMEM, "out of memory for an endpoint");
    for (size_t i = 0; i < PROBES_MAX; i++)
        peers->probes[i].fd = -1;
    peers->inner = *ops;
    ops->peer_add_socket = peer_add_socket;
    ops->peer_check_port = peer_check_port;
    ops->tick = tick;
    ops->source_port = source_port;
    ops->peer_source_port = peer_source_port;
    ops->peer_leaving = peer_leaving;
    ops->peer_disconnect = peer_disconnect;
    ops->peer_remove = peer_remove;
    ops->close = close_transport;
    return 0;
}
