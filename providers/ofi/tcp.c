/* Closing an endpoint on the kernel's TCP. */
#include "ofi.h"

#include "core/sockets.h"

#include <stdatomic.h>
#include <string.h>

static atomic_uint open_transports;

uint32_t fcx_ofi_socket_key(const struct sockaddr *address)
{
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    uint32_t words[5] = {0}, key = 0;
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
        key = ((key << 15 | key >> 17) ^ words[i]) * UINT32_C(0x9e3779b1);
    return key ? key : 1;
}

static int compare_keys(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

struct keys {
    uint32_t own, *peers;
    size_t count;
};

/* Whether it was accepted at our address, or leads to a peer's. In the second case it may also
 * belong to another endpoint of this process. */
static bool may_be_ours(const void *arg, const struct sockaddr *near, const struct sockaddr *far)
{
    const struct keys *keys = arg;
    uint32_t far_key = fcx_ofi_socket_key(far);
    return fcx_ofi_socket_key(near) == keys->own ||
           bsearch(&far_key, keys->peers, keys->count, sizeof(far_key), compare_keys);
}

static struct fcx_sockets find_connections(const struct ofi_transport *transport)
{
    struct sockaddr_storage own;
    size_t count = transport->entry_count;
    uint32_t *peers = count ? calloc(count, sizeof(*peers)) : NULL;
    if (!peers)
        return (struct fcx_sockets){0};
    for (size_t i = 0; i < count; i++)
        peers[i] = transport->entries[i].socket_key;
    qsort(peers, count, sizeof(*peers), compare_keys);
    memcpy(&own, transport->base.address, sizeof(own));
    struct keys keys = {fcx_ofi_socket_key((struct sockaddr *)&own), peers, count};
    struct fcx_sockets found = fcx_sockets_find(may_be_ours, &keys);
    free(peers);
    return found;
}

static bool has_unsent(struct fcx_transport *base)
{
    return fcx_sockets_have_unsent(find_connections(ofi_transport_of(base)));
}

/* tcp frees a half-finished read twice at a close, but only once when its connection ends. */
static void end_reads(struct ofi_transport *transport, const struct fcx_sockets *found)
{
    for (size_t i = 0; i < found->count; i++) {
        fcx_socket_drop_arriving_data(found->list[i].fd);
        shutdown(found->list[i].fd, SHUT_RD);
    }
    /* A poll may serve as little as one connection. */
    struct fcx_completion ignored;
    for (size_t empty = 0; empty < 2 * found->count + 2;)
        empty += transport->base.ops.poll(&transport->base, &ignored, 1) == 0 || !ignored.req;
}

static int close_endpoint(struct ofi_transport *transport, bool unsafe)
{
    struct fcx_sockets found = find_connections(transport);
    fcx_sockets_hold(&found);
    if (unsafe)
        end_reads(transport, &found);
    int result = fi_close(&transport->ep->fid);
    fcx_sockets_let_go(found);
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
    /* Beside another endpoint, whose connections must not be ended, this one is left open. With no
     * progress it touches nothing. */
    int result = !unsafe || open_transports == 1 ? close_endpoint(transport, unsafe) : 0;
    open_transports--;
    return result;
}
