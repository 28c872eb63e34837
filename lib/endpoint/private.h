/* The inside of an endpoint, for the files of this folder alone.
 *
 * An endpoint owns a transport, its peers, and every record posted on it until `complete`. It is
 * open, then closing (posts are refused while it drains), and then without a transport while the
 * last records complete. Each part of its state has one file that writes it, named below; open and
 * close set up and free them all.
 *
 * Unless it says otherwise, a function here expects the lock to be held, and runs no callback. */
#ifndef FCX_ENDPOINT_PRIVATE_H
#define FCX_ENDPOINT_PRIVATE_H

#include "endpoint/bounce.h"
#include "endpoint/endpoint.h"
#include "endpoint/host_port.h"
#include "endpoint/layer.h"

#include <fabctx/tagged.h>

/* The most completions that one poll takes. */
#define FCX_EP_BATCH 64

/* fast_path.c */
struct fcx_variants {
    __typeof__(fabctx_send) *send;
    __typeof__(fabctx_recv) *recv;
};

struct fcx_ep_fast {
    /* Those in use. With threads, the first are fixed: they take the lock, and call the second. */
    struct fcx_variants entry, under_lock;
    struct fid_ep *inline_ep; /* this and the next two are copies of the transport's */
    size_t inject_limit;
    struct iovec pieces[2]; /* an inline receive's buffer, and then the spill area */
    uint64_t last_ignore;   /* the one argument of a receive that its record has no room for */
    size_t max_send;        /* every peer takes a message of this length */
    bool directed;          /* a receive that names its sender may take the fast path */
};

/* progress.c, and completion.c, which is its slow path */
struct fcx_ep_completions {
    struct fid_cq *inline_cq;
    /* Completions of the transport wait among the READY records, and newer ones must not pass. */
    bool queued;
    struct fabctx_event sent, received,
        matched;     /* reused, so that only the fields that change are set */
    int batch_count; /* not 0 while the batch's callbacks run */
    struct fcx_completion batch[FCX_EP_BATCH]; /* `req` is cleared when an entry is taken */
    char io_error[256];                        /* the text of the last -EIO, for its callback */
};

/* backlog.c */
struct fcx_ep_backlog {
    struct fcx_link peers;    /* those that have a backlog of their own */
    struct fcx_link receives; /* the urgent ones first */
    size_t max_receives;      /* at the provider; 0 for no limit */
};

/* failure.c */
struct fcx_ep_failures {
    struct fcx_link failed, removed; /* peers whose records have not been cancelled yet */
    fabctx_peer_failure *callback;
    void *arg;
    int64_t announce_by; /* the first of `failed` */
    bool any_lost;       /* the provider may hold records of peers that are gone */
};

/* farewell.c */
struct fcx_ep_farewells {
    struct fcx_link unsent, sent;
    size_t to_unknown; /* those for endpoints that never were peers */
};

/* health.c */
struct fcx_ep_health {
    size_t next_peer; /* the peer whose process is looked for next */
    uint64_t callbacks_at_tick;
    int64_t last_tick;
    uint64_t ticks;
    unsigned silent_ticks;
    struct fabctx_req peek;
};

/* Fixed at open, like `attrs`, but of no concern to layers. */
struct fcx_ep_settings {
    uint64_t host;
    struct fcx_token token;
    struct fcx_local_setting local_setting;
    size_t max_arrival; /* the longest message that any receive here survives */
    size_t max_inject, max_sends;

    bool waits_for_busy_peers; /* the time-out spares a local peer whose endpoint is open */
    uint8_t channel_version;   /* 0 if no layer exchanges introductions */
    uint8_t lost_tag_bits;
    const char *tag_width_advice;

    char listening[FCX_HOST_PORT_MAX];
    struct fcx_layer *layers; /* the uppermost first */
    struct fcx_layer *interceptor;
};

struct fabctx_ep {
    struct fcx_ep_base base;
    struct fcx_ep_fast fast;
    struct fcx_ep_completions completions;
    struct fcx_ep_backlog backlog;
    struct fcx_ep_failures failures;
    struct fcx_ep_farewells farewells;
    struct fcx_ep_health health;
    uint32_t last_alias;            /* join.c */
    struct fcx_pool injections;     /* inject.c */
    size_t intercepted_memory;      /* inject.c */
    struct fcx_bounce_pool bounces; /* bounce.c */
    struct fcx_ep_settings settings;
};

/* An operation's extension. The layers' slot follows it. */
struct fcx_ep_ext {
    struct fcx_ep_ext_base base;
    struct fcx_link backlog;
    struct fcx_op op;                /* while in a backlog */
    struct fabctx_mem *mem;          /* a reference, dropped at completion */
    struct fcx_flat_copy *flat_copy; /* what the provider has instead of a list of pieces */
    struct fcx_bounce *bounce;       /* or instead of an unregistered buffer */
    struct iovec iov[FCX_IOV_MAX];   /* the caller's list, which need not outlast the post */
    max_align_t slot[];
};

