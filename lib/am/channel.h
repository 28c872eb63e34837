/* The state of active messages. The layer owns the packs, which are batches of messages that travel
 * as one untagged message each, and a channel for each peer that it has exchanged any with.
 *
 *     to send:    spare -> open -> queued (no credit yet) -> at the provider -> spare
 *     to receive: unposted -> posted -> arrivals -> a channel's inbox -> unposted
 *                                          |  ^
 *                                     unknown_senders
 *
 * Flow control counts in positions: the sum of the costs of all packs so far, modulo 2^32. A pack
 * leaves only while `position - acknowledged` is below the receiver's window. Every header
 * acknowledges what its sender has handled, and a header alone is sent if no pack is due.
 *
 * Packs of one peer are handled in the order in which they were sent. A pack that must wait is
 * copied, so receive buffers are never all taken. docs/active-messages.md has the user's view. */
#ifndef FCX_AM_CHANNEL_H
#define FCX_AM_CHANNEL_H

#include "am/am.h"
#include "am/wire.h"

/* The most receive buffers that are posted at a time. */
#define FCX_AM_RECEIVES 32

struct fcx_pack {
    struct fcx_link link;
    struct fabctx_req req;
    struct fcx_am *am;
    struct fabctx_mem *mem; /* where the provider demands one */
    size_t len, capacity;
    bool is_receive_buffer; /* and not a copy of one, or a pack to send */
    uint32_t peer;          /* of a pack to send */
    /* Arrivals only. */
    uint64_t serial; /* in the order of posting, which is the order of matching */
    struct fcx_am_header header;
    size_t offset;    /* of the first run that is not fully handled */
    unsigned skipped; /* messages of that run that have been handled */
    _Alignas(8) char bytes[];
};

/* All that passes between this endpoint and one peer. It holds no buffer while it is idle. */
struct fcx_am_channel {
    /* The open pack's free space, and its last run. The pointers are NULL if no pack is open. */
    char *cursor, *end;
    struct fcx_am_run *run;
    size_t run_len, run_stride;
    unsigned run_id, run_count;
    struct fcx_pack *open;

    /* Sending. */
    struct fcx_link queued;        /* full packs that wait for credit */
    size_t packs;                  /* open, queued or at the provider; 0 once the peer is gone */
    uint32_t position;             /* of the last pack sent */
    uint32_t acknowledged, window; /* as the peer last stated them */
    uint32_t ack_request_position; /* of our last FCX_AM_ACK_NOW */
    bool ack_requested;            /* and that is not answered yet */
    uint8_t their_flags;           /* of the peer's last header */

    /* Receiving. */
    struct fcx_link inbox;     /* packs that are in order, and not yet handled */
    uint32_t arrived, handled; /* the positions of the last pack put in order, and handled */
    uint8_t our_flags;         /* of our last header */
    bool paused;               /* its messages are not handled, since it takes no replies */
    bool owes_header;          /* the peer must get a header even if there is no message for it */
    bool removed;

    uint32_t peer;
    struct fcx_link all, sending, receiving, signalled_busy; /* for the layer's lists */
};

struct fcx_am_handler {
    fabctx_am_handler *run;
    void *arg;
};

struct fcx_am {
    struct fcx_layer layer;
    struct fabctx_ep *ep;
    struct fabctx_am_counters counters;
    size_t cap;           /* on the memory of all packs */
    size_t max_payload;   /* 0 if the layer is there only for control messages */
    uint32_t window;      /* what each peer may have unacknowledged here */
    size_t outgoing;      /* the bytes of packs that are open, queued or at the provider */
    bool recheck;         /* a handler has changed what the loop over a run takes for granted */
    bool recheck_unknown; /* one of `unknown_senders` may be known now, or is not copied yet */
    bool refused;         /* a send has given -EAGAIN, */
    bool has_new_room;    /* and credit or memory has come since such a sender was last woken */
    struct fcx_am_channel *current; /* whose handler is running */

