/* Closing an endpoint on the kernel's TCP without losing what it has sent.
 *
 * A send completes once a socket has taken it. The kernel delivers that even after the close, but
 * the first byte to arrive for a closed socket resets the connection, and both ends then throw away
 * what they hold. Providers have no call that helps, so their sockets are found in /proc. */
#ifndef FCX_SOCKETS_H
#define FCX_SOCKETS_H

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel's greatest. It keeps the socket, and so its filter, for the first 60 s of these. */
#define FCX_FIN_WAIT_SECONDS 120

struct fcx_socket {
    int fd;
    int copy; /* keeps it open when the provider closes `fd` */
};

struct fcx_sockets {
    struct fcx_socket *list;
    size_t count, capacity;
};

typedef bool fcx_socket_filter(const void *arg, const struct sockaddr *near,
                               const struct sockaddr *far);

static inline bool fcx_socket_is_selected(int fd, fcx_socket_filter *selects, const void *arg)
{
    struct sockaddr_storage near = {0}, far = {0};
    socklen_t near_len = sizeof(near), far_len = sizeof(far);
    return getpeername(fd, (struct sockaddr *)&far, &far_len) == 0 &&
           (far.ss_family == AF_INET || far.ss_family == AF_INET6) &&
           getsockname(fd, (struct sockaddr *)&near, &near_len) == 0 &&
           (!selects || selects(arg, (struct sockaddr *)&near, (struct sockaddr *)&far));
}

static inline void fcx_sockets_append(struct fcx_sockets *found, int fd)
{
    if (found->count == found->capacity) {
        size_t capacity = 2 * found->capacity + 16;
        struct fcx_socket *list = reallocarray(found->list, capacity, sizeof(*list));
        if (!list)
            return;
        found->list = list;
        found->capacity = capacity;
    }
    found->list[found->count++] = (struct fcx_socket){fd, -1};
}

/* The process's connected IP sockets; all of them if `selects` is NULL. Without memory or /proc it
 * finds none, and the close is the provider's own. */
static inline struct fcx_sockets fcx_sockets_find(fcx_socket_filter *selects, const void *arg)
{
    struct fcx_sockets found = {0};
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return found;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fcx_socket_is_selected(fd, selects, arg))
            fcx_sockets_append(&found, fd);
    }
    closedir(folder);
    return found;
}

/* Frees the list. Bytes that are only unacknowledged do not count: the peer has said that it has
 * room for them. */
static inline bool fcx_sockets_have_unsent(struct fcx_sockets found)
{
    int unsent = 0;
    for (size_t i = 0; i < found.count && !unsent; i++)
        if (ioctl(found.list[i].fd, SIOCOUTQNSD, &unsent) != 0)
            unsent = 0;
    free(found.list);
    return unsent;
}

static inline bool fcx_socket_still_open(const struct fcx_socket *connection)
{
    struct stat original, copy;
    return fstat(connection->fd, &original) == 0 && fstat(connection->copy, &copy) == 0 &&
           original.st_dev == copy.st_dev && original.st_ino == copy.st_ino;
}

/* The filter cuts each arriving segment down to its header, so that acknowledgements still count
 * and data causes no reset. */
static inline void fcx_socket_drop_arriving_data(int fd)
{
    struct sock_filter keep_header = BPF_STMT(BPF_RET | BPF_K, 1);
    struct sock_fprog filter = {1, &keep_header};
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
    /* Unread data would cause a reset at the close. */
    int unread = 0;
    if (ioctl(fd, SIOCINQ, &unread) == 0 && unread > 0)
        recv(fd, NULL, (size_t)unread, MSG_TRUNC | MSG_DONTWAIT);
    setsockopt(fd, IPPROTO_TCP, TCP_LINGER2, &(int){FCX_FIN_WAIT_SECONDS}, sizeof(int));
}

/* Before the provider's close. */
static inline void fcx_sockets_hold(struct fcx_sockets *found)
{
    for (size_t i = 0; i < found->count; i++)
        found->list[i].copy = fcntl(found->list[i].fd, F_DUPFD_CLOEXEC, 0);
}

/* After it. Frees the list, and closes without a reset those that the provider has closed. */
static inline void fcx_sockets_let_go(struct fcx_sockets found)
{
    for (size_t i = 0; i < found.count; i++) {
        const struct fcx_socket *held = &found.list[i];
        if (held->copy < 0)
            continue;
        if (!fcx_socket_still_open(held))
            fcx_socket_drop_arriving_data(held->copy);
        close(held->copy);
    }
    free(found.list);
}

#endif
