/* Finding an endpoint by host:port. The port only tells whoever connects the worker's address, and
 * then closes the connection. From there on the peer is like one that was added by that address.
 *
 * UCX's own listener is not used. It parses whatever arrives and keeps a descriptor for each idle
 * connection, and its endpoints are never shared with those that are made from an address. */
#ifndef FCX_UCX_PORTS_H
#define FCX_UCX_PORTS_H

#include "common/ip.h"
#include "ucx.h"

/* The last character is the version of the format. */
#define UCX_ANSWER_MAGIC "fabctx:ucx:port1"

/* What a port sends, up to the end of the address. Numbers are little-endian. */
struct ucx_answer {
    char magic[sizeof(UCX_ANSWER_MAGIC) - 1];
    char wire[FCX_NAME_MAX];
    uint64_t host_id;
    uint32_t pid, address_len;
    uint8_t address[FCX_NATIVE_ADDRESS_MAX];
};

#define UCX_ANSWER_HEADER offsetof(struct ucx_answer, address)

/* A client's connection to a port, while the answer is under way. */
struct ucx_lookup {
    int fd;
    size_t received;
    struct ucx_answer answer;
};

/* ---- listener.c ---- */

/* Once the transport has its address. It sets `listening`. */
int fcx_ucx_listen(struct ucx_transport *transport, const union fcx_socket_address *address);
void fcx_ucx_stop_listening(struct ucx_transport *transport);

/* ---- lookup.c ---- */

/* Starts `*started` if that is NULL, and never waits. Gives 0 once the answer is whole and can be
 * used, and until then -EAGAIN. Any other result is described. */
int fcx_ucx_look_up(const struct ucx_fabric *fabric, const union fcx_socket_address *address,
                    struct ucx_lookup **started);
/* Frees `*lookup`, which may be NULL, and sets it to NULL. */
void fcx_ucx_end_lookup(struct ucx_lookup **lookup);

#endif
