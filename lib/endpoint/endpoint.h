/* An endpoint, as its own files and the layers above it see it. Unless it says otherwise, a
 * function here expects the lock to be held, and runs no callback. */
#ifndef FCX_ENDPOINT_H
#define FCX_ENDPOINT_H

#include "core/dispatcher.h"
#include "endpoint/bounce.h"
#include "endpoint/peers.h"
#include "transport.h"

#include <fabctx/ep.h>
#include <fabctx/peer.h>
#include <fabctx/tagged.h>

#define FCX_EP_BATCH 64
/* The most that fabctx_inject copies, where the transport has no inject of its own. */
#define FCX_COPIED_INJECT_MAX 256
/* With a diverter, the provider's room for this many receives is kept for urgent ones: those of
 * active messages, and a few more. */
#define FCX_URGENT_ROOM 36

/* These give a rank its meaning, and so both ends must agree on them. */
#define FCX_RANKED_FEATURES (FABCTX_SOURCE | FABCTX_AM | FABCTX_DEVICE)
/* These put an envelope on tags. */
#define FCX_ENVELOPE_FEATURES (FABCTX_SOURCE | FABCTX_DEVICE)

/* How a layer stays with one of the records that it posts or holds. */
struct fcx_escort {
    /* May be NULL. Runs just before `complete`, and may change the event. It returns true if it
     * has posted or held the record again, and `complete` must wait. */
    bool (*finishing)(struct fabctx_ep *, struct fcx_record *, struct fabctx_event *);
    /* For FCX_HELD records: finish it with -ECANCELED, now or when that is safe. Called once. */
    void (*stop)(struct fabctx_ep *, struct fcx_record *);
};

/* What the layer of one-sided operations keeps with each. */
struct fcx_one_sided {
    uint64_t serial;
    enum fcx_op_code step; /* at the provider now */
    bool notifies;
    uint64_t notice_tag;
    union {
        struct fcx_atomic_words words;
        size_t put_len; /* with a notice */
    };
    size_t parts_left; /* of a flush */
    int status;
};

struct fcx_ep_side {
    struct fcx_side core;
    struct fcx_link backlog;
    struct fcx_op op;          /* while in a backlog */
    struct fabctx_mem *mem;    /* a reference, dropped at completion */
    struct fcx_packed *packed; /* the copy that stands for a list of pieces */
    struct fcx_bounce *bounce; /* the registered copy that the provider has instead */
    const struct fcx_escort *escort;
    void *escort_state;
    union { /* arguments that must stay in place */
        struct iovec iov[FCX_IOV_MAX];
        struct fcx_one_sided one_sided;
    };
};

struct fcx_layer;

/* Any of these may be NULL, except `destroy`. */
struct fcx_layer_ops {
    /* Runs at the start and the end of each round, and may run callbacks. */
    void (*progress)(struct fcx_layer *);
    /* Whether progress has nothing to do. Sets `*nap` if it must be polled soon all the same. */
    bool (*may_sleep)(struct fcx_layer *, bool *nap);
    /* Whether a closing endpoint should go on draining for its sake. With `messages_only`, whether
     * that is because some have not left. */
    bool (*draining)(struct fcx_layer *, bool messages_only);
    /* Takes over a user's tagged operation, which is in flight and has its arguments in the
     * record: it submits or holds it, and gives 0, or else an error. */
    int (*divert)(struct fcx_layer *, struct fcx_record *, struct fcx_op *, struct fabctx_mem *);
    /* With `divert`: whether sends to the peer are waiting, which an inject must not overtake. */
    bool (*delays_sends)(struct fcx_layer *, uint32_t peer);
    void (*peer_added)(struct fcx_layer *, uint32_t peer);
    /* The peer failed or was removed; it may be called for both. Its records are being stopped. */
    void (*peer_gone)(struct fcx_layer *, uint32_t peer);
    /* The last chance to use the transport, before it is closed. */
    void (*shutting)(struct fcx_layer *);
    /* The transport is closed: make sure that nothing else writes to held records' buffers. They
     * complete with -ECANCELED next. */
    void (*shut)(struct fcx_layer *);
    /* Every record has completed. */
    void (*destroy)(struct fcx_layer *);
};

struct fcx_layer {
    const struct fcx_layer_ops *ops;
    struct fcx_layer *next;
};

