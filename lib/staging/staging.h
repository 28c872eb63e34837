/* The staging layer moves the bytes of an endpoint with FABCTX_DEVICE, as the mover of
 * match/mover.h. It owns the pinned memory, the rings, the copy streams, the stream fences and the
 * mappings of peers' memory.
 *
 * An operation becomes a transfer if its buffer is on a GPU, if it has a place in a stream or a
 * signal word, or if its other end is such. The matcher holds a transfer's record until the message
 * has matched. The transfer then moves the data in sub-operations: copies on a GPU, and internal
 * records at the transport. ctrl_msg.h has the protocol, and docs/internals.md draws the stages.
 *
 * An event only changes a transfer's state and makes it runnable; fcx_staging_run then takes each
 * runnable transfer as far as it can go. A transfer that fails gives the record back as soon as
 * nothing uses the user's buffer, and stays to finish its part of the protocol, so that the peer
 * does not hang.
 *
 * Every function here expects the endpoint's lock. */
#ifndef FCX_STAGING_H
#define FCX_STAGING_H

#include "match/mover.h"
#include "staging/pinned.h"
#include "staging/ring.h"

#include <fabctx/device.h>

#define FCX_STAGING_SLOT 2
/* The chunks of one transfer that are under way at a time. */
#define FCX_CHUNKS_IN_FLIGHT 8
/* How many of its own allocations an endpoint keeps track of. */
#define FCX_EXPORTS 256
/* A GPU that has faulted writes no more words, so while one is awaited, it is asked this often. */
#define FCX_HEALTH_PERIOD FCX_SECOND

/* How far a peer is with mapping our pinned ring. */
enum fcx_sharing {
    FCX_UNSHARED,
    FCX_SHARE_DUE,
    FCX_SHARE_SENT,
    FCX_SHARED,
    FCX_SHARE_REFUSED
};

/* The layer's state for one channel. */
struct fcx_mover_peer {
    struct fcx_staging *staging;
    struct fcx_match_peer *channel; /* NULL once that is closed */
    uint32_t id;                    /* FCX_NO_PEER while its endpoint is not added */
    uint32_t pid;                   /* 0 unless it has been added, and is on this host */
    bool ended;
    bool is_broken; /* it has sent a malformed message */
    unsigned users; /* transfers, loans, mappings and the channel */
    struct fcx_link all, owing;

    struct fcx_link outbox;    /* sends that the matcher has, and that are not ready to leave */
    struct fcx_link sending;   /* sends that it has given up, and puts */
    struct fcx_link matched;   /* receives that wait for their stream */
    struct fcx_link waiting;   /* and then for their turn */
    struct fcx_link receiving; /* and those that have it */
    unsigned receiving_count, posted_chunks;
    struct {
        unsigned short_out, chunks_out, chunks_in, shorts, blocks, tickets, device;
    } held; /* of each area */

    enum fcx_sharing sharing;
    uint64_t unreachable_gpu; /* one of its GPUs that could not map our device ring, or 0 */
    unsigned since_refusal;   /* messages since it has refused either of our rings */

    struct fcx_mapping *ring; /* its pinned ring, or NULL */
    uint64_t device_ring;     /* the id of its latest, or 0 */
    bool has_refused;         /* we could not map its pinned ring */
    uint64_t ring_to_answer;  /* the id of a SHARE that is not answered yet, or 0 */
};

/* A peer's pinned ring, or an allocation on its GPU. */
struct fcx_mapping {
    struct fcx_link link;
    struct fcx_mover_peer *peer;
    char *base;
    unsigned users; /* transfers */
    bool is_ring, is_device_ring;
    int gpu; /* which has it mapped or pinned; negative for a ring that is not pinned */
    struct fcx_exported exported; /* of a ring, only `id` and `size` */
};

/* An allocation of the user's that long messages with a handle have been sent from. */
struct fcx_export {
    struct fcx_memory memory;
    unsigned sends;
    bool offered; /* it has `handle`, and a peer may have it mapped */
    struct fcx_ipc_handle handle;
};

/* The order matters: code compares stages. */
enum fcx_stage {
    /* The matcher holds the record. */
    FCX_SEND_WAITING, /* for its turn in the outbox, its stream, or a slot */
    FCX_SEND_COPYING, /* a short message, to its slot */
    FCX_SEND_READY,   /* or announced */
    FCX_RECV_POSTED,

