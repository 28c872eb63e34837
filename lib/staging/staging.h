/* The staging layer intercepts the tagged messages of an endpoint with FABCTX_DEVICE. It owns the
 * pinned memory, the copy streams, the stream fences and the IPC mappings.
 *
 * Host receives and short host sends go straight to the transport. Any other operation becomes a
 * transfer, which holds the user's record and moves the data in sub-operations: copies on a GPU,
 * and internal records at the transport. A message travels either eagerly, as one provider message,
 * or by the rendezvous of ctrl_msg.h. docs/internals.md draws the stages.
 *
 * An event only changes a transfer's state and makes it runnable; fcx_staging_run then takes each
 * runnable transfer as far as it can go. A transfer that fails gives the record back as soon as
 * nothing uses the user's buffer, and stays to finish its part of the protocol, so that the peer
 * does not hang. Sends to one peer reach the transport in the order of posting.
 *
 * Every function here expects the endpoint's lock. */
#ifndef FCX_STAGING_H
#define FCX_STAGING_H

#include "endpoint/layer.h"
#include "staging/ctrl_msg.h"
#include "staging/pinned.h"

#include <fabctx/device.h>

#define FCX_STAGING_SLOT 2
/* The chunks of one transfer that are under way at a time. */
#define FCX_CHUNKS_IN_FLIGHT 8
/* How many exported IPC handles are remembered. */
#define FCX_EXPORTS 64
/* A GPU that has faulted writes no more words, so while one is awaited, it is asked this often. */
#define FCX_HEALTH_PERIOD FCX_SECOND

struct fcx_staging_peer {
    uint32_t id;
    bool gone;
    unsigned users;                 /* transfers, and the peer's slot until it is gone */
    size_t slots[FCX_SLOT_CLASSES]; /* the pinned slots that its chunks hold */
    struct fcx_link outbox;   /* sends whose message or marker the transport does not have yet */
    struct fcx_link offered;  /* sends whose offer has been sent */
    struct fcx_link marked;   /* receives that have matched a marker, and await its offer */
    struct fcx_link incoming; /* receives that have both */
    struct fcx_link offers;   /* offers whose marker has matched no receive yet */
};

struct fcx_offer {
    struct fcx_link link;
    struct fcx_ctrl_msg msg;
    uint32_t rank; /* the sender's, set once that peer is gone */
};

/* The order matters: code compares stages. */
enum fcx_stage {
    FCX_SEND_WAITING, /* for the earlier work on the user's stream */
    FCX_SEND_COPYING, /* an eager message, to pinned memory */
    FCX_SEND_READY,   /* it waits to be first in the outbox */
    FCX_SEND_MARKING, /* the marker is posted, but may be in a backlog */
    FCX_SEND_EAGER,   /* the transport has the message */
    FCX_SEND_OFFERED,
    FCX_SEND_CHUNKS,

    FCX_RECV_MATCHING,
    FCX_RECV_EAGER,          /* the message has come, and waits for the stream or for a slot */
    FCX_RECV_UNKNOWN_SENDER, /* a marker has come from a rank that is not added yet */
    FCX_RECV_MARKED,
    FCX_RECV_OFFERED,
    FCX_RECV_IPC_COPY,
    FCX_RECV_CHUNKS,
    FCX_RECV_ENDING, /* it waits for its last copies, and perhaps for the sender's ack */

    FCX_TRANSFER_DONE /* only its sub-operations are left */
};

struct fcx_transfer {
    struct fcx_staging *staging;
    struct fcx_link all;
    struct fcx_link queue;     /* one of its peer's lists, or `unknown_senders` */
    struct fcx_link run_link;  /* `runnable`, or `slot_waiters` */
    struct fcx_record *record; /* NULL once that has finished */
    struct fcx_staging_peer *peer;
    enum fcx_stage stage;
    int status;     /* the first failure */
    unsigned path;  /* FABCTX_PATH_*; host memory that is not copied counts as DIRECT */
    bool on_device; /* device or managed memory */
    bool cancelling;
    bool needs_sender_ack;

    char *buf;
    size_t len;
    uint64_t tag, ignore;   /* with the envelope; once a receive has matched, the message's tag */
    uint32_t named_peer;    /* as posted; `peer` is set later on a receive */
    struct fabctx_mem *mem; /* a reference, or NULL */
    int gpu;

    struct fcx_stream_fence *fence; /* NULL if it has none, or has left it */
    struct fcx_link member;         /* on the fence's list */
    uint32_t *signal;               /* the word of fabctx_recv_signal, until its write is queued */
    uint32_t signal_value;
    int signal_gpu;

    struct fcx_subop *first; /* the eager message or the marker, until that has finished */
    unsigned subops;
    unsigned user_buffer_refs; /* sub-operations that read or write the user's buffer */
    unsigned copies;           /* sub-operations on a copy stream */

    struct fcx_ctrl_msg offer;
    struct fcx_ipc_mapping *mapping;
    size_t message_len, count; /* as sent, and what fits of that */
    size_t chunk, posted;      /* the bytes of one chunk, and of all that are posted */
    uint64_t chunk_tag;
    uint64_t chunks, credits; /* how many are posted, and how many are granted */
};

