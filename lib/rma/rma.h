/* One-sided operations, as a layer of an endpoint. These expect its lock to be held. */
#ifndef FCX_RMA_H
#define FCX_RMA_H

#include "endpoint/endpoint.h"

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
    unsigned references; /* its slot's until it is removed, its remotes', and its parts' */
    size_t outstanding;  /* operations whose callback has not run, and parts of flushes */
    size_t accesses;     /* of revocable.c, whose reads may outlast a cancelled operation */
    struct fabctx_ep *ep;
    struct fcx_rkey flush_key;
    struct fcx_link link, active;
    struct fcx_link parts; /* of flushes, oldest first */
};

struct fabctx_remote {
    struct fabctx_ep *ep; /* NULL once it is closed */
    struct fcx_rkey rkey;
    size_t len;
    uint64_t addr;
    unsigned hot_access; /* `access`, or 0 if it is revocable */
    unsigned references; /* the caller's, and one for each operation in flight */
    struct fcx_rma_peer *peer;
    struct fcx_link link;
    unsigned access;      /* as in its key */
    bool released;        /* an operation has found that the peer gave it up */
    uint64_t guard_value; /* 0 if it has no guard */
    struct fcx_rkey guard;
};

/* remote.c */
int fcx_rma_attach(struct fabctx_ep *ep);
void fcx_remote_drop(struct fabctx_remote *remote);
void fcx_rma_peer_drop(struct fcx_rma *rma, struct fcx_rma_peer *peer);

static inline void fcx_rma_activate(struct fcx_rma *rma, struct fcx_rma_peer *peer)
{
    if (fcx_list_empty(&peer->active))
        fcx_list_append(&rma->active, &peer->active);
}

static inline bool fcx_rma_is_idle(const struct fcx_rma_peer *peer)
{
    return !peer->outstanding && !peer->accesses;
}

static inline void fcx_rma_tell_if_idle(const struct fcx_rma_peer *peer)
{
    struct fcx_transport *transport = peer->ep->transport;
    if (fcx_rma_is_idle(peer) && transport && transport->ops.peer_idle)
        transport->ops.peer_idle(transport, peer->flush_key.handle);
}

/* transfer.c */
/* Ends another escort's hold on an operation, and gives the result of `finishing`. */
bool fcx_rma_resume(struct fabctx_ep *ep, struct fcx_record *record, struct fabctx_remote *remote,
                    struct fabctx_event *event);

/* revocable.c */
size_t fcx_revocable_access_size(void);
/* In place of fcx_ep_submit. It escorts the record until it calls fcx_rma_resume. */
int fcx_revocable_submit(struct fabctx_remote *remote, struct fcx_record *record,
                         struct fcx_op *op);

/* flush.c */
size_t fcx_flush_part_size(void);
/* The operation `serial` of a peer has finished. */
void fcx_flush_note(struct fcx_rma_peer *peer, uint64_t serial, int status);
/* Fails the flushes that wait for a peer that is gone. */
void fcx_flush_abandon(struct fcx_rma_peer *peer);

#endif
