/* The layer of one-sided operations. It owns the imported keys, and for each peer the account of
 * what a flush must wait for.
 *
 * Each operation gets a serial number. A flush waits for a peer's operations with lower ones, and
 * then, if the peer is dirty, has the transport flush it. A peer is on the `active` list while it
 * is dirty or has operations outstanding. An imported key and its peer's state last until the last
 * operation that uses them has completed.
 *
 * Every function here expects the endpoint's lock. */
#ifndef FCX_RMA_H
#define FCX_RMA_H

#include "rma/layer.h"

#define FCX_RMA_SLOT 0

struct fcx_rma {
    struct fcx_layer layer;
    struct fabctx_ep *ep;
    struct fcx_link remotes, peers;
    struct fcx_link active; /* the peers that a flush of all has to visit */
    struct fcx_pool parts, accesses;
    uint64_t next_serial;
};

/* A peer from which a key has been imported. */
struct fcx_rma_peer {
    bool dirty; /* it has puts that no flush covers */
    uint32_t id;
    unsigned references; /* one until it is removed, and one for each key and flush part */
    size_t outstanding;  /* operations whose callback has not run, and parts of flushes */
    size_t accesses;     /* to revocable memory; a guard's read may outlast its operation */
    struct fabctx_ep *ep;
    struct fcx_rkey flush_key; /* a copy of the key that was imported last */
    struct fcx_link link, active;
    struct fcx_link parts; /* of flushes, oldest first */
};

struct fabctx_remote {
    struct fabctx_ep *ep; /* NULL once it is closed */
    struct fcx_rkey rkey;
    size_t len;
    uint64_t addr;
    unsigned fast_access; /* `access`, or 0 if it is revocable */
    unsigned references;  /* the caller's, and one for each operation in flight */
    struct fcx_rma_peer *peer;
    struct fcx_link link;
    unsigned access;      /* as in its key */
    bool released;        /* an operation has found that the peer has released it */
    uint64_t guard_value; /* 0 if it has no guard */
    struct fcx_rkey guard;
    uint64_t staging_id; /* 0 if its owner's library cannot be asked */
    bool staged_only;    /* it has no `rkey` */
};

/* The layer's slot in an operation. */
struct fcx_rma_op {
    union {
        struct { /* a put, get or atomic */
            struct fabctx_remote *remote;
            struct fcx_revocable_access *access; /* while revocable.c's hooks are set */
            uint64_t serial;
            bool notifies;
            bool staged;   /* the target's library carries it out */
            int flush_gpu; /* of a get that the provider writes to a GPU, and else negative */
            enum fcx_op_code step; /* of a put that notifies: what is at the provider now */
            uint64_t notify_tag;
            size_t put_len;
            struct fcx_atomic_words words;
        };
        struct { /* a flush */
            size_t parts_left;
            int status; /* the first error */
        };
    };
};

static inline struct fcx_rma_op *fcx_rma_op(const struct fcx_record *record)
{
    return fcx_ep_op_slot(record);
}

static inline struct fcx_rma *fcx_rma_of(const struct fabctx_ep *ep)
{
    return (struct fcx_rma *)fcx_ep_layer(ep, FCX_RMA_SLOT);
}

/* ---- remote.c ---- */

/* For an operation that has ended with -EACCES. It sets the error text. */
void fcx_remote_note_release(struct fabctx_remote *remote, const struct fcx_record *record);
void fcx_remote_drop(struct fabctx_remote *remote);
void fcx_rma_peer_drop(struct fcx_rma *rma, struct fcx_rma_peer *peer);

static inline bool fcx_rma_is_idle(const struct fcx_rma_peer *peer)
{
    return !peer->outstanding && !peer->accesses;
}

static inline void fcx_rma_notify_if_idle(const struct fcx_rma_peer *peer)
{
    struct fcx_transport *transport = fcx_ep_transport(peer->ep);
    if (fcx_rma_is_idle(peer) && transport && transport->ops.peer_idle)
        transport->ops.peer_idle(transport, peer->flush_key.handle);
}

/* ---- transfer.c ---- */

extern const struct fcx_op_hooks fcx_rma_hooks;

/* ---- revocable.c ---- */

size_t fcx_revocable_access_size(void);
/* In place of fcx_ep_submit. It sets hooks of its own, and puts fcx_rma_hooks back at the end. */
int fcx_revocable_submit(struct fabctx_remote *remote, struct fcx_record *record,
                         struct fcx_op *op);

/* ---- flush.c ---- */

size_t fcx_flush_part_size(void);
/* The operation `serial` of a peer has finished. */
void fcx_flush_op_finished(struct fcx_rma_peer *peer, uint64_t serial, int status);
/* Fails the flushes that wait for a peer that is gone. */
void fcx_flush_abandon(struct fcx_rma_peer *peer);

#endif