/* A provider's setting on which all peers of one host must agree. */
struct fcx_local_setting {
    const char *variable; /* NULL if there is none */
    uint16_t value;
    bool defaulted; /* to a value that a program without fabctx would not have */
};

struct fabctx_ep {
    struct fcx_dispatcher core; /* first, so that the one pointer serves as both */

    /* What the hot paths read. */
    __typeof__(fabctx_send) *send;
    __typeof__(fabctx_recv) *recv;
    uint32_t gate; /* of the other hot posts */
    struct fid_ep *direct_ep;
    struct fid_cq *direct_cq;
    size_t inject_limit;
    struct iovec pieces[2];          /* a direct receive's buffer, and then the spill area */
    struct fcx_transport *transport; /* NULL once it is closed */
    struct fcx_peers peers;
    uint64_t tag_mask;
    uint64_t envelope;         /* this rank's, on every tag that it sends */
    uint64_t envelope_mask;    /* 0 if tags have no envelope */
    uint64_t forbidden_ignore; /* the bits that a receive may not ignore */
    uint64_t last_ignore; /* the one argument of a hot receive that its record has no room for */
    unsigned envelope_shift;
    bool hot_directed;  /* a receive that names its sender can take the hot path */
    bool has_extras;    /* threads, an envelope or a trace; it never changes */
    bool has_errands;   /* a round has more to do than polling: layers, backlogs or failures */
    bool harvested;     /* completions wait among the ready records, and newer ones must not pass */
    size_t max_message; /* of any operation */
    size_t max_hot_send; /* no peer takes less */
    struct fabctx_event sent, received;
    int batch_count;
    struct fcx_completion batch[FCX_EP_BATCH]; /* `req` is cleared when an entry is taken */

    struct fabctx_domain *domain;
    struct fcx_fabric *fabric;
    uint64_t features, job, host;
    uint32_t rank, rank_limit;
    size_t max_arrival; /* the longest message that any receive here survives */
    size_t max_inject, max_am;
    size_t max_receives, max_sends; /* at the provider; 0 for no limit */
    struct fcx_local_setting local_setting;
    int64_t connect_timeout;   /* negative for none */
    bool waits_for_busy_peers; /* the time-out spares a local peer whose endpoint is open */
    struct fcx_token token;

    struct fcx_link blocked_peers;
    struct fcx_link recv_backlog; /* the urgent ones first */
    size_t counted_receives;      /* with a diverter: the others, that the provider has */
    struct fcx_link failures, removals;
    fabctx_peer_failure *on_failure;
    void *on_failure_arg;
    struct fcx_pool injections;
    struct fcx_bounce_pool bounces;

    size_t next_probe; /* the peer whose process is looked for next */
    uint64_t callbacks_at_tick;
    int64_t last_tick;
    unsigned ticks, silent_ticks;
    struct fabctx_req peek;
    char io_error[256]; /* the text of the last -EIO, until its callback runs */

    struct fcx_layer *layers; /* the uppermost first */
    struct fcx_layer *diverter;
    struct fcx_rma *rma;
    struct fcx_am *am;
    struct fcx_staging *staging;
};

static inline struct fabctx_ep *fcx_ep_of(struct fcx_dispatcher *d)
{
    return (struct fabctx_ep *)d;
}

/* The bit of the envelope that says that a message stands for a transfer. */
static inline uint64_t fcx_ep_mark_bit(const struct fabctx_ep *ep)
{
    return (uint64_t)FABCTX_RANK_LIMIT << ep->envelope_shift;
}

/* Only for a record that has one. */
static inline struct fcx_ep_side *fcx_ep_side(const struct fcx_record *record)
{
    return (struct fcx_ep_side *)record->side;
}

static inline struct fcx_ep_side *fcx_ep_side_of(struct fabctx_ep *ep, struct fcx_record *record)
{
    return (struct fcx_ep_side *)fcx_side_of(&ep->core, record);
}

/* ---- endpoint.c ---- */

struct fcx_ep_config {
    struct fcx_transport_config transport;
    struct fcx_local_setting local_setting;
    uint32_t rank;
    bool waits_for_busy_peers;
    const char *trace_path;
    size_t trace_events;
};

/* Takes a reference to the domain. No lock is needed until the endpoint is handed out. */
int fcx_ep_create(struct fabctx_domain *domain, const struct fcx_ep_config *config,
                  struct fabctx_ep **created);
