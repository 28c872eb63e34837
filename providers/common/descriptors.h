/* Working on a socket that a provider owns, and has no call for. */
#ifndef FCX_COMMON_DESCRIPTORS_H
#define FCX_COMMON_DESCRIPTORS_H

#include "transport.h"

/* Calls `visit` for each descriptor of this process until it gives true, and returns that
 * descriptor. It returns -1 otherwise, and without /proc. */
int fcx_find_descriptor(bool (*visit)(void *arg, int fd), void *arg);
/* The socket that listens at exactly this address, or -1. */
int fcx_socket_find_listener(const union fcx_socket_address *address);
/* The port from which a process has connected to the port of `to`; 0 unless there is exactly one.
 */
uint16_t fcx_process_source_port(uint32_t pid, const union fcx_socket_address *to);
/* As dup2(replacement, fd), but the epoll set that watched `fd`, if any, then watches the new
 * socket. It returns 0, or -1 with errno set. */
int fcx_socket_replace(int fd, int replacement);

#endif
