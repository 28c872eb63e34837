/* Closing an endpoint on the kernel's TCP: finding which of the process's sockets are this
 * endpoint's, for common/sockets.h, and avoiding a crash of libfabric 1.17. */
#include "tcp.h"

#include <netinet/in.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The port, and an IPv6 address. */
#define KEY_WORDS (1 + sizeof(struct in6_addr) / sizeof(uint32_t))
/* Of a multiplicative hash. The multiplier is a prime near 2^32 divided by the golden ratio. */
#define HASH_ROTATION 15
#define HASH_MULTIPLIER UINT32_C(0x9e3779b1)

static atomic_uint open_transports;

uint32_t fcx_ofi_socket_key(const struct sockaddr *address)
{
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    uint32_t words[KEY_WORDS] = {0}, key = 0;
    if (address->sa_family == AF_INET) {
        memcpy(&v4, address, sizeof(v4));
        words[0] = v4.sin_port;
        words[1] = v4.sin_addr.s_addr;
    } else if (address->sa_family == AF_INET6) {
        memcpy(&v6, address, sizeof(v6));
        words[0] = v6.sin6_port;
        memcpy(&words[1], &v6.sin6_addr, sizeof(v6.sin6_addr));
    }
    for (size_t i = 0; i < FCX_COUNT(words); i++)
        key = ((key << HASH_ROTATION | key >> (32 - HASH_ROTATION)) ^ words[i]) * HASH_MULTIPLIER;
    return key ? key : 1;
}

static int compare_keys(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

/* Whether a socket was accepted at our address, or leads to a peer's. In the second case it may
 * also belong to another endpoint of this process. */
static bool may_be_ours(const void *arg, const struct sockaddr *local,
                        const struct sockaddr *remote)
{
    const struct ofi_transport *transport = arg;
    struct sockaddr_storage own;
    memcpy(&own, transport->base.address, sizeof(own));
    uint32_t key = fcx_ofi_socket_key(remote);
    return fcx_ofi_socket_key(local) == fcx_ofi_socket_key((struct sockaddr *)&own) ||
           bsearch(&key, transport->socket_keys, transport->entry_count, sizeof(key), compare_keys);
}

/* NULL with no peers or no memory. */
static uint32_t *sorted_keys(const struct ofi_transport *transport)
{
    size_t count = transport->entry_count;
    uint32_t *keys = count ? calloc(count, sizeof(*keys)) : NULL;
    if (!keys)
        return NULL;
    for (size_t i = 0; i < count; i++)
        keys[i] = transport->entries[i].socket_key;
    qsort(keys, count, sizeof(*keys), compare_keys);
    return keys;
}

/* Only for a transport that is closing: it gets no more peers, so its keys are sorted once. */
static struct fcx_sockets find_connections(struct ofi_transport *transport)
{
    if (!transport->socket_keys)
        transport->socket_keys = sorted_keys(transport);
    return transport->socket_keys ? fcx_sockets_find(may_be_ours, transport)
                                  : (struct fcx_sockets){0};
}

static bool has_unsent(struct fcx_transport *base)
{
    return fcx_sockets_have_unsent(find_connections(ofi_transport_of(base)));
}

/* At a close, tcp frees a half-finished read twice. If the connection ends first, it frees it
 * once. */
static void end_reads(struct ofi_transport *transport, const struct fcx_sockets *found)
{
    for (size_t i = 0; i < found->count; i++) {
        fcx_socket_drop_arriving_data(found->list[i].fd);
        shutdown(found->list[i].fd, SHUT_RD);
    }
    /* A poll may serve only one connection, so there are two empty ones for each, and two more. */
    struct fcx_completion ignored;
    for (size_t empty = 0; empty < 2 * found->count + 2;) {
        int result = transport->base.ops.poll(&transport->base, &ignored, 1);
        empty += result == 0 || (result < 0 && !ignored.req);
    }
}

static int close_endpoint(struct ofi_transport *transport, bool unsafe)
{
    struct fcx_sockets found = find_connections(transport);
    fcx_sockets_hold(&found);
    if (unsafe)
        end_reads(transport, &found);
    int result = fi_close(&transport->ep->fid);
    fcx_sockets_release(found);
    return result;
}

void fcx_ofi_tcp_opened(struct ofi_transport *transport)
{
    transport->base.ops.has_unsent = has_unsent;
    open_transports++;
}

int fcx_ofi_tcp_close_endpoint(struct ofi_transport *transport)
{
    bool unsafe = transport->base.receiving_at_close &&
                  transport->fabric->quirks & FCX_QUIRK_CLOSE_IN_READ_CRASHES;
    /* Ending the reads could hit the connections of another endpoint in this process. If there is
     * one, this endpoint is leaked instead. It gets no more progress, so it touches no buffer. */
    int result = !unsafe || open_transports == 1 ? close_endpoint(transport, unsafe) : 0;
    open_transports--;
    free(transport->socket_keys);
    return result;
}