/* One copy on a GPU or one operation at the transport, or first the one and then the other. */
struct fcx_subop {
    struct fabctx_req req;
    struct fcx_link link; /* on a copy stream */
    struct fcx_transfer *transfer;
    void (*callback)(struct fcx_subop *, const struct fabctx_event *);
    char *buffer;            /* a slot, memory from malloc, or NULL for the user's buffer */
    struct fcx_slots *slots; /* the class that `buffer` is from, or NULL */
    size_t offset, len;
    uint32_t sequence; /* its number on the copy stream */
    bool uses_user_buffer;
};

/* The place of one call in the user's CUDA stream. */
struct fcx_stream_fence {
    struct fcx_link link;
    struct fcx_link members;
    struct fcx_stream stream;
    struct fcx_fence_words *words;
    uint32_t value;
    bool reached;       /* the stream's earlier work has finished */
    bool holding;       /* its later work waits for the members */
    int64_t give_up_at; /* when members that are being cancelled fail, or FCX_NEVER */
};

struct fcx_staging {
    struct fcx_layer layer;
    struct fabctx_ep *ep;
    const struct fcx_device *device;
    const struct fcx_tag_layout *tags;
    unsigned forced;    /* the FABCTX_PATH_* that the user demands, or 0 */
    size_t eager_max;   /* the longest message that is sent without a marker */
    uint64_t last_id;   /* of offers, and of chunks' tags */
    bool closed;        /* the transport is closing, and transfers no longer advance */
    bool holds_streams; /* a stream has been made to wait, now or before */

    struct fcx_link runnable, all, unknown_senders; /* transfers */
    struct fcx_link stale_offers; /* of peers that are gone; their markers are still to match */
    struct fcx_link slot_waiters[FCX_SLOT_CLASSES];
    bool slot_freed; /* since the waiters were last looked at */
    struct fcx_pool transfers, subops, offers;
    struct fcx_pinned pinned;

    struct fcx_link copy_streams;
    unsigned copy_stream_count;
    size_t copies;
    struct fcx_link fences;
    struct fcx_stream_fence *fence_table; /* NULL until the first is needed */
    struct fcx_link idle_fences;
    size_t fence_count;

    struct fcx_link mappings;
    size_t ipc_limit;
    struct fcx_ipc_region exports[FCX_EXPORTS]; /* by buffer ID */

    uint64_t events, events_seen; /* advances of transfers, so that a wait can tell silence */
    int64_t quiet_since, next_health_check;
    struct fabctx_device_counters counters;
    char io_error[256]; /* the text of the last -EIO, until its record finishes */
};

/* The layer's slot in an operation. */
union fcx_staging_op {
    struct fcx_transfer *transfer; /* of a held record */
    size_t capacity;               /* of a host receive's buffer, while the transport has it */
};

static inline union fcx_staging_op *fcx_staging_op(const struct fcx_record *record)
{
    return fcx_ep_op_slot(record);
}

static inline struct fcx_staging *fcx_staging_of(const struct fabctx_ep *ep)
{
    return (struct fcx_staging *)fcx_ep_layer(ep, FCX_STAGING_SLOT);
}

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
/* Chooses GPUDirect if that is forced or the peer is on another host, and the provider takes
 * the memory. Only a forced path can fail. */
int fcx_transfer_try_gpudirect(struct fcx_transfer *transfer);
/* Sets the stage, and puts it on `list`, or on none if that is NULL. */
void fcx_transfer_move(struct fcx_transfer *transfer, enum fcx_stage stage, struct fcx_link *list);
/* Makes it runnable. */
void fcx_transfer_wake(struct fcx_transfer *transfer);
/* Any status but -ECANCELED and -ECONNRESET becomes -EIO, with the current error text. */
void fcx_transfer_fail(struct fcx_transfer *transfer, int status);
void fcx_staging_run(struct fcx_staging *staging);

static inline bool fcx_transfer_receives(const struct fcx_transfer *transfer)
{
    return fcx_kind(transfer->record) == FCX_RECV;
}

/* Whether the work before it on its stream, if it has one, has finished. */
static inline bool fcx_transfer_may_start(const struct fcx_transfer *transfer)
{
    return !transfer->fence || transfer->fence->reached;
}

#define FCX_TRANSFER_AT(link, field) fabctx_container_of(link, struct fcx_transfer, field)

/* ---- subop.c ---- */

typedef void fcx_subop_callback(struct fcx_subop *, const struct fabctx_event *);

