/* The state of active messages. docs/active-messages.md explains the flow control. */
#ifndef FCX_AM_CHANNEL_H
#define FCX_AM_CHANNEL_H

#include "am/am.h"
#include "am/wire.h"

struct fcx_pack {
    struct fcx_link link;
    struct fabctx_req req;
    struct fcx_am *am;
    struct fabctx_mem *mem; /* where the provider demands one */
    size_t len, capacity;
    bool standing; /* one of the receive buffers, as opposed to a copy or a pack to send */
    uint32_t peer; /* of a pack to send */
    /* Arrivals only. */
    uint64_t serial; /* in the order of posting, which is the order of matching */
    struct fcx_am_header header;
    size_t offset;    /* of the run to go on with */
    unsigned skipped; /* messages of that run that have been handled */
    _Alignas(8) char bytes[];
};

/* All that passes between this endpoint and one peer. It holds no buffer while it is idle. */
struct fcx_am_channel {
    /* The open pack's room, and its last run. All are zero while no pack is open. */
    char *cursor, *end;
    struct fcx_am_run *run;
    size_t run_len, run_stride;
    unsigned run_id, run_count;
    struct fcx_pack *open;

    struct fcx_link sealed; /* packs that wait for credit */
    size_t packs;           /* open, sealed or being sent; 0 once the peer is gone */
    uint32_t position, acknowledged, window;
    uint32_t asked; /* the position of our last FCX_AM_ACK_NOW, while `asking` */
    bool asking;    /* that has not been answered */
    uint8_t their_flags;

    struct fcx_link inbox;     /* packs that are in order, and not yet handled */
    uint32_t arrived, handled; /* positions */
    uint8_t our_flags;         /* as last told */
    bool paused, owes_header, removed;

    uint32_t peer;
    struct fcx_link all, sending, receiving,
        told_busy; /* on the lists of those names, or on none */
};

struct fcx_am_handler {
    fabctx_am_handler *run;
    void *arg;
};

struct fcx_am {
    struct fcx_layer layer;
    struct fabctx_ep *ep;
    struct fabctx_am_counters counters;
    size_t cap;
    uint32_t window; /* what each peer may have unacknowledged here */
    size_t outgoing; /* the bytes of packs that are open, sealed or being sent */
    bool interrupt;  /* the run being handled should look up from its loop */
    bool peers_changed;
    bool refused, eased; /* a send gave -EAGAIN; credit or room has come since the last wake */
    struct fcx_am_channel *current; /* whose handler is running */

    struct fcx_link all, sending, receiving, told_busy;
    struct fcx_link spare;     /* packs to send with */
    struct fcx_link posted;    /* receive buffers, oldest first */
    struct fcx_link unposted;  /* receive buffers that are free */
    struct fcx_link arrivals;  /* packs that wait for an earlier one, by serial */
    struct fcx_link strangers; /* packs whose sender has not been added, by serial */
    uint64_t last_serial;

    struct fcx_am_handler handlers[FABCTX_AM_IDS + FCX_AM_CONTROL_IDS];
};

/* Shares of the cap, in eighths. Receive buffers take one, and the peers' windows two. */
enum {
    FCX_AM_ADMITTING = 2, /* up to here, sends outside callbacks are taken */
    FCX_AM_CROWDED = 3,   /* from here, peers are told to start nothing new */
    FCX_AM_FULL = 4       /* from here, a peer that takes no replies is not served */
};

static inline bool fcx_am_past(const struct fcx_am *am, unsigned eighths)
{
    return am->outgoing >= am->cap / 8 * eighths;
}

static inline struct fcx_pack *fcx_pack_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_pack, link);
}

static inline void fcx_am_enlist(struct fcx_link *list, struct fcx_link *link)
{
    if (fcx_list_empty(link))
        fcx_list_append(list, link);
}

/* buffers.c. Those that make one give NULL, described, on failure. */
struct fcx_pack *fcx_pack_new(struct fcx_am *am, size_t capacity, const struct fabctx_req_ops *ops);
void fcx_pack_free(struct fcx_pack *pack);
void fcx_packs_free(struct fcx_link *list);

/* am.c */
struct fcx_am_channel *fcx_am_channel_new(struct fcx_am *am, uint32_t peer);
void fcx_am_channel_free(struct fcx_am *am, struct fcx_am_channel *channel);

static inline struct fcx_am_channel *fcx_am_channel_of(struct fcx_am *am, uint32_t peer)
{
    const struct fcx_peer_work *work = am->ep->peers.table[peer].work;
    return fcx_likely(work && work->am) ? work->am : fcx_am_channel_new(am, peer);
}

/* send.c */
void fcx_am_send_due(struct fcx_am *am);
/* For a peer that is gone. */
void fcx_am_drop_outgoing(struct fcx_am *am, struct fcx_am_channel *channel);

/* receive.c */
int fcx_am_make_receives(struct fcx_am *am);
void fcx_am_post_receives(struct fcx_am *am);
/* Takes in the `len` bytes that are in a pack. */
void fcx_am_arrive(struct fcx_am *am, struct fcx_pack *pack, size_t len);
/* Puts arrivals in order, and runs handlers. */
void fcx_am_handle_due(struct fcx_am *am);
/* For a peer that is being removed, and may be added again. */
void fcx_am_remember_debt(struct fcx_am *am, const struct fcx_am_channel *channel);
/* Frees a copy, or makes a receive buffer free. */
void fcx_am_retire(struct fcx_am *am, struct fcx_pack *pack);

#endif
