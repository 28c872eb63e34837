/* The layer that carries tagged messages on an endpoint with FABCTX_DEVICE.
 *
 * Host receives and short host sends go straight to the transport. Any other operation
 * becomes a transfer, which holds the user's record and moves the data in pieces: copies on our own
 * streams (lanes), and records of ours at the transport. An event only changes a transfer's state
 * and wakes it; fcx_staging_run then takes each woken transfer as far as it can go. A transfer that
 * fails gives the record back early, and stays to finish its part of the protocol (note.h).
 *
 * Every function here expects the endpoint's lock. */
#ifndef FCX_STAGING_H
#define FCX_STAGING_H

#include "endpoint/endpoint.h"
#include "staging/note.h"
#include "staging/pinned.h"

#include <fabctx/device.h>

/* The chunks of one transfer that are under way at a time. */
#define FCX_WINDOW 8
#define FCX_EXPORTS 64
/* While the GPU owes us a word, this often it is asked whether it has faulted. */
#define FCX_HEALTH_PERIOD FCX_SECOND

struct fcx_staging_peer {
    uint32_t id;
    bool gone;
    unsigned users;                 /* transfers, and the endpoint's table until it is gone */
    size_t slots[FCX_SLOT_CLASSES]; /* that its chunks hold */
    struct fcx_link outbox;         /* sends that have not taken their place in the order yet */
    struct fcx_link offered;        /* sends that have */
    struct fcx_link marked;         /* receives whose offer has not come */
    struct fcx_link incoming;       /* receives whose offer has */
    struct fcx_link offers;         /* whose marker has not matched */
};

struct fcx_offer {
    struct fcx_link link;
    struct fcx_note note;
    uint32_t rank; /* once its peer is gone */
};

enum fcx_stage {
    FCX_SEND_WAITING, /* for its stream */
    FCX_SEND_COPYING,
    FCX_SEND_READY,
    FCX_SEND_MARKING, /* the marker may be in a backlog */
    FCX_SEND_WHOLE,   /* the transport has the message */
    FCX_SEND_OFFERED,
    FCX_SEND_MOVING,

    FCX_RECV_MATCHING,
    FCX_RECV_LANDED,   /* a whole message waits for the stream, or for a slot */
    FCX_RECV_STRANGER, /* the marker's sender is no peer yet */
    FCX_RECV_MARKED,
    FCX_RECV_OFFERED,
    FCX_RECV_PULLING, /* through a mapping */
    FCX_RECV_MOVING,
    FCX_RECV_ENDING, /* it waits for copies, and perhaps for the verdict */

    FCX_OVER /* only its pieces are left */
};

struct fcx_transfer {
    struct fcx_staging *staging;
    struct fcx_link all;
    struct fcx_link queue;     /* one of its peer's lists, or the strangers */
    struct fcx_link turn;      /* the woken, or those that wait for a slot */
    struct fcx_record *record; /* NULL once that has finished */
    struct fcx_staging_peer *peer;
    enum fcx_stage stage;
    int status;     /* the first failure */
    unsigned path;  /* FABCTX_PATH_*; host memory is direct, unless a stream makes us copy it */
    bool on_device; /* device or managed memory */
    bool stopping;
    bool needs_verdict;

    char *buf;
    size_t len;
    uint64_t tag, ignore; /* with the envelope; once a receive has matched, the message's tag */
    uint32_t named_peer;
    struct fabctx_mem *mem; /* a reference, or NULL */
    int gpu;

    struct fcx_order *order; /* NULL once no stream has to do with it */
    struct fcx_link member;
    uint32_t *signal; /* NULL once its write is queued */
    uint32_t signal_value;
    int signal_gpu;

    struct fcx_piece *first; /* the whole message or the marker, until that is done with */
    unsigned pieces;
    unsigned borrowers; /* the pieces that reach the user's memory */
    unsigned copies;    /* the pieces on a lane */

    struct fcx_note offer;
    struct fcx_mapping *mapping;
    size_t message_len, count; /* as sent, and what fits of that */
    size_t chunk, posted;      /* in bytes */
    uint64_t chunk_tag, chunks, credits;
};

struct fcx_piece {
    struct fabctx_req req;
    struct fcx_link link; /* on a lane */
    struct fcx_transfer *transfer;
    void (*then)(struct fcx_piece *, const struct fabctx_event *);
    char *room; /* a slot, memory from malloc, or NULL for the user's buffer */
    struct fcx_slots *slots;
    size_t offset, len;
    uint32_t ticket;
    bool borrows;
};