/* For this part of the user's buffer. NULL without memory, and then the transfer has failed. */
struct fcx_subop *fcx_subop_create(struct fcx_transfer *transfer, size_t offset, size_t len);
void fcx_subop_destroy(struct fcx_subop *subop);
/* Gives it a pinned slot for an eager message, if one is free. */
bool fcx_subop_take_eager_slot(struct fcx_subop *subop);
/* Whether a chunk of the transfer can have a slot of this class now. */
bool fcx_slot_available(const struct fcx_transfer *transfer, enum fcx_slot_class kind);
/* The same, and if not, the transfer is woken when it can. */
bool fcx_slot_await(struct fcx_transfer *transfer, enum fcx_slot_class kind);
/* Replaces its buffer by a slot that is available, and returns the old buffer. */
char *fcx_subop_take_slot(struct fcx_subop *subop, enum fcx_slot_class kind);
/* Sends or receives it. `callback` runs once, and at once if the post fails. */
void fcx_subop_post(struct fcx_subop *subop, enum fcx_op_code code, uint32_t peer, uint64_t tag,
                    fcx_subop_callback *callback);
/* Ends one step: makes a failure the transfer's, wakes the transfer, and runs `callback`. */
void fcx_subop_finish(struct fcx_subop *subop, const struct fabctx_event *event);
/* As a `callback`: destroys the sub-operation. */
void fcx_subop_end(struct fcx_subop *subop, const struct fabctx_event *event);

/* ---- copy_stream.c ---- */

/* Copies `subop->len` bytes, and then writes the transfer's signal word if `signal`. `callback`
 * runs once, and for copies in one direction on one GPU, in order. */
void fcx_subop_copy(struct fcx_subop *subop, int gpu, enum fcx_direction direction, void *to,
                    const void *from, bool signal, fcx_subop_callback *callback);
void fcx_copy_streams_poll(struct fcx_staging *staging);
/* Fails the copies on a GPU that has faulted, since they would never end. */
void fcx_copy_streams_check_health(struct fcx_staging *staging);
/* Waits for all copies, without running their `callback`, and destroys the streams. */
void fcx_copy_streams_destroy(struct fcx_staging *staging);

/* ---- peer.c ---- */

/* NULL, described, without memory. */
struct fcx_staging_peer *fcx_staging_peer(struct fcx_staging *staging, uint32_t id);
void fcx_staging_peer_drop(struct fcx_staging_peer *peer);
void fcx_staging_peer_gone(struct fcx_staging *staging, uint32_t id);
void fcx_staging_set_ctrl_handler(struct fcx_staging *staging);
/* Sends a control message about the transfer. If it cannot, the peer fails, so that neither end
 * hangs. */
void fcx_transfer_send_ctrl(struct fcx_transfer *transfer, struct fcx_ctrl_msg *msg);

/* ---- send.c ---- */

int fcx_send_prepare(struct fcx_transfer *transfer, const struct fcx_memory *memory);
void fcx_send_start(struct fcx_transfer *transfer);
void fcx_send_advance(struct fcx_transfer *transfer);
void fcx_send_cancel(struct fcx_transfer *transfer);
/* For a GRANT or a DONE. False if it does not fit the transfer. */
bool fcx_send_on_ctrl_msg(struct fcx_transfer *transfer, const struct fcx_ctrl_msg *msg);

/* ---- receive.c ---- */

void fcx_receive_start(struct fcx_transfer *transfer);
void fcx_receive_advance(struct fcx_transfer *transfer);
void fcx_receive_cancel(struct fcx_transfer *transfer);
/* A marker with this tag has matched the receive. */
void fcx_receive_marked(struct fcx_transfer *transfer, uint64_t tag);
int fcx_receive_offer(struct fcx_staging *staging, struct fcx_staging_peer *peer,
                      const struct fcx_ctrl_msg *msg);
bool fcx_receive_on_sender_ack(struct fcx_transfer *transfer, const struct fcx_ctrl_msg *msg);

/* ---- ipc.c ---- */

/* Puts the sender's allocation into the offer, if the peer may map it. Else gives the reason. */
const char *fcx_ipc_share(struct fcx_transfer *transfer, const struct fcx_memory *memory);
/* Where the offered message can be read, or NULL if it should come another way. */
const char *fcx_ipc_map(struct fcx_transfer *transfer);
void fcx_ipc_release(struct fcx_ipc_mapping *mapping);
/* Unmaps what is not in use, and so waits for the whole GPU. */
void fcx_ipc_trim(struct fcx_staging *staging);

/* ---- stream_fence.c ---- */

/* Marks this point of the stream, and with `hold` makes the stream wait there. */
int fcx_fence_create(struct fcx_staging *staging, const struct fcx_stream *stream, bool hold,
                     struct fcx_stream_fence **created);
void fcx_fence_join(struct fcx_stream_fence *fence, struct fcx_transfer *transfer);
/* The stream goes on when its last transfer has left. */
void fcx_fence_leave(struct fcx_transfer *transfer);
/* The transfer is being cancelled. Unless it ends shortly, it fails, to release the stream. */
void fcx_fence_start_grace_period(struct fcx_transfer *transfer);
void fcx_fences_poll(struct fcx_staging *staging);
/* Releases every stream, and fails the transfers that have one. */
void fcx_fences_cancel(struct fcx_staging *staging);
/* The same for streams whose GPU has faulted, since they would never get further. */
void fcx_fences_check_health(struct fcx_staging *staging);

#endif