    FCX_SEND_REQUESTING, /* a PUT is due */
    FCX_SEND_REQUESTED,
    FCX_SEND_CHOOSING, /* its path */
    FCX_SEND_OFFERING,
    FCX_SEND_MOVING,

    FCX_RECV_SHORT,  /* its bytes are in `stash`, and wait for the stream or for a slot */
    FCX_RECV_QUEUED, /* it waits for its stream, and then for its turn */
    FCX_RECV_ACCEPTING,
    FCX_RECV_ACCEPTED,
    FCX_RECV_OFFERED,
    FCX_RECV_MOVING,
    FCX_RECV_ANSWERING, /* a DONE is due */

    FCX_TRANSFER_DONE /* only its sub-operations are left */
};

struct fcx_transfer {
    struct fcx_staging *staging;
    struct fcx_link all;
    struct fcx_link queue;     /* one of its peer's lists, or `stashed` */
    struct fcx_link run_link;  /* `runnable`, or `blocked` */
    struct fcx_record *record; /* NULL once that has finished, and at the target of a put or get */
    struct fcx_mover_peer *peer;
    enum fcx_stage stage;
    int status;   /* the first failure */
    unsigned via; /* FCX_VIA_*, or 0 */
    bool receives;
    bool on_device; /* device or managed memory */
    bool gpudirect; /* the provider gets the GPU's buffer */
    bool in_stream; /* a stream waits for it, and after a cancel may use the buffer early */
    bool is_target; /* of a put or a get */
    bool must_announce, cancelling, has_aborted, has_turn;

    char *buf;
    size_t len;
    struct fabctx_mem *mem; /* a reference, or NULL */
    int gpu;
    uint64_t key, key_offset; /* of a put or a get */

    struct fcx_stream_fence *fence; /* NULL if it has none, or has left it */
    struct fcx_link member;         /* on the fence's list */
    uint32_t *signal;               /* the word of fabctx_recv_signal, until its write is queued */
    uint32_t signal_value;
    int signal_gpu;

    unsigned subops;
    unsigned user_buffer_refs; /* sub-operations that read or write the user's buffer */

    uint64_t id;
    size_t message_len, count; /* as sent, and what fits of that */
    unsigned accepted;         /* the FCX_VIA_* that the receiver takes */
    uint64_t receiver_gpu;
    struct fcx_lease lease;        /* a short message's slot, or a long one's part of a ring */
    struct fcx_lease ticket_lease; /* at the sender */
    uint64_t ticket;               /* 0 if it has none */
    char *stash;
    struct fcx_ctrl_fields offer;
    struct fcx_mapping *ring, *mapping; /* at the receiver: for the ticket, and for GPU memory */
    const char *source;                 /* and where the chunks are */
    uint64_t data_tag;
    struct fcx_subop *last_posted; /* the receive of a chunk that may be in the backlog, or NULL */
    size_t chunk;
    /* These count chunks from the first on. */
    uint64_t chunks;  /* all */
    uint64_t allowed; /* by the other end's last CREDIT or FILLED */
    uint64_t started, finished;
    uint64_t told; /* in our last CREDIT or FILLED */
};

/* One copy on a GPU or one operation at the transport, or first the one and then the other. */
struct fcx_subop {
    struct fabctx_req req;
    struct fcx_link link; /* on a copy stream */
    struct fcx_transfer *transfer;
    void (*callback)(struct fcx_subop *);
    char *bounce; /* in `slot` or on the heap; NULL if the transport gets the user's buffer */
    struct fcx_lease slot;
    size_t offset, len;
    uint32_t sequence; /* its number on the copy stream */
    bool uses_user_buffer;
    bool fell_short; /* a receive got an empty chunk */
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
    unsigned forced;    /* the FABCTX_PATH_* that the user demands, or 0 */
    uint64_t last_id;   /* of puts and gets */
    bool closed;        /* the transport is closing, and transfers no longer advance */
    bool holds_streams; /* a stream has been made to wait, now or before */

    struct fcx_link runnable, all; /* transfers */
    struct fcx_link blocked;       /* those that wait for room, and try again at each progress */
    struct fcx_link stashed;       /* short receives that wait for a slot */
    struct fcx_link peers, owing;  /* all, and those to which a SHARE or a SHARED is due */
    struct fcx_pool transfers, subops;
    struct fcx_pinned pinned;
    struct fcx_rings rings;
    size_t posted_chunks, max_posted_chunks; /* receives at the provider */