void fcx_ep_add_layer(struct fabctx_ep *ep, struct fcx_layer *layer);
/* Opens or shuts the hot paths, after anything that they depend on has changed. */
void fcx_ep_review(struct fabctx_ep *ep);
/* -EOPNOTSUPP, described, unless the endpoint has `feature`. It needs no lock. */
int fcx_ep_require(const struct fabctx_ep *ep, const char *call, uint64_t feature);

/* ---- join.c ---- */

/* Gives an endpoint that has no peers all of `count` addresses, `size` bytes apart, or none. It
 * takes the lock. */
int fcx_ep_add_all(struct fabctx_ep *ep, const uint8_t *addresses, size_t count, size_t size);

/* ---- submit.c ---- */

/* Puts an admitted record in flight for `op`. `peer` may be FCX_NO_PEER. */
int fcx_ep_begin(struct fabctx_ep *ep, struct fcx_record *record, uint32_t what, uint32_t peer,
                 const struct fcx_op *op);
/* Sets `op->mr` from `mem`, or else registers or bounces the buffer if the provider demands it. */
int fcx_ep_cover(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                 struct fabctx_mem *mem);
/* Gives a record in flight to the transport, or to a backlog. It sets `op->handle`. */
int fcx_ep_submit(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op);
/* The same, for an operation that a hot path offered the transport, and that gave `result`. */
int fcx_ep_refused(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op, int result);
/* Lets go of what a record's side object holds. */
void fcx_ep_clear_side(struct fcx_ep_side *side, size_t received);
/* Ends a post: undoes fcx_ep_begin if `status` is an error, and passes it on. */
int fcx_ep_end_post(struct fabctx_ep *ep, struct fcx_record *record, int status);
/* Begin, cover, submit and end, for an idle record of ours. Its callback runs under the lock. */
int fcx_ep_post_internal(struct fabctx_ep *ep, struct fabctx_req *req, uint32_t peer,
                         struct fcx_op *op, struct fabctx_mem *mem);
/* The same, faster, for an untagged send, or with FCX_NO_PEER a receive. One that finishes at once
 * gives FCX_DONE, and gets no callback. */
int fcx_ep_post_untagged(struct fabctx_ep *ep, struct fabctx_req *req, uint32_t peer, void *buf,
                         size_t len, struct fabctx_mem *mem);
void fcx_ep_retry_backlogs(struct fabctx_ep *ep);
/* Tries the backlogged receives that compete with none ahead of them; too slow for every poll. */
void fcx_ep_overtake_receives(struct fabctx_ep *ep);
void fcx_ep_leave_backlog(struct fabctx_ep *ep, struct fcx_record *record);

/* ---- contact.c ---- */

/* The checks around a transport call for a peer. The first gives -ECONNRESET if the peer is
 * found to be gone; the second passes the transport's result on. */
int fcx_ep_before_contact(struct fabctx_ep *ep, uint32_t id);
int fcx_ep_after_contact(struct fabctx_ep *ep, uint32_t id, int result);
/* Fails the local peers that have closed while something of the list `records` is on its way. */
void fcx_ep_probe_targets(struct fabctx_ep *ep, struct fcx_link *records, int64_t now);

/* ---- progress.c ---- */

/* Makes a record ready. A held receive's `len` and `tag` must be the message's by then, and the
 * tag must have its envelope. */
void fcx_ep_finish(struct fabctx_ep *ep, struct fcx_record *record, int status);
/* The same, for an error from fcx_ep_submit that no caller is there to get. */
void fcx_ep_finish_refused(struct fabctx_ep *ep, struct fcx_record *record, int error);
/* Takes a record for a layer to work on, at its post or from its escort's `finishing`. */
void fcx_ep_hold(struct fabctx_ep *ep, struct fcx_record *record);
/* Makes all that the transport has finished ready. */
void fcx_ep_harvest(struct fabctx_ep *ep);
/* Completes a record of ours that has just become ready, and whose callback runs no other. */
void fcx_ep_deliver_early(struct fabctx_ep *ep, struct fcx_record *record);
/* These two run callbacks. */
int fcx_ep_progress(struct fcx_dispatcher *d);
void fcx_ep_deliver_ready(struct fabctx_ep *ep);

/* ---- cancel.c ---- */

