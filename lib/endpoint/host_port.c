#include "endpoint/host_port.h"

#include "core/blob.h"
#include "core/error.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int refuse(const char *text, const char *fault)
{
    return fcx_fail(-EINVAL, "\"%.80s\" %s; write it as host:4000, 192.0.2.1:4000 or [::1]:4000",
                    text, fault);
}

int fcx_host_port_split(char *text, const char **host, uint16_t *port)
{
    char *colon = strrchr(text, ':');
    bool bracketed = *text == '[';
    if (strstr(text, "://"))
        return refuse(text, "begins with a scheme");
    if (!colon || !colon[1] || strchr(colon, ']'))
        return refuse(text, "has no port");
    if (bracketed && colon[-1] != ']')
        return refuse(text, "has no closing bracket before its port");
    if (!bracketed && strchr(text, ':') != colon)
        return refuse(text, "has an IPv6 address without brackets");
    char *end = colon - bracketed;
    if (end == text + bracketed)
        return refuse(text, "has no host");
    unsigned long number = strtoul(colon + 1, NULL, 10);
    if (colon[1 + strspn(colon + 1, "0123456789")] || number > UINT16_MAX)
        return refuse(text, "has a port that is no number from 0 to 65535");
    *end = '\0';
    *host = text + bracketed;
    *port = (uint16_t)number;
    return 0;
}

static void take_first(const struct addrinfo *list, int family, struct fcx_host_addresses *found)
{
    while (list && list->ai_family != family)
        list = list->ai_next;
    if (list)
        memcpy(&found->list[found->count++], list->ai_addr, list->ai_addrlen);
}

int fcx_host_port_resolve(const char *text, struct fcx_host_addresses *found)
{
    char copy[FCX_HOST_PORT_MAX], service[sizeof("65535")];
    const char *host = NULL;
    uint16_t port = 0;
    if (strlen(text) >= sizeof(copy))
        return refuse(text, "is too long for a host and a port");
    snprintf(copy, sizeof(copy), "%s", text);
    int status = fcx_host_port_split(copy, &host, &port);
    if (status)
        return status;

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICSERV | (*text == '[' ? AI_NUMERICHOST : 0)};
    struct addrinfo *list;
    snprintf(service, sizeof(service), "%u", port);
    int error = getaddrinfo(host, service, &hints, &list);
    if (error && *text == '[')
        return refuse(text, "has no IPv6 address in its brackets");
    if (error)
        return fcx_fail(-EADDRNOTAVAIL, "the host \"%s\" cannot be found: %s", host,
                        gai_strerror(error));
    *found = (struct fcx_host_addresses){0};
    take_first(list, AF_INET, found);
    take_first(list, AF_INET6, found);
    freeaddrinfo(list);
    return 0;
}

void fcx_host_port_format(const union fcx_socket_address *address, char text[FCX_HOST_PORT_MAX])
{
    char host[FCX_HOST_PORT_MAX - sizeof("[]:65535")];
    *text = '\0';
    if (address->any.sa_family &&
        !getnameinfo(&address->any, sizeof(*address), host, sizeof(host), NULL, 0, NI_NUMERICHOST))
        snprintf(text, FCX_HOST_PORT_MAX, address->any.sa_family == AF_INET6 ? "[%s]:%u" : "%s:%u",
                 host, fcx_port_of(address));
}

uint64_t fcx_host_port_hash(const union fcx_socket_address *address)
{
    if (!address->any.sa_family)
        return 0;
    uint64_t host = address->any.sa_family == AF_INET6
                        ? fcx_hash(&address->v6.sin6_addr, sizeof(address->v6.sin6_addr))
                        : fcx_hash(&address->v4.sin_addr, sizeof(address->v4.sin_addr));
    return (host ^ (uint64_t)fcx_port_of(address) << 1) | 1;
}