/* One call's place in a caller's stream. */
struct fcx_order {
    struct fcx_link link;
    struct fcx_link members;
    struct fcx_stream stream;
    struct fcx_order_words *words;
    uint32_t value;
    bool open;    /* the earlier work has finished */
    bool holding; /* the later work waits */
    int64_t give_up_at;
};

struct fcx_staging {
    struct fcx_layer layer;
    struct fabctx_ep *ep;
    const struct fcx_device *device;
    unsigned forced;    /* FABCTX_PATH_* */
    uint64_t mark_bit;  /* in the envelope */
    uint64_t chunk_bit; /* above the user's tag, where no receive can ignore it */
    size_t whole_max;   /* the longest message that we send without a marker */
    uint64_t last_id;
    bool shut;
    bool holds_streams; /* a stream has been made to wait, now or before */

    struct fcx_link woken, all, strangers;
    struct fcx_link void_offers; /* of peers that are gone; their markers are still to match */
    struct fcx_link starved[FCX_SLOT_CLASSES];
    bool slot_freed;
    struct fcx_pool transfers, pieces, offers;
    struct fcx_pinned pinned;

    struct fcx_link lanes;
    unsigned lane_count;
    size_t copies;
    struct fcx_link orders;
    struct fcx_order *order_table; /* NULL until the first is needed */
    struct fcx_link idle_orders;
    size_t order_count;

    struct fcx_link mappings;
    size_t ipc_limit;
    struct fcx_shared exports[FCX_EXPORTS]; /* by buffer ID */

    uint64_t events, events_seen; /* for telling how long nothing has happened */
    int64_t quiet_since, next_health_check;
    struct fabctx_device_counters counters;
    char io_error[256];
};

/* ---- transfer.c ---- */

/* Checks a user's buffer, and says what it is. A handle's pinned memory counts as the host's. */
int fcx_staging_classify(struct fcx_staging *staging, const struct fcx_op *op,
                         const struct fabctx_mem *mem, struct fcx_memory *memory);
/* Holds the record, and starts nothing. */
int fcx_transfer_create(struct fcx_staging *staging, struct fcx_record *record,
                        const struct fcx_op *op, struct fabctx_mem *mem,
                        const struct fcx_memory *memory, struct fcx_transfer **created);
void fcx_transfer_start(struct fcx_transfer *transfer);
/* Leaves the record alone. */
void fcx_transfer_destroy(struct fcx_transfer *transfer);
int fcx_transfer_set_peer(struct fcx_transfer *transfer, uint32_t id);
/* Sets the path to direct if that is forced or the peer is on another host, and the provider takes
 * the memory. Only a forced path can fail. */
int fcx_transfer_try_direct(struct fcx_transfer *transfer);
/* Puts it on `list`, or on none if that is NULL. */
void fcx_transfer_move(struct fcx_transfer *transfer, enum fcx_stage stage, struct fcx_link *list);
void fcx_transfer_wake(struct fcx_transfer *transfer);
/* A status that no event has becomes -EIO, with the text of fabctx_last_error. */
void fcx_transfer_fail(struct fcx_transfer *transfer, int status);
void fcx_staging_run(struct fcx_staging *staging);

static inline bool fcx_transfer_receives(const struct fcx_transfer *transfer)
{
    return fcx_kind(transfer->record) == FCX_RECV;
}

/* Whether the work before it on its stream, if it has one, has finished. */
static inline bool fcx_transfer_may_start(const struct fcx_transfer *transfer)
{
    return !transfer->order || transfer->order->open;
}

static inline size_t fcx_least(size_t a, size_t b)
{
    return a < b ? a : b;
}

#define FCX_TRANSFER_AT(link, field) fabctx_container_of(link, struct fcx_transfer, field)

/* ---- piece.c ---- */

typedef void fcx_piece_then(struct fcx_piece *, const struct fabctx_event *);

/* A piece of the user's buffer. NULL without memory, and then the transfer has failed. */
struct fcx_piece *fcx_piece_create(struct fcx_transfer *transfer, size_t offset, size_t len);
void fcx_piece_destroy(struct fcx_piece *piece);
/* Gives the piece a slot for a whole message, if there is one. */
bool fcx_piece_take_whole_slot(struct fcx_piece *piece);
/* Whether a chunk of the transfer can have a slot of this class now. */
bool fcx_slot_available(const struct fcx_transfer *transfer, enum fcx_slot_class kind);
/* The same, and if not, the transfer is woken when it can. */
bool fcx_slot_await(struct fcx_transfer *transfer, enum fcx_slot_class kind);
/* Replaces the piece's room by a slot that is available, and returns the old room. */
char *fcx_piece_take_slot(struct fcx_piece *piece, enum fcx_slot_class kind);
/* Sends or receives it. `then` runs once, and at once if the post fails. */
void fcx_piece_post(struct fcx_piece *piece, enum fcx_op_code code, uint32_t peer, uint64_t tag,
                    fcx_piece_then *then);
