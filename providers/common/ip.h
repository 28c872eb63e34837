/* IP addresses with their ports, of either version. */
#ifndef FCX_COMMON_IP_H
#define FCX_COMMON_IP_H

#include "transport.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

static inline bool fcx_ip_is_v6(const union fcx_socket_address *address)
{
    return address->any.sa_family == AF_INET6;
}

static inline socklen_t fcx_ip_len(const union fcx_socket_address *address)
{
    return fcx_ip_is_v6(address) ? sizeof(address->v6) : sizeof(address->v4);
}

/* From a struct sockaddr_in or sockaddr_in6, which need not be aligned. */
static inline union fcx_socket_address fcx_ip_from(const void *bytes, size_t len)
{
    union fcx_socket_address address = {.v6 = {0}};
    memcpy(&address, bytes, len < sizeof(address) ? len : sizeof(address));
    return address;
}

/* Ports are in network byte order, and at the same place in both versions. */
static inline in_port_t fcx_ip_port(const union fcx_socket_address *address)
{
    return address->v4.sin_port;
}

static inline union fcx_socket_address fcx_ip_with_port(union fcx_socket_address address,
                                                        in_port_t port)
{
    address.v4.sin_port = port;
    return address;
}

static inline bool fcx_ip_is_wildcard(const union fcx_socket_address *address)
{
    return fcx_ip_is_v6(address) ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
                                 : address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

static inline bool fcx_ip_is_loopback(const union fcx_socket_address *address)
{
    return fcx_ip_is_v6(address)
               ? IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr)
               : ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static inline bool fcx_ip_same_host(const union fcx_socket_address *a,
                                    const union fcx_socket_address *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    return fcx_ip_is_v6(a) ? IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr)
                           : a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
}

static inline bool fcx_ip_equal(const union fcx_socket_address *a,
                                const union fcx_socket_address *b)
{
    return fcx_ip_same_host(a, b) && fcx_ip_port(a) == fcx_ip_port(b);
}

struct fcx_ip_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* As "host:port", for an error text. */
static inline struct fcx_ip_text fcx_ip_format(const union fcx_socket_address *address)
{
    char host[INET6_ADDRSTRLEN] = "";
    struct fcx_ip_text result;
    if (fcx_ip_is_v6(address))
        inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host));
    else
        inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
    snprintf(result.text, sizeof(result.text), fcx_ip_is_v6(address) ? "[%s]:%u" : "%s:%u", host,
             ntohs(fcx_ip_port(address)));
    return result;
}

#endif