    /* Channels: all, those with something to send or to handle, and those that got FCX_AM_BUSY. */
    struct fcx_link all, sending, receiving, signalled_busy;
    /* Packs, as in the diagram. The last three are ordered by serial. */
    struct fcx_link spare, unposted, posted, arrivals, unknown_senders;
    uint64_t last_serial;

    struct fcx_am_handler handlers[FABCTX_AM_IDS + FCX_AM_CONTROL_IDS];
};

/* The cap is divided in eighths. */
enum {
    FCX_AM_RECEIVE_SHARE = 1, /* for receive buffers */
    FCX_AM_WINDOW_SHARE = 2,  /* for all peers' windows together */
    /* Thresholds of `outgoing`. */
    FCX_AM_ACCEPT_LIMIT = 2, /* from here, sends outside callbacks give -EAGAIN */
    FCX_AM_BUSY_LIMIT = 3,   /* from here, peers are told to start nothing new */
    FCX_AM_PAUSE_LIMIT = 4   /* from here, a peer that takes no replies is paused */
};

static inline size_t fcx_am_eighths(const struct fcx_am *am, unsigned eighths)
{
    return am->cap / 8 * eighths;
}

static inline bool fcx_am_past(const struct fcx_am *am, unsigned limit)
{
    return am->outgoing >= fcx_am_eighths(am, limit);
}

static inline struct fcx_am *fcx_am_of(const struct fabctx_ep *ep)
{
    return (struct fcx_am *)fcx_ep_layer(ep, FCX_AM_SLOT);
}

static inline struct fcx_pack *fcx_pack_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_pack, link);
}

static inline void fcx_pack_put_on_free_list(struct fcx_link *before, struct fcx_pack *pack)
{
    fcx_list_append(before, &pack->link);
    FCX_POISON(pack->bytes, pack->capacity);
}

/* ---- buffers.c ---- */

/* NULL, described, on failure. A pack with no `ops` is a copy, which never meets the provider. */
struct fcx_pack *fcx_pack_new(struct fcx_am *am, size_t capacity, const struct fabctx_req_ops *ops);
void fcx_pack_free(struct fcx_pack *pack);
void fcx_packs_free(struct fcx_link *list);

/* ---- am.c ---- */

struct fcx_am_channel *fcx_am_channel_new(struct fcx_am *am, uint32_t peer);
void fcx_am_channel_free(struct fcx_am *am, struct fcx_am_channel *channel);

/* Makes it if need be; NULL, described, without memory. */
static inline struct fcx_am_channel *fcx_am_channel_of(struct fcx_am *am, uint32_t peer)
{
    struct fcx_am_channel *channel = fcx_ep_peer_slot(am->ep, peer, FCX_AM_SLOT);
    return fcx_likely(channel) ? channel : fcx_am_channel_new(am, peer);
}

/* ---- send.c ---- */

void fcx_am_send_due(struct fcx_am *am);
/* For a peer that is gone. */
void fcx_am_drop_outgoing(struct fcx_am *am, struct fcx_am_channel *channel);

/* ---- receive.c ---- */

int fcx_am_make_receives(struct fcx_am *am);
void fcx_am_post_receives(struct fcx_am *am);
/* Checks the header of the `len` bytes that a pack has received, and adds it to the arrivals. */
void fcx_am_arrive(struct fcx_am *am, struct fcx_pack *pack, size_t len);
/* Puts arrivals in order, and runs handlers. */
void fcx_am_handle_due(struct fcx_am *am);
/* A peer that is being removed may be waiting for a header from us. This leaves a request for one
 * among `unknown_senders`, as if the peer had sent it, which is answered if it is added again. */
void fcx_am_keep_ack_request(struct fcx_am *am, const struct fcx_am_channel *channel);
/* Frees a copy, or makes a receive buffer unposted. */
void fcx_am_release_pack(struct fcx_am *am, struct fcx_pack *pack);

#endif