    /* short.c */
    uint64_t substitute[FCX_CTRL_WORDS];
    struct fcx_arrival {
        struct fcx_mapping *ring; /* NULL unless a SHORT is being matched, and no receive has it */
        uint64_t ticket;
    } arrival;

    struct fcx_link copy_streams;
    unsigned copy_stream_count;
    size_t copies;
    struct fcx_link fences;
    struct fcx_stream_fence *fence_table; /* NULL until the first is needed */
    struct fcx_link idle_fences;
    size_t fence_count;

    struct fcx_link mappings;
    size_t ipc_limit;
    struct fcx_export *exports; /* NULL until the first is needed */
    size_t stranded;            /* the bytes that were freed here while a peer had them mapped */

    /* gpudirect.c */
    void *probe; /* GPU memory; NULL until the provider has been tested */
    int probe_gpu;
    struct fabctx_req probe_req;
    bool provider_detects;

    uint64_t events, events_seen; /* advances of transfers, so that a wait can tell silence */
    int64_t quiet_since, next_health_check;
    struct fabctx_device_counters counters;
    char io_error[256]; /* the text of the last -EIO, until its record finishes */
};

static inline struct fcx_staging *fcx_staging_of(const struct fabctx_ep *ep)
{
    return (struct fcx_staging *)fcx_ep_layer(ep, FCX_STAGING_SLOT);
}

static inline bool fcx_is_on_device(const struct fcx_memory *memory)
{
    return memory->kind == FCX_MEMORY_DEVICE || memory->kind == FCX_MEMORY_MANAGED;
}

/* ---- transfer.c ---- */

/* With no record, and at no stage yet. NULL, described, without memory. */
struct fcx_transfer *fcx_transfer_new(struct fcx_staging *staging, struct fcx_mover_peer *peer,
                                      bool receives);
/* Gives it a buffer that has been classified. After an error the caller destroys it. */
int fcx_transfer_set_buffer(struct fcx_transfer *transfer, void *buf, size_t len,
                            struct fabctx_mem *mem, const struct fcx_memory *memory);
void fcx_transfer_set_peer(struct fcx_transfer *transfer, struct fcx_mover_peer *peer);
/* Leaves the record alone. */
void fcx_transfer_destroy(struct fcx_transfer *transfer);
/* Sets the stage, puts it on `list` or on none if that is NULL, and makes it runnable. */
void fcx_transfer_move(struct fcx_transfer *transfer, enum fcx_stage stage, struct fcx_link *list);
void fcx_transfer_wake(struct fcx_transfer *transfer);
/* Has it tried again at each progress. */
void fcx_transfer_block(struct fcx_transfer *transfer);
/* Any status but -ECANCELED, -ECONNRESET and -EACCES becomes -EIO, with the current error text. */
void fcx_transfer_fail(struct fcx_transfer *transfer, int status);
/* For the flags of an ABORT or a DONE, in each direction. */
unsigned fcx_transfer_failure_flags(const struct fcx_transfer *transfer);
void fcx_transfer_fail_for_peer(struct fcx_transfer *transfer, unsigned flags);
/* Sets `chunk`, and so the number of chunks. */
void fcx_transfer_cut(struct fcx_transfer *transfer, size_t chunk);
void fcx_staging_run(struct fcx_staging *staging);

/* Whether the work before it on its stream, if it has one, has finished. */
static inline bool fcx_transfer_may_start(const struct fcx_transfer *transfer)
{
    return !transfer->fence || transfer->fence->reached;
}

/* Whether chunks for or from the provider pass through memory of ours. Host memory does where it
 * may be the user's again before the provider is done. */
static inline bool fcx_transfer_bounces(const struct fcx_transfer *transfer)
{
    return transfer->on_device ? !transfer->gpudirect : transfer->in_stream || transfer->is_target;
}

/* The pinned slots for that. NULL for the heap, which spares a process with no GPU buffer a
 * context. */
static inline struct fcx_area *fcx_transfer_slots(const struct fcx_transfer *transfer)
{
    struct fcx_pinned *pinned = &transfer->staging->pinned;
    return !transfer->on_device ? NULL
           : transfer->receives ? &pinned->chunks_in
                                : &pinned->chunks_out;
}

