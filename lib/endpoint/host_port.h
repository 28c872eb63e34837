/* Socket addresses as people write them: "host:port", or "[IPv6 address]:port". */
#ifndef FCX_HOST_PORT_H
#define FCX_HOST_PORT_H

#include "transport.h"

/* Room for the longest text that is read, and for the longest that is written. */
#define FCX_HOST_PORT_MAX 272

/* What a host stands for: an IPv4 address, an IPv6 address, or both in that order. */
struct fcx_host_addresses {
    union fcx_socket_address list[2];
    size_t count;
};

/* Splits `text` in place. -EINVAL, described, if it has another form. */
int fcx_host_port_split(char *text, const char **host, uint16_t *port);
/* As that, and then asks the system's resolver, which may wait. -EADDRNOTAVAIL, described, for an
 * unknown host. */
int fcx_host_port_resolve(const char *text, struct fcx_host_addresses *found);
/* Writes it with a numeric host, or nothing but a null for an address of no family. */
void fcx_host_port_format(const union fcx_socket_address *address, char text[FCX_HOST_PORT_MAX]);
/* Equal on all hosts for equal addresses and ports. 0 only for an address of no family. */
uint64_t fcx_host_port_hash(const union fcx_socket_address *address);

static inline bool fcx_host_is_wildcard(const union fcx_socket_address *address)
{
    return address->any.sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
                                              : address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

static inline uint16_t fcx_port_of(const union fcx_socket_address *address)
{
    return ntohs(address->any.sa_family == AF_INET6 ? address->v6.sin6_port : address->v4.sin_port);
}

#endif
