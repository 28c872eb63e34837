/* The port of an endpoint. The thread that UCX has anyway answers it, so polling costs nothing
 * more, and a server sleeps on until a client's first message comes. That thread touches only the
 * listener, which does not change while it is open. */
#include "ports.h"

#include <ucs/async/async_fwd.h>

#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct ucx_listener {
    int fd;
    size_t answer_len;
    struct ucx_answer answer;
};

/* An answer fits in an empty socket's buffer, so no client can make this wait. */
static void answer_all(int fd, ucs_event_set_types_t events, void *arg)
{
    const struct ucx_listener *listener = arg;
    (void)events;
    for (;;) {
        int client = accept4(fd, NULL, NULL, SOCK_CLOEXEC);
        if (client < 0 && errno != ECONNABORTED && errno != EINTR)
            return;
        if (client >= 0) {
            send(client, &listener->answer, listener->answer_len, MSG_DONTWAIT | MSG_NOSIGNAL);
            close(client);
        }
    }
}

/* How well an interface's address stands for a wildcard of this family; 0 if not at all. */
static int merit_of(const struct ifaddrs *interface, const char *nic, int family)
{
    const union fcx_socket_address *address = (const void *)interface->ifa_addr;
    if (!address || !(interface->ifa_flags & IFF_RUNNING))
        return 0;
    bool is_v6 = address->any.sa_family == AF_INET6;
    if (is_v6 ? family != AF_INET6 || IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr)
              : address->any.sa_family != AF_INET)
        return 0;
    bool is_named = fcx_names_find(nic, interface->ifa_name, strlen(interface->ifa_name));
    bool leaves_host = !(interface->ifa_flags & IFF_LOOPBACK);
    return 1 + (is_named << 2 | leaves_host << 1 | (address->any.sa_family == family));
}

static void replace_wildcard(union fcx_socket_address *address, const char *nic)
{
    struct ifaddrs *interfaces;
    int family = address->any.sa_family, best = 0;
    in_port_t port = address->v4.sin_port;
    if (getifaddrs(&interfaces) != 0)
        return;
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
        int merit = merit_of(interface, nic, family);
        if (merit > best) {
            best = merit;
            memcpy(address, interface->ifa_addr, fcx_ip_len((const void *)interface->ifa_addr));
        }
    }
    freeifaddrs(interfaces);
    /* Both families have their port in the same place. */
    address->v4.sin_port = port;
}

static int refuse(const struct fcx_services *services, int error)
{
    switch (error) {
    case EADDRINUSE:
        return services->fail(-error, "the port of `listen` is in use; choose another, or port 0");
    case EACCES:
        return services->fail(-error, "this user may not listen on the port of `listen`; choose "
                                      "one above 1023");
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
    case EINVAL:
    case ENODEV:
        return services->fail(-EADDRNOTAVAIL,
                              "the host of `listen` is no address of this host; name one that is");
    default:
        return services->fail(error == EMFILE || error == ENFILE ? -EMFILE : -EIO,
                              "cannot open the port of `listen`: %s", strerror(error));
    }
}

static bool open_port(int fd, const union fcx_socket_address *address,
                      union fcx_socket_address *bound)
{
    socklen_t len = sizeof(*bound);
    /* The kernel remembers a predecessor's connections for a minute. */
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    return bind(fd, &address->any, fcx_ip_len(address)) == 0 && listen(fd, SOMAXCONN) == 0 &&
           getsockname(fd, &bound->any, &len) == 0;
}

static void write_answer(struct ucx_listener *listener, const struct ucx_transport *transport)
{
    struct ucx_answer *answer = &listener->answer;
    memcpy(answer->magic, UCX_ANSWER_MAGIC, sizeof(answer->magic));
    memcpy(answer->wire, transport->fabric->base.wire, sizeof(answer->wire));
    answer->host_id = htole64(transport->fabric->services->host_id());
    answer->pid = htole32((uint32_t)getpid());
    answer->address_len = htole32((uint32_t)transport->base.address_len);
    memcpy(answer->address, transport->base.address, transport->base.address_len);
    listener->answer_len = UCX_ANSWER_HEADER + transport->base.address_len;
}

static int start(struct ucx_transport *transport, struct ucx_listener *listener,
                 const union fcx_socket_address *address)
{
    const struct ucx_fabric *fabric = transport->fabric;
    if (listener->fd < 0 || !open_port(listener->fd, address, &transport->base.listening))
        return refuse(fabric->services, errno);
    if (fcx_ip_is_wildcard(address))
        replace_wildcard(&transport->base.listening, fabric->base.nic);
    write_answer(listener, transport);
    /* Unless it were edge-triggered, the thread would spin while no descriptor is left. */
    ucs_status_t status = ucs_async_set_event_handler(
        UCS_ASYNC_MODE_THREAD_SPINLOCK, listener->fd,
        UCS_EVENT_SET_EVREAD | UCS_EVENT_SET_EDGE_TRIGGERED, answer_all, listener, NULL);
    return status == UCS_OK ? 0
                            : fcx_ucx_fail(fabric->services, "ucs_async_set_event_handler", status);
}

int fcx_ucx_listen(struct ucx_transport *transport, const union fcx_socket_address *address)
{
    struct ucx_listener *listener = calloc(1, sizeof(*listener));
    if (!listener)
        return transport->fabric->services->fail(-ENOMEM, "out of memory for a port");
    listener->fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int status = start(transport, listener, address);
    if (!status) {
        transport->listener = listener;
        return 0;
    }
    if (listener->fd >= 0)
        close(listener->fd);
    free(listener);
    return status;
}

void fcx_ucx_stop_listening(struct ucx_transport *transport)
{
    struct ucx_listener *listener = transport->listener;
    if (!listener)
        return;
    ucs_async_remove_handler(listener->fd, true);
    /* A forked child's copy of the descriptor would otherwise keep the port. */
    shutdown(listener->fd, SHUT_RDWR);
    close(listener->fd);
    free(listener);
}
