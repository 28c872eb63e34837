#include "common/sockets.h"

#include "common/descriptors.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The most that TCP_LINGER2 takes. The kernel keeps a closed socket, and so its filter, for the
 * first 60 s of these. */
#define FIN_WAIT_SECONDS 120
#define HIGHEST_HOP_LIMIT 255
#define LIST_GROWTH 16

static bool is_selected(int fd, fcx_socket_filter *selects, const void *arg)
{
    struct sockaddr_storage local = {0}, remote = {0};
    socklen_t local_len = sizeof(local), remote_len = sizeof(remote);
    return getpeername(fd, (struct sockaddr *)&remote, &remote_len) == 0 &&
           (remote.ss_family == AF_INET || remote.ss_family == AF_INET6) &&
           getsockname(fd, (struct sockaddr *)&local, &local_len) == 0 &&
           (!selects || selects(arg, (struct sockaddr *)&local, (struct sockaddr *)&remote));
}

static void append(struct fcx_sockets *found, int fd)
{
    if (found->count == found->capacity) {
        size_t capacity = 2 * found->capacity + LIST_GROWTH;
        struct fcx_socket *list = reallocarray(found->list, capacity, sizeof(*list));
        if (!list)
            return;
        found->list = list;
        found->capacity = capacity;
    }
    found->list[found->count++] = (struct fcx_socket){fd, -1};
}

struct search {
    fcx_socket_filter *selects;
    const void *arg;
    struct fcx_sockets found;
};

static bool collect(void *arg, int fd)
{
    struct search *search = arg;
    if (is_selected(fd, search->selects, search->arg))
        append(&search->found, fd);
    return false;
}

struct fcx_sockets fcx_sockets_find(fcx_socket_filter *selects, const void *arg)
{
    struct search search = {.selects = selects, .arg = arg};
    fcx_find_descriptor(collect, &search);
    return search.found;
}

bool fcx_sockets_have_unsent(struct fcx_sockets found)
{
    int unsent = 0;
    for (size_t i = 0; i < found.count && !unsent; i++)
        if (ioctl(found.list[i].fd, SIOCOUTQNSD, &unsent) != 0)
            unsent = 0;
    free(found.list);
    return unsent;
}

static bool provider_has_open(const struct fcx_socket *connection)
{
    struct stat original, copy;
    return fstat(connection->fd, &original) == 0 && fstat(connection->copy, &copy) == 0 &&
           original.st_dev == copy.st_dev && original.st_ino == copy.st_ino;
}

/* Needs no privilege: no arriving segment has the highest hop limit. Acknowledgements are dropped
 * too, so a socket that still has bytes to send is better left as it is. */
static void drop_all_arriving(int fd)
{
    int unsent = 0;
    if (ioctl(fd, SIOCOUTQNSD, &unsent) != 0 || unsent)
        return;
    setsockopt(fd, IPPROTO_IP, IP_MINTTL, &(int){HIGHEST_HOP_LIMIT}, sizeof(int));
    setsockopt(fd, IPPROTO_IPV6, IPV6_MINHOPCOUNT, &(int){HIGHEST_HOP_LIMIT}, sizeof(int));
}

/* The filter cuts each arriving segment down to its header, so that its acknowledgement still
 * counts and its data causes no reset. Recent kernels allow it only with CAP_NET_ADMIN. */
void fcx_socket_drop_arriving_data(int fd)
{
    struct sock_filter keep_header = BPF_STMT(BPF_RET | BPF_K, 1);
    struct sock_fprog filter = {1, &keep_header};
    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) != 0)
        drop_all_arriving(fd);
    /* Unread data would cause a reset at the close. */
    int unread = 0;
    if (ioctl(fd, SIOCINQ, &unread) == 0 && unread > 0)
        recv(fd, NULL, (size_t)unread, MSG_TRUNC | MSG_DONTWAIT);
    setsockopt(fd, IPPROTO_TCP, TCP_LINGER2, &(int){FIN_WAIT_SECONDS}, sizeof(int));
}

void fcx_sockets_hold(struct fcx_sockets *found)
{
    for (size_t i = 0; i < found->count; i++)
        found->list[i].copy = fcntl(found->list[i].fd, F_DUPFD_CLOEXEC, 0);
}

void fcx_sockets_release(struct fcx_sockets found)
{
    for (size_t i = 0; i < found.count; i++) {
        const struct fcx_socket *held = &found.list[i];
        if (held->copy < 0)
            continue;
        if (!provider_has_open(held))
            fcx_socket_drop_arriving_data(held->copy);
        close(held->copy);
    }
    free(found.list);
}
