/* Opening an endpoint on the kernel's TCP at the host and port that the user gave.
 *
 * The provider is never given a wildcard host. It compares its own address with a peer's to tell
 * a connection to itself, and to choose between two that were opened at the same moment; with a
 * wildcard it would drop them all. So it gets the NIC's address, and its listener is then exchanged
 * for one on the wildcard. */
#include "tcp.h"

#include "select.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

bool fcx_ofi_tcp_can_listen(const struct fi_info *info, const union fcx_socket_address *listen)
{
    union fcx_socket_address own = ofi_tcp_address_of(info);
    if (own.any.sa_family != listen->any.sa_family)
        return false;
    /* libfabric lists only the first address of 127.0.0.0/8. */
    return fcx_ip_is_wildcard(listen) || fcx_ip_same_host(&own, listen) ||
           (fcx_ip_is_loopback(&own) && fcx_ip_is_loopback(listen));
}

int fcx_ofi_tcp_explain_listen(const struct fcx_fabric_config *config)
{
    struct fcx_ip_text where = fcx_ip_format(&config->listen);
    struct fcx_fabric_config any_nic = {.provider = config->provider, .listen = config->listen};
    if (fcx_ip_is_wildcard(&config->listen))
        return fcx_services.fail(-EADDRNOTAVAIL, "cannot listen on %s: %s%s has no IPv%d address",
                                 where.text, config->nic ? "the NIC " : "this host",
                                 config->nic ? config->nic : "",
                                 fcx_ip_is_v6(&config->listen) ? 6 : 4);
    struct fi_info *owner = fcx_ofi_find_with(&any_nic, (struct ofi_optional_caps){0});
    if (owner)
        fcx_services.fail(0,
                          "cannot listen on %s: that address is on the NIC %s, and the endpoint "
                          "is on %s; name that NIC, or none",
                          where.text, fcx_ofi_nic_of(owner), config->nic);
    else
        fcx_services.fail(0, "cannot listen on %s: no running NIC of this host has that address",
                          where.text);
    fi_freeinfo(owner);
    return -EADDRNOTAVAIL;
}

/* A shared domain was chosen without regard to `listen`. */
static int check_domain(const struct ofi_fabric *fabric, const union fcx_socket_address *listen)
{
    if (fcx_ofi_tcp_can_listen(fabric->info, listen))
        return 0;
    if (ofi_tcp_address_of(fabric->info).any.sa_family != listen->any.sa_family)
        return fcx_services.fail(-EADDRNOTAVAIL,
                                 "cannot listen on %s: the domain to share is on IPv%d; open this "
                                 "endpoint first, and share its domain",
                                 fcx_ip_format(listen).text, fcx_ip_is_v6(listen) ? 4 : 6);
    struct fcx_fabric_config config = {
        .provider = fabric->base.provider, .nic = fabric->base.nic, .listen = *listen};
    struct fi_info *info = fcx_ofi_find_with(&config, (struct ofi_optional_caps){0});
    int status = info ? 0 : fcx_ofi_tcp_explain_listen(&config);
    fi_freeinfo(info);
    return status;
}

static int cannot_listen(const union fcx_socket_address *listen, int error)
{
    const char *cause = error == EADDRINUSE ? "the port is taken; use another, or 0 for a free one"
                        : error == EACCES   ? "this user may not use so low a port"
                                            : strerror(error);
    bool known =
        error == EADDRINUSE || error == EACCES || error == EADDRNOTAVAIL || error == EMFILE;
    return fcx_services.fail(known ? -error : -EIO, "cannot listen on %s: %s",
                             fcx_ip_format(listen).text, cause);
}

/* Returns a socket that is bound to `*address` but does not listen yet, or a described failure. It
 * keeps the port from others, though not from the provider. A port of 0 is replaced. */
static int reserve(union fcx_socket_address *address)
{
    socklen_t len = fcx_ip_len(address);
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return cannot_listen(address, errno);
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &address->any, len) == 0 && getsockname(fd, &address->any, &len) == 0)
        return fd;
    int status = cannot_listen(address, errno);
    close(fd);
    return status;
}

static int open_at(struct ofi_transport *transport, const union fcx_socket_address *address)
{
    const struct ofi_fabric *fabric = transport->fabric;
    union fcx_socket_address source = *address;
    struct fi_info info = *fabric->info;
    if (source.any.sa_family)
        info.src_addr = &source;
    int result = fi_endpoint(fabric->domain, &info, &transport->ep, NULL);
    if (result)
        return fcx_ofi_fail(fabric, "fi_endpoint", result);
    fcx_ofi_tcp_opened(transport);
    return 0;
}

static int take_over_listener(const struct ofi_transport *transport,
                              const union fcx_socket_address *wanted, int reserved)
{
    union fcx_socket_address own = ofi_tcp_own_address(transport);
    int listener = fcx_socket_find_listener(&own);
    if (!fcx_ip_is_wildcard(wanted)) {
        /* A program that this process starts would keep the port from a restart. */
        fcntl(listener, F_SETFD, FD_CLOEXEC);
        return 0;
    }
    if (listener < 0)
        return fcx_services.fail(-EIO, "cannot listen on %s without /proc; name one address",
                                 fcx_ip_format(wanted).text);
    shutdown(listener, SHUT_RDWR);
    return listen(reserved, SOMAXCONN) == 0 && fcx_socket_replace(listener, reserved) == 0
               ? 0
               : cannot_listen(wanted, errno);
}

static int open_listening(struct ofi_transport *transport, union fcx_socket_address wanted,
                          int (*enable)(struct ofi_transport *))
{
    int status = check_domain(transport->fabric, &wanted);
    if (status)
        return status;
    int reserved = reserve(&wanted);
    if (reserved < 0)
        return reserved;
    union fcx_socket_address own = wanted;
    if (fcx_ip_is_wildcard(&wanted))
        own = fcx_ip_with_port(ofi_tcp_address_of(transport->fabric->info), fcx_ip_port(&wanted));
    status = open_at(transport, &own);
    if (!status)
        status = enable(transport);
    if (!status)
        status = take_over_listener(transport, &wanted, reserved);
    close(reserved);
    transport->base.listening = own;
    return status;
}

int fcx_ofi_tcp_open_endpoint(struct ofi_transport *transport,
                              const union fcx_socket_address *listen,
                              int (*enable)(struct ofi_transport *))
{
    if (listen->any.sa_family)
        return open_listening(transport, *listen, enable);
    int status = open_at(transport, listen);
    return status ? status : enable(transport);
}
