/* The inside of the scripted back end.
 *
 * A port is one transport. It has an agenda of events, in order of time, and carries out those that
 * are due when it is polled. A post becomes a work at its own port, and a packet on the agenda of
 * the peer's. A work ends as an event too, so completions come late and in any order.
 *
 * A work is unmatched (receives only), under way, finished or reportable, and is freed when a poll
 * reports it. A work and its packet point to each other until either is done with the other. Ports
 * and connections stay until the end of the run, so that nothing needs to forget them. */
#ifndef SIM_BACKEND_H
#define SIM_BACKEND_H

#include "backend/control.h"
#include "transport.h"

#include <errno.h>
#include <rdma/fi_endpoint.h>

#define SIM_MAX_MESSAGE ((size_t)1 << 20)

struct event {
    struct fcx_link link; /* on an agenda or a queue, or else on no list */
    int64_t due;
    void (*happen)(struct event *);
};

struct region {
    struct fcx_mr mr;
    struct fcx_link link;
    struct fcx_region range;
    uint64_t key;
    unsigned works;
};

struct fabric {
    struct fcx_fabric base;
    struct fcx_link link, regions;
    const struct fcx_services *services;
    struct sim_process *process;
};

/* One peer_add. */
struct connection {
    struct port *from, *to;
    uint64_t handle;
    int64_t ready_at; /* 0 until the first post */
    int64_t cut_at;   /* its packets that are due later are lost */
    bool removed, broken, probed, used;
    bool spoiled; /* an operation on it has failed with -EIO, at either end */
    unsigned works, one_sided_works, keys;
};

enum queue {
    TAGGED,
    UNTAGGED,
    QUEUES
};

struct port {
    struct fcx_transport base;
    struct fabric *fabric; /* NULL once it is closed */
    struct sim_process *process;
    uint64_t features;
    int64_t cut_at;
    struct connection **connections; /* all that it ever had */
    size_t connection_count;
    struct connection **handles; /* NULL where a handle is free */
    size_t handle_count;
    struct fcx_link agenda, reportable, works;
    struct fcx_link unmatched[QUEUES], unexpected[QUEUES];
    size_t receives, sends; /* that count against the limits */
    size_t unsent;          /* packets that a close would lose */
    bool drained;           /* the last call was a poll that gave nothing */

    struct fid_ep inline_ep;
    struct fid_cq inline_cq;
    struct fcx_completion inline_failure;
    int inline_status;
};

struct work {
    struct event event;
    struct fcx_link link;
    struct port *port;
    struct connection *connection; /* NULL for a receive from anyone */
    struct fabctx_req *req;        /* NULL for news of a peer or of the transport */
    struct fcx_op op;
    struct packet *packet;
    size_t *limited;      /* the port's count that it is in, or NULL */
    uint64_t fingerprint; /* of a buffer that must not change */
    bool matched, finished, cancelled;
    int status;
    size_t len;
    uint64_t tag;
};

struct packet {
    struct event event;
    struct connection *connection;
    struct work *work;    /* NULL if the sender no longer waits for it */
    struct work *receive; /* that it has matched */
    struct fcx_op op;
    struct fcx_rkey rkey;
    bool eager; /* `bytes` has the data */
    bool unsent;
    char bytes[];
};

/* ---- fabric.c ---- */

struct region *region_find(const struct fabric *fabric, uint64_t key);

/* ---- port.c ---- */

int port_open(struct fcx_fabric *base, const struct fcx_transport_config *config,
              struct fcx_transport **opened);
/* The start of every call of the library. */
struct port *port_enter(struct fcx_transport *transport);
struct connection *port_connection(const struct port *port, uint64_t handle);
int port_poll(struct fcx_transport *transport, struct fcx_completion *out, int max);
void port_kill(struct port *port);

/* ---- post.c ---- */

void post_fill_ops(struct port *port);

/* ---- inline.c ---- */

void inline_calls_offer(struct port *port);

/* ---- network.c ---- */

struct work *work_create(struct port *port, struct connection *connection, const struct fcx_op *op,
                         struct fabctx_req *req);
void work_finish(struct work *work, int status);
void work_free(struct work *work);
uint64_t work_fingerprint(const struct work *work);
/* `work` is NULL for an operation that needs no completion. */
void network_send(struct connection *connection, const struct fcx_op *op, struct work *work);
void network_receive(struct work *receive);
void network_advance(struct port *port);
/* Draws whether an operation fails with -EIO at this port, and counts it if so. `connection` is
 * NULL for the post of a receive. */
bool network_spoils(struct port *port, struct connection *connection, const struct fcx_op *op,
                    unsigned rate);
/* Fails all that is pending on it, and all later posts. */
void network_break(struct connection *connection);
/* Drops all that a port holds, and lets the senders know as far as the provider does. */
void network_leave(struct port *port);

static inline bool is_receive(const struct fcx_op *op)
{
    return op->code == FCX_OP_RECV || op->code == FCX_OP_RECV_UNTAGGED;
}

static inline bool is_one_sided(const struct fcx_op *op)
{
    return op->code == FCX_OP_PUT || op->code == FCX_OP_GET || op->code == FCX_OP_ATOMIC ||
           op->code == FCX_OP_FLUSH;
}

#endif