/* The hook of each layer that has it, the uppermost first. */
#define FCX_FOR_EACH_LAYER(layer, ep, hook)                                                        \
    for (struct fcx_layer * (layer) = (ep)->settings.layers; (layer); (layer) = (layer)->next)     \
        if ((layer)->class->hook)

static inline struct fabctx_ep *fcx_ep_of(struct fcx_dispatcher *d)
{
    return (struct fabctx_ep *)d;
}

/* Only for a record that has one. */
static inline struct fcx_ep_ext *fcx_ep_ext(const struct fcx_record *record)
{
    FCX_ASSERT(record->state & FCX_HAS_EXT);
    return (struct fcx_ep_ext *)record->ext;
}

static inline struct fcx_ep_ext *fcx_ep_ext_get(struct fabctx_ep *ep, struct fcx_record *record)
{
    return (struct fcx_ep_ext *)fcx_op_ext_get(&ep->base.core, record);
}

static inline bool fcx_ep_matches_tags(const struct fabctx_ep *ep)
{
    return ep->base.attrs.features & FABCTX_MATCH;
}

static inline bool fcx_op_is_receive(const struct fcx_op *op)
{
    return op->code == FCX_OP_RECV || op->code == FCX_OP_RECV_UNTAGGED;
}

/* ---- fast_path.c ---- */

void fcx_ep_init_fast_paths(struct fabctx_ep *ep);
/* After any change to the layers, the backlogs, the lists of failure.c, or `closing`. */
void fcx_ep_update_fast_paths(struct fabctx_ep *ep);
/* A peer has been added that takes no message longer than `len`. */
void fcx_ep_limit_fast_sends(struct fabctx_ep *ep, size_t len);

/* ---- tagged.c ---- */

/* fcx_ep_check_peer, and that the peer can tell this tag from others. */
int fcx_ep_check_receiver(struct fabctx_ep *ep, const char *call, fabctx_peer to, uint64_t tag);
/* For calls that read or write the buffer with the CPU. */
int fcx_ep_check_host_memory(const struct fabctx_ep *ep, const char *call, const void *buf,
                             size_t len);
/* Gives what fcx_ep_begin_tagged began to the interceptor, or submits it. */
int fcx_ep_submit_tagged(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                         struct fabctx_mem *mem);

/* ---- inject.c ---- */

/* The vtable of the copy of an injected message. Its `complete` runs none of the user's callbacks,
 * and so need not wait for a round. */
extern const struct fabctx_req_ops fcx_injection_ops;
void fcx_ep_init_injections(struct fabctx_ep *ep);

/* ---- vector.c ---- */

/* Scatters the first `received` bytes, and frees the copy. */
void fcx_flat_copy_end(struct fcx_flat_copy *copy, size_t received);

/* ---- submit.c ---- */

/* Offers a record in flight to the transport. Gives FCX_POSTED, FCX_DONE or an error. */
int fcx_ep_call_transport(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op);
/* Releases the registration and the copies that an extension holds. */
void fcx_ep_clear_ext(struct fcx_ep_ext *ext, size_t received);

/* ---- backlog.c ---- */

/* Gives the operation to the transport, or to a backlog if it must wait. */
int fcx_ep_post_in_order(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op);
int fcx_ep_enter_backlog(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op);
void fcx_ep_leave_backlog(struct fabctx_ep *ep, struct fcx_record *record);
void fcx_ep_retry_backlogs(struct fabctx_ep *ep);
/* Tries the backlogged receives that compete with none ahead of them; too slow for every poll. */
void fcx_ep_overtake_receives(struct fabctx_ep *ep);

static inline bool fcx_ep_has_backlog(const struct fabctx_ep *ep)
{
    return !fcx_list_empty(&ep->backlog.peers) || !fcx_list_empty(&ep->backlog.receives);
}

/* ---- completion.c ---- */

/* Makes the records of a poll's result `count` READY. */
void fcx_ep_mark_ready(struct fabctx_ep *ep, struct fcx_completion *batch, int count);
/* The same for all that the transport has finished. */
void fcx_ep_drain_cq(struct fabctx_ep *ep);
/* These two run the `complete` of a READY record, and of a successful completion's record. */
void fcx_ep_deliver(struct fabctx_ep *ep, struct fcx_record *record);
void fcx_ep_deliver_completion(struct fabctx_ep *ep, struct fcx_completion *completion);

/* Sets an event's tag and source from a wire tag that has an envelope. */
FCX_INLINE void fcx_ep_read_envelope(const struct fabctx_ep *ep, struct fabctx_event *event,
                                     uint64_t tag)
{
    event->tag = fcx_tag_user_part(&ep->base.attrs.tags, tag);
    event->source = fcx_peers_by_rank(&ep->base.peers, fcx_tag_rank(&ep->base.attrs.tags, tag));
    event->valid =
        FABCTX_EV_LEN | FABCTX_EV_TAG | (event->source == FABCTX_PEER_ANY ? 0 : FABCTX_EV_SOURCE);
}

/* ---- progress.c ---- */

void fcx_ep_init_completions(struct fabctx_ep *ep);
/* It runs callbacks. */
int fcx_ep_progress(struct fcx_dispatcher *d);