static inline size_t fcx_transfer_longest_chunk(const struct fcx_transfer *transfer)
{
    return !fcx_transfer_bounces(transfer) ? transfer->count
           : transfer->on_device           ? fcx_transfer_slots(transfer)->block
                                           : FCX_CHUNK_MAX;
}

#define FCX_TRANSFER_AT(link, field) fabctx_container_of(link, struct fcx_transfer, field)

/* ---- record.c: a transfer and the user's record ---- */

/* Checks a user's buffer, and says what it is. A handle's pinned memory counts as the host's. */
int fcx_staging_classify(struct fcx_staging *staging, const struct fcx_op *op,
                         const struct fabctx_mem *mem, struct fcx_memory *memory);
/* For a record that has begun. It starts nothing. */
int fcx_transfer_create(struct fcx_staging *staging, struct fcx_record *record,
                        const struct fcx_op *op, struct fabctx_mem *mem,
                        const struct fcx_memory *memory, struct fcx_transfer **created);
/* The transfer of a tagged record, made now if that is in host memory. NULL without memory. */
struct fcx_transfer *fcx_transfer_adopt(struct fcx_mover_peer *peer, struct fcx_record *record);
/* The matcher has given the record up, or never had it. */
void fcx_transfer_take_record(struct fcx_transfer *transfer);
/* Finishes the record, once nothing stands in the way. */
void fcx_transfer_settle(struct fcx_transfer *transfer);
struct fcx_transfer *fcx_transfer_of(const struct fcx_record *record);
int fcx_staging_prepare(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op,
                        struct fabctx_mem *mem, bool synchronous);
bool fcx_staging_cancel(struct fcx_record *record);

/* ---- subop.c ---- */

typedef void fcx_subop_callback(struct fcx_subop *);

/* Takes a pinned slot for `len` bytes, or ordinary memory if stalled peers hold them all. */
bool fcx_staging_take_slot(const struct fcx_staging *staging, struct fcx_lease *lease,
                           struct fcx_area *area, unsigned *held, size_t len);
/* For this part of the user's buffer. Without memory it gives NULL, and blocks the transfer. */
struct fcx_subop *fcx_subop_create(struct fcx_transfer *transfer, size_t offset, size_t len);
/* The same for the next chunk, which then counts as started. With `bounces`, it needs room for that
 * too. */
struct fcx_subop *fcx_subop_next_chunk(struct fcx_transfer *transfer, bool bounces);
fcx_subop_callback fcx_subop_destroy;
/* The same, and it counts a chunk as finished. */
fcx_subop_callback fcx_subop_end_chunk;
/* Sends or receives it. `callback` runs once, and at once if the post fails. */
void fcx_subop_post(struct fcx_subop *subop, fcx_subop_callback *callback);
/* Copies between the user's buffer and memory of the host, with the CPU if that can. */
void fcx_subop_stage(struct fcx_subop *subop, char *host, fcx_subop_callback *callback);
/* Ends one step: makes a failure the transfer's, wakes the transfer, and runs `callback`. */
void fcx_subop_finish(struct fcx_subop *subop, int status);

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

extern const struct fcx_mover fcx_staging_mover;
/* NULL, described, without memory. */
struct fcx_mover_peer *fcx_staging_peer(struct fcx_match_peer *channel);
/* The same for a peer that has not failed. */
int fcx_staging_connect(struct fcx_staging *staging, uint32_t id, struct fcx_mover_peer **peer);
void fcx_staging_peer_drop(struct fcx_mover_peer *peer);
/* Each returns false if there is no room now. The second then blocks the transfer. */
bool fcx_peer_tell(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg);
bool fcx_transfer_tell(struct fcx_transfer *transfer, struct fcx_ctrl_msg *msg);
/* NULL if the list has no transfer with this id. */
struct fcx_transfer *fcx_transfer_find(struct fcx_link *list, uint64_t id);
/* Parts every peer from its channel, which outlasts the layer. */
void fcx_staging_close_peers(struct fcx_staging *staging);

/* The functions that take a control message give what the mover's `take` does. */
typedef int fcx_ctrl_handler(struct fcx_mover_peer *, const struct fcx_ctrl_msg *);

/* ---- short.c: messages that need no receive to leave ---- */

