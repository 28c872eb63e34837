/* Closing an endpoint on the kernel's TCP without losing what it has sent.
 *
 * A send completes once a socket has taken it. The kernel delivers that even after the close, but
 * the first byte to arrive for a closed socket resets the connection, and both ends then throw away
 * what they hold. libfabric has no call that helps, so its sockets are found in /proc. */
#include "ofi.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel's greatest. It keeps the socket, and so its filter, for the first 60 s of these. */
#define FIN_WAIT_SECONDS 120

static atomic_uint open_transports;

struct connection {
    int fd;
    int copy; /* keeps it open when the provider closes `fd` */
};

struct connections {
    struct connection *list;
    size_t count, capacity;
};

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

/* Whether `fd` was accepted at our address, or leads to a peer's. In the second case it may also
 * belong to another endpoint of this process. */
static bool may_be_ours(int fd, uint32_t own_key, const uint32_t *peer_keys, size_t count)
{
    struct sockaddr_storage near = {0}, far = {0};
    socklen_t near_len = sizeof(near), far_len = sizeof(far);
    if (getpeername(fd, (struct sockaddr *)&far, &far_len) != 0 ||
        (far.ss_family != AF_INET && far.ss_family != AF_INET6) ||
        getsockname(fd, (struct sockaddr *)&near, &near_len) != 0)
        return false;
    uint32_t far_key = fcx_ofi_socket_key((struct sockaddr *)&far);
    return fcx_ofi_socket_key((struct sockaddr *)&near) == own_key ||
           bsearch(&far_key, peer_keys, count, sizeof(*peer_keys), compare_keys);
}

static void append(struct connections *found, int fd)
{
    if (found->count == found->capacity) {
        size_t capacity = 2 * found->capacity + 16;
        struct connection *list = reallocarray(found->list, capacity, sizeof(*list));
        if (!list)
            return;
        found->list = list;
        found->capacity = capacity;
    }
    found->list[found->count++] = (struct connection){fd, -1};
}

/* Without memory or /proc it finds none, and the close is the provider's own. */
static struct connections find_connections(const struct ofi_transport *transport)
{
    struct connections found = {0};
    struct sockaddr_storage own;
    size_t count = transport->entry_count;
    uint32_t *keys = count ? calloc(count, sizeof(*keys)) : NULL;
    DIR *folder = keys ? opendir("/proc/self/fd") : NULL;
    if (folder) {
        for (size_t i = 0; i < count; i++)
            keys[i] = transport->entries[i].socket_key;
        qsort(keys, count, sizeof(*keys), compare_keys);
        memcpy(&own, transport->base.address, sizeof(own));
        uint32_t own_key = fcx_ofi_socket_key((struct sockaddr *)&own);
        for (const struct dirent *entry; (entry = readdir(folder));) {
            int fd = (int)strtol(entry->d_name, NULL, 10);
            if (entry->d_name[0] != '.' && may_be_ours(fd, own_key, keys, count))
                append(&found, fd);
        }
        closedir(folder);
    }
    free(keys);
    return found;
}

/* Bytes that are only unacknowledged do not count: the peer has said that it has room for them. */
static bool has_unsent(struct fcx_transport *base)
{
    struct connections found = find_connections(ofi_transport_of(base));
    int unsent = 0;
    for (size_t i = 0; i < found.count && !unsent; i++)
        if (ioctl(found.list[i].fd, SIOCOUTQNSD, &unsent) != 0)
            unsent = 0;
    free(found.list);
    return unsent;
}

static bool still_open(const struct connection *connection)
{
    struct stat original, copy;
    return fstat(connection->fd, &original) == 0 && fstat(connection->copy, &copy) == 0 &&
           original.st_dev == copy.st_dev && original.st_ino == copy.st_ino;
}

/* The filter cuts each arriving segment down to its header, so that acknowledgements still count
 * and data causes no reset. */
static void drop_arriving_data(int fd)
{
    struct sock_filter keep_header = BPF_STMT(BPF_RET | BPF_K, 1);
    struct sock_fprog filter = {1, &keep_header};
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
    /* Unread data would cause a reset at the close. */
    int unread = 0;
    if (ioctl(fd, SIOCINQ, &unread) == 0 && unread > 0)
        recv(fd, NULL, (size_t)unread, MSG_TRUNC | MSG_DONTWAIT);
    setsockopt(fd, IPPROTO_TCP, TCP_LINGER2, &(int){FIN_WAIT_SECONDS}, sizeof(int));
}

/* tcp frees a half-finished read twice at a close, but only once when its connection ends. */
static void end_reads(struct ofi_transport *transport, const struct connections *found)
{
    for (size_t i = 0; i < found->count; i++) {
        drop_arriving_data(found->list[i].fd);
        shutdown(found->list[i].fd, SHUT_RD);
    }
    /* A poll may serve as little as one connection. */
    struct fcx_completion ignored;
    for (size_t empty = 0; empty < 2 * found->count + 2;)
        empty += transport->base.ops.poll(&transport->base, &ignored, 1) == 0 || !ignored.req;
}

static int close_endpoint(struct ofi_transport *transport, bool unsafe)
{
    struct connections found = find_connections(transport);
    for (size_t i = 0; i < found.count; i++)
        found.list[i].copy = fcntl(found.list[i].fd, F_DUPFD_CLOEXEC, 0);
    if (unsafe)
        end_reads(transport, &found);
    int result = fi_close(&transport->ep->fid);
    for (size_t i = 0; i < found.count; i++) {
        const struct connection *connection = &found.list[i];
        if (connection->copy < 0)
            continue;
        if (!still_open(connection))
            drop_arriving_data(connection->copy);
        close(connection->copy);
    }
    free(found.list);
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