/* Cancels a record in flight, if that can be done. */
void fcx_ep_stop(struct fabctx_ep *ep, struct fcx_record *record);
typedef bool fcx_record_filter(const struct fabctx_ep *, const struct fcx_record *, uint32_t peer);
/* Calls `act` on each record of `list` that `selects`, though acting may finish others. */
void fcx_ep_for_records(struct fabctx_ep *ep, struct fcx_link *list, uint32_t peer,
                        fcx_record_filter *selects,
                        void (*act)(struct fabctx_ep *, struct fcx_record *));
void fcx_ep_expire(struct fcx_dispatcher *d, struct fcx_record *record);

/* ---- failure.c ---- */

/* 0 if the peer exists and has not failed, else a described error. */
int fcx_ep_check_peer(struct fabctx_ep *ep, const char *call, fabctx_peer id);
/* `cause` completes "peer N has failed: ", and must be static. */
void fcx_ep_peer_failed(struct fabctx_ep *ep, uint32_t id, const char *cause);
void fcx_ep_handle_failed(struct fabctx_ep *ep, uint64_t handle);
/* For a record whose peer is gone: stops it, a receive only after late messages had their time. */
void fcx_ep_orphan(struct fabctx_ep *ep, struct fcx_record *record);
/* Drops one of the `holds` of a peer's work. */
void fcx_ep_release_peer(struct fabctx_ep *ep, uint32_t id);
/* Stops the records of all peers removed since the last call. It must run before the next poll. */
void fcx_ep_finish_removals(struct fabctx_ep *ep);
/* These two run callbacks. */
void fcx_ep_announce_failures(struct fabctx_ep *ep);
void fcx_ep_tick(struct fcx_dispatcher *d, int64_t now);

/* ---- stall.c ---- */

/* Leaves -ENOBUFS for progress to give, if a limit of the provider holds up traffic. */
void fcx_ep_check_stall(struct fabctx_ep *ep);

/* ---- tagged.c ---- */

/* The checks of every user's buffer, and of a tag. They need no lock. */
int fcx_ep_check_buffer(const struct fabctx_ep *ep, const char *call, const void *buf, size_t len);
int fcx_ep_check_tag(const struct fabctx_ep *ep, const char *call, uint64_t tag);
/* fcx_ep_check_peer, and that the peer can tell this tag from others. */
int fcx_ep_check_receiver(struct fabctx_ep *ep, const char *call, fabctx_peer to, uint64_t tag);
/* For calls that read or write the buffer with the CPU. */
int fcx_ep_check_host_memory(const struct fabctx_ep *ep, const char *call, const void *buf,
                             size_t len);
/* Checks a user's send or receive and puts it in flight, giving `op` the envelope. */
int fcx_ep_begin_tagged(struct fabctx_ep *ep, const char *call, struct fabctx_req *req,
                        fabctx_peer peer, struct fcx_op *op);
/* Diverts or submits what that began. */
int fcx_ep_submit_tagged(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                         struct fabctx_mem *mem);

/* These take the public calls' arguments, so that the hot paths can jump to them. */
__typeof__(fabctx_send) fcx_ep_send_carefully;
__typeof__(fabctx_recv) fcx_ep_recv_carefully;

static inline uint64_t fcx_ep_envelope_of(const struct fabctx_ep *ep, fabctx_peer peer)
{
    return (uint64_t)ep->peers.table[peer].rank << ep->envelope_shift;
}

/* ---- hot.c ---- */

/* Picks the variants of send and receive. */
void fcx_ep_choose_paths(struct fabctx_ep *ep);

/* ---- vector.c ---- */

/* Scatters the first `received` bytes, and frees the copy. */
void fcx_ep_unpack(struct fcx_packed *packed, size_t received);

/* The start of each hot post. The record keeps the arguments, so that no register has to. */
FCX_INLINE void fcx_ep_note_arguments(struct fabctx_ep *ep, struct fcx_record *record,
                                      fabctx_peer peer, uint64_t tag, const void *buf, size_t len)
{
    record->owner = &ep->core;
    record->len = len;
    record->buf = (void *)buf;
    record->tag = tag;
    record->peer = (uint32_t)peer;
}

/* The end of each hot post, once the transport has taken it. */
FCX_INLINE void fcx_ep_accept(struct fabctx_ep *ep, struct fcx_record *record, uint32_t kind,
                              bool done)
{
    record->state = (done ? FCX_PLAIN_READY : FCX_PLAIN_POSTED) | kind;
    fcx_list_append(done ? &ep->core.ready : &ep->core.flight, &record->link);
}

#endif
