/* Closing an endpoint on the kernel's TCP without losing what it has sent.
 *
 * A send completes once a socket has taken it. The kernel delivers that even after the close, but
 * the first byte to arrive for a closed socket resets the connection, and both ends then throw away
 * what they hold. Providers have no call that helps, so their sockets are found in /proc:
 *
 *     find -> hold -> the provider's close -> release
 */
#ifndef FCX_COMMON_SOCKETS_H
#define FCX_COMMON_SOCKETS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

struct fcx_socket {
    int fd;
    int copy; /* keeps the socket open when the provider closes `fd`; -1 until it is held */
};

struct fcx_sockets {
    struct fcx_socket *list;
    size_t count, capacity;
};

typedef bool fcx_socket_filter(const void *arg, const struct sockaddr *local,
                               const struct sockaddr *remote);

/* The process's connected IP sockets; all of them if `selects` is NULL. Without memory or /proc it
 * finds none, and the provider's close then runs unprotected. */
struct fcx_sockets fcx_sockets_find(fcx_socket_filter *selects, const void *arg);
/* Frees the list. Bytes that were sent but not yet acknowledged do not count, since the peer has
 * already announced room for them. */
bool fcx_sockets_have_unsent(struct fcx_sockets found);
void fcx_sockets_hold(struct fcx_sockets *found);
/* Frees the list, and closes without a reset the sockets that the provider has closed. */
void fcx_sockets_release(struct fcx_sockets found);
void fcx_socket_drop_arriving_data(int fd);

#endif