/* The end of a piece's step: counts a failure as the transfer's, and wakes that. */
void fcx_piece_resume(struct fcx_piece *piece, const struct fabctx_event *event);
/* As a `then`: destroys the piece. */
void fcx_piece_end(struct fcx_piece *piece, const struct fabctx_event *event);

/* ---- lane.c ---- */

/* Copies the piece's length, and then writes the transfer's signal word if `signal`. `then` runs
 * once, and for copies in one direction on one GPU, in order. */
void fcx_lane_copy(struct fcx_piece *piece, int gpu, enum fcx_direction direction, void *to,
                   const void *from, bool signal, fcx_piece_then *then);
void fcx_lanes_poll(struct fcx_staging *staging);
/* Fails the copies on a GPU that has faulted, since they would never end. */
void fcx_lanes_check_health(struct fcx_staging *staging);
/* Waits for all copies, without running their `then`, and destroys the streams. */
void fcx_lanes_destroy(struct fcx_staging *staging);

/* ---- peer.c ---- */

/* NULL, described, without memory. */
struct fcx_staging_peer *fcx_staging_peer(struct fcx_staging *staging, uint32_t id);
void fcx_staging_peer_drop(struct fcx_staging_peer *peer);
void fcx_staging_peer_gone(struct fcx_staging *staging, uint32_t id);
void fcx_staging_listen(struct fcx_staging *staging);
/* Sends a note about the transfer. If it cannot, the peer fails, so that neither end hangs. */
void fcx_transfer_tell(struct fcx_transfer *transfer, struct fcx_note *note);

/* ---- send.c ---- */

int fcx_send_prepare(struct fcx_transfer *transfer, const struct fcx_memory *memory);
void fcx_send_start(struct fcx_transfer *transfer);
void fcx_send_advance(struct fcx_transfer *transfer);
void fcx_send_stop(struct fcx_transfer *transfer);
/* For a GRANT or a DONE. False if it makes no sense. */
bool fcx_send_hear(struct fcx_transfer *transfer, const struct fcx_note *note);

/* ---- receive.c ---- */

void fcx_receive_start(struct fcx_transfer *transfer);
void fcx_receive_advance(struct fcx_transfer *transfer);
void fcx_receive_stop(struct fcx_transfer *transfer);
/* A marker with this tag has matched the receive. */
void fcx_receive_marked(struct fcx_transfer *transfer, uint64_t tag);
int fcx_receive_offer(struct fcx_staging *staging, struct fcx_staging_peer *peer,
                      const struct fcx_note *note);
bool fcx_receive_verdict(struct fcx_transfer *transfer, const struct fcx_note *note);

/* ---- ipc.c ---- */

/* Puts the sender's allocation into the offer, if the peer may map it. Else gives the reason. */
const char *fcx_ipc_share(struct fcx_transfer *transfer, const struct fcx_memory *memory);
/* Where the offered message can be read, or NULL if it should come another way. */
const char *fcx_ipc_map(struct fcx_transfer *transfer);
void fcx_ipc_release(struct fcx_mapping *mapping);
/* Unmaps what is not in use, and so waits for the whole GPU. */
void fcx_ipc_trim(struct fcx_staging *staging);

/* ---- order.c ---- */

/* Marks this point of the stream, and with `hold` makes the stream wait there. */
int fcx_order_create(struct fcx_staging *staging, const struct fcx_stream *stream, bool hold,
                     struct fcx_order **created);
void fcx_order_join(struct fcx_order *order, struct fcx_transfer *transfer);
/* The stream goes on when its last transfer has left. */
void fcx_order_leave(struct fcx_transfer *transfer);
/* The transfer could not be cancelled. Unless it ends shortly, it fails, to release the stream. */
void fcx_order_hurry(struct fcx_transfer *transfer);
void fcx_orders_poll(struct fcx_staging *staging);
/* Releases every stream, and fails the transfers that have one. */
void fcx_orders_cancel(struct fcx_staging *staging);
/* The same for streams whose GPU has faulted, since they would never get further. */
void fcx_orders_check_health(struct fcx_staging *staging);

#endif