/* ---- cancel.c ---- */

typedef bool fcx_record_filter(const struct fabctx_ep *, const struct fcx_record *, uint32_t peer);
/* Calls `act` on each record of `list` that `selects`, though acting may finish others. */
void fcx_ep_for_records(struct fabctx_ep *ep, struct fcx_link *list, uint32_t peer,
                        fcx_record_filter *selects,
                        void (*act)(struct fabctx_ep *, struct fcx_record *));
void fcx_ep_expire(struct fcx_dispatcher *d, struct fcx_record *record);

/* ---- join.c ---- */

/* These three take the lock. The first decodes an address, checks it and adds its peer. */
int fcx_ep_add(struct fabctx_ep *ep, const void *bytes, size_t len, enum fcx_peer_origin origin,
               fabctx_peer *id);
int fcx_ep_add_socket(struct fabctx_ep *ep, const union fcx_socket_address *socket,
                      fabctx_peer *id);
/* Gives an endpoint that has no peers all of `count` addresses, `size` bytes apart, or none. */
int fcx_ep_add_all(struct fabctx_ep *ep, const uint8_t *addresses, size_t count, size_t size);
/* The fields of a peer that its address gives. */
struct fcx_peer fcx_ep_peer_at(const struct fabctx_ep *ep, const struct fcx_address *address);
/* Lets the transport prepare for a peer in another container, or refuse it. */
int fcx_ep_check_isolation(const struct fabctx_ep *ep, const struct fcx_address *address);

/* ---- contact.c ---- */

/* NULL, or what has become of a peer on this host. */
const char *fcx_ep_find_end(const struct fabctx_ep *ep, const struct fcx_peer *peer);
/* NULL, or the cause for which a first post for this peer would do harm. */
const char *fcx_ep_find_absence(const struct fabctx_ep *ep, const struct fcx_peer *peer);
/* Calls `step`, which is the transport's `peer_failed`, `peer_disconnect` or `peer_remove`. */
void fcx_ep_leave_peer(struct fabctx_ep *ep, const struct fcx_peer *peer,
                       void (*step)(struct fcx_transport *, uint64_t handle));
/* Comes before all that is posted for a peer, but for untagged messages. */
int fcx_ep_introduce(struct fabctx_ep *ep, uint32_t id);
/* The tag that goes to the transport. */
uint64_t fcx_ep_tag_for(const struct fabctx_ep *ep, uint32_t id, uint64_t wire_tag);
/* The checks around a transport call for a peer. The first gives -ECONNRESET if the peer is
 * found to be gone; the second passes the transport's result on. */
int fcx_ep_before_contact(struct fabctx_ep *ep, uint32_t id);
int fcx_ep_after_contact(struct fabctx_ep *ep, uint32_t id, int result);
/* A post for the peer has been taken, or none waits any more. Only unbroken refusal counts. */
void fcx_ep_reset_refusals(struct fcx_peer_ext *ext);
/* Fails the local peers that have closed while one of the `records` is on its way to them. */
void fcx_ep_probe_targets(struct fabctx_ep *ep, struct fcx_link *records, int64_t now);

/* ---- failure.c ---- */

/* As fcx_ep_peer_failed, for a peer that nothing can reach any more. */
void fcx_ep_peer_unreachable(struct fabctx_ep *ep, uint32_t id, const char *cause);
/* Fails the peers that have this handle of the transport. */
void fcx_ep_handle_failed(struct fabctx_ep *ep, uint64_t handle);
/* These take and drop one of a peer's `references`. */
void fcx_ep_hold_peer(struct fcx_peer_ext *ext);
void fcx_ep_release_peer(struct fabctx_ep *ep, uint32_t id);
/* Cancels the records of all peers removed since the last call. It must run before any poll, so
 * that no receive that named one of them takes a later message. */
void fcx_ep_finish_removals(struct fabctx_ep *ep);
/* The same for failed peers. It runs the failure callback. */
void fcx_ep_announce_failures(struct fabctx_ep *ep);

/* ---- give_up.c ---- */

/* At each tick: has the transport give up what it still holds for peers that are gone. */
void fcx_ep_give_up_lost(struct fabctx_ep *ep);

/* ---- farewell.c ---- */

void fcx_ep_retry_farewells(struct fabctx_ep *ep);
/* At each tick: has the transport give up those that it has held for too long. */
void fcx_ep_expire_farewells(struct fabctx_ep *ep, int64_t now);
/* Gives a removed peer's handle back to the transport, now or after its farewell. */
void fcx_ep_release_handle(struct fabctx_ep *ep, const struct fcx_peer *peer);
/* For a close: polls until all have left or the deadline has passed, and drops the unsent. */
void fcx_ep_finish_farewells(struct fabctx_ep *ep, int64_t deadline);

/* ---- health.c ---- */

/* Looks for the processes of the next `count` local peers. */
void fcx_ep_probe_local_peers(struct fabctx_ep *ep, size_t count);

void fcx_ep_tick(struct fcx_dispatcher *d, int64_t now);

#endif