void fcx_outbox_enter(struct fcx_transfer *transfer);
void fcx_outbox_advance(struct fcx_transfer *transfer);
/* Moves it to `stage`, and gives the next send its turn. */
void fcx_outbox_leave(struct fcx_transfer *transfer, enum fcx_stage stage);
enum fcx_send_way fcx_short_way(struct fcx_record *record, bool must_announce,
                                struct iovec *substitute);
void fcx_short_committed(struct fcx_record *record);
fcx_ctrl_handler fcx_short_take;
void fcx_short_fill(struct fcx_record *record, const char *bytes, size_t len);
void fcx_short_advance(struct fcx_transfer *transfer);

/* ---- send.c and receive.c: long messages ---- */

fcx_ctrl_handler fcx_send_take, fcx_receive_take;
void fcx_send_advance(struct fcx_transfer *transfer);
void fcx_receive_advance(struct fcx_transfer *transfer);
/* Makes sure that the receiver does not take the message, unless that is too late. */
bool fcx_send_withdraw(struct fcx_transfer *transfer);
bool fcx_receive_fetch(struct fcx_match_peer *channel, struct fcx_record *record, uint64_t tag,
                       uint64_t id, size_t len);
/* Starts the receive of a message with this id and length. */
void fcx_receive_begin(struct fcx_transfer *transfer, uint64_t id, size_t len);

/* ---- access.c: puts and gets ---- */

int fcx_access_post(struct fcx_layer *layer, struct fcx_record *record, const struct fcx_op *op,
                    struct fabctx_mem *mem, uint64_t staging_id);
/* The target's transfer for a PUT or a GET, which may have failed. NULL without memory. */
struct fcx_transfer *fcx_access_serve(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg);
/* Fails it if its registration has been released. */
void fcx_access_check(struct fcx_transfer *transfer);

/* ---- path.c ---- */

/* Sets `via`, the leases and the offer. Returns false if the send must wait for one of them. */
bool fcx_path_choose(struct fcx_transfer *transfer);
void fcx_path_release(struct fcx_transfer *transfer);

/* ---- export.c ---- */

/* NULL if a peer could map the send's own buffer, and else the reason. */
const char *fcx_export_obstacle(const struct fcx_transfer *transfer);
/* Puts the allocation into the offer, if it is worth mapping. Each call counts as a send. */
bool fcx_export_offer(struct fcx_transfer *transfer);

/* ---- gpudirect.c ---- */

/* Refuses a forced path that the provider does not have. */
int fcx_gpudirect_check(struct fcx_staging *staging);
/* Chooses GPUDirect if that is forced or the peer is on another host, and the provider takes
 * the memory. Only a forced path can fail. */
int fcx_gpudirect_try(struct fcx_transfer *transfer);

/* ---- ring.c ---- */

/* Makes the pinned ring if need be, and begins to share it with a peer on this host. */
enum fcx_sharing fcx_ring_share(struct fcx_mover_peer *peer, int gpu);
fcx_ctrl_handler fcx_ring_take_share, fcx_ring_take_shared;
/* Sends the SHARE and SHARED messages that are due. */
void fcx_ring_tell_peers(struct fcx_staging *staging);
/* Whether the device ring exists on this GPU, or could be made there. */
bool fcx_ring_has_device(struct fcx_staging *staging, int gpu);
/* Gives a short send a slot in the pinned ring, if one is free. */
bool fcx_ring_take_slot(struct fcx_transfer *transfer);
/* Passes that slot on to the peer, once the SHORT is in a pack. */
void fcx_ring_lend(struct fcx_transfer *transfer);
uint64_t fcx_ring_issue_ticket(struct fcx_rings *rings, size_t place);
/* With no transfer left. It waits for the whole GPU. */
void fcx_rings_free(struct fcx_staging *staging);

/* ---- mapping.c ---- */

/* Makes this the peer's `ring`. Returns false if it cannot be mapped. */
bool fcx_map_ring(struct fcx_mover_peer *peer, const struct fcx_shared_name *name);
/* Lets copies to this GPU read the ring while the CPU goes on. */
void fcx_map_pin(struct fcx_mapping *ring, int gpu);
/* Where the offered GPU memory begins, or NULL if it cannot be mapped. */
const char *fcx_map_device(struct fcx_transfer *transfer);
/* Unmaps what is not in use. Only with `may_stall` does it wait for the whole GPU, which it must
 * for all but the rings that were never pinned. */
void fcx_mappings_trim(struct fcx_staging *staging, bool may_stall);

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
