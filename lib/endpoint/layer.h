/* All that a layer may know of an endpoint. A layer adds a feature on top of tagged and untagged
 * messages. It declares its needs in a class, before the endpoint exists, and gets a slot in the
 * endpoint, in each peer and in each operation. The endpoint never looks inside those.
 *
 * Unless it says otherwise, a function here expects the lock to be held, and runs no callback. */
#ifndef FCX_LAYER_H
#define FCX_LAYER_H

#include "core/dispatcher.h"
#include "endpoint/address.h"
#include "endpoint/log.h"
#include "endpoint/peers.h"
#include "endpoint/tags.h"

#include <fabctx/peer.h>
#include <fabctx/tagged.h>

/* ---- What a layer implements ---- */

/* A layer's state for one endpoint begins with this. The endpoint fills it in. */
struct fcx_layer {
    const struct fcx_layer_class *class;
    struct fcx_layer *next; /* the one below */
};

enum fcx_inject_way {
    FCX_INJECT_COPY = 1, /* the endpoint copies it, and gives that to `post` */
    FCX_INJECT_LATER     /* the call gives -EAGAIN, which the layer has described */
};

/* The copies of injected messages that an interceptor holds. */
struct fcx_copies {
    size_t for_peer;
    size_t memory; /* of all peers' */
};

/* An interceptor takes over every tagged operation of the user, so that the provider sees none of
 * the user's tags. An endpoint has one at most. */
struct fcx_interceptor {
    /* The record is in flight. The layer holds it and gives 0, or gives an error. It may be the
     * last step of another layer's operation. */
    int (*post)(struct fcx_layer *, struct fcx_record *, struct fcx_op *, struct fabctx_mem *);
    /* For a send that has been checked. It gives 0 if it has sent it, an fcx_inject_way, -EAGAIN or
     * a described error. */
    int (*inject)(struct fcx_layer *, uint32_t peer, const struct fcx_op *, struct fcx_copies);
    /* As in struct fcx_op_hooks, for a held record whose hooks have none. */
    void (*cancel)(struct fabctx_ep *, struct fcx_record *);
    /* The fast paths of the public calls. They are in use unless there is a trace, a close or
     * FABCTX_DEVICE. */
    __typeof__(fabctx_send) *send;
    __typeof__(fabctx_recv) *recv;
};

/* How a peer came to be one. */
enum fcx_peer_origin {
    FCX_ADDED,     /* by its address */
    FCX_OF_JOB,    /* by fabctx_connect_all, in which it adds us too */
    FCX_LOOKED_UP, /* by its name or its port */
    FCX_ARRIVED    /* by fcx_ep_admit */
};

struct fcx_layer_class {
    uint64_t features; /* an endpoint with any of these has the layer */
    unsigned slot;     /* its own number, below FCX_LAYER_SLOTS */

    size_t op_size;         /* of its slot in an operation; see fcx_ep_op_slot */
    bool asks_for_progress; /* see `progress` */
    size_t max_inject;      /* if not 0, the most that fabctx_inject may take */
    size_t least_inject;    /* what it takes on any provider, since the layer carries the bytes */
    const struct fcx_interceptor *interceptor; /* or NULL */
    /* Not 0 for the one layer that exchanges introductions with peers: its protocol's version. */
    uint8_t channel_version;

    /* Calls fcx_ep_add_layer. After that, a failure closes the endpoint in the usual way. */
    int (*create)(struct fabctx_ep *, const struct fabctx_ep_opts *);
    /* Every record has completed. */
    void (*destroy)(struct fcx_layer *);

    /* The rest may be NULL. Where several layers have one, the uppermost runs first. */
    void (*query)(struct fcx_layer *, struct fabctx_ep_info *);
    /* Runs at the start and the end of each round, and may run callbacks. With `asks_for_progress`
     * it is sure to run only after fcx_ep_ask_for_progress. */
    void (*progress)(struct fcx_layer *);
    /* As in struct fcx_dispatcher_ops. */
    bool (*may_sleep)(struct fcx_layer *, bool *poll_soon);
    /* Whether a closing endpoint should go on draining for its sake. With `messages_only`, whether
     * the reason is that some of the user's messages have not left. */
    bool (*draining)(struct fcx_layer *, bool messages_only);
    /* Holds a put or a get in flight that the provider cannot carry out, and has its target's
     * library do so on the registration with this `staging_id`. The record finishes when its effect
     * is visible. Only one layer has this hook. */
    int (*access)(struct fcx_layer *, struct fcx_record *, const struct fcx_op *,
                  struct fabctx_mem *, uint64_t staging_id);
    /* Runs about once every FCX_TICK, inside a round. */
    void (*tick)(struct fcx_layer *);
    /* Fills in the layer's fields of the endpoint's address. */
    void (*describe)(const struct fcx_layer *, struct fcx_address *);
    /* Comes before `peer_added`, and an error undoes the add. Only the layer with a
     * `channel_version` has this hook and the next. */
    int (*meet)(struct fcx_layer *, uint32_t peer, const struct fcx_address *,
                enum fcx_peer_origin);
    /* Something is about to be posted for a peer that is FCX_PEER_UNINTRODUCED. */
    int (*introduce)(struct fcx_layer *, uint32_t peer);
    void (*peer_added)(struct fcx_layer *, uint32_t peer);
    /* Whether messages have just come, or wait to be handled. A failure is then announced a little
     * later, so that a callback which removes the peer does not cut off its last ones. */
    bool (*is_receiving)(struct fcx_layer *);
    /* The last chance to post for a peer that is about to be removed. */
    void (*before_removal)(struct fcx_layer *, uint32_t peer);
    /* The peer has failed or been removed; it may be called for both. The endpoint cancels the
     * peer's records. */
    void (*peer_gone)(struct fcx_layer *, uint32_t peer);
    /* A closing endpoint has drained, and will now wait briefly for farewells. */
    void (*depart)(struct fcx_layer *);
    /* The last chance to use the transport. */
    void (*before_transport_close)(struct fcx_layer *);
    /* Held records complete with -ECANCELED next, so stop all that writes to their buffers. */
    void (*after_transport_close)(struct fcx_layer *);
};

/* A layer's hooks on one operation. */
struct fcx_op_hooks {
    /* May be NULL. Runs just before `complete`, and may change the event. It returns true if it
     * has posted or held the record again, and `complete` must wait. */
    bool (*before_complete)(struct fabctx_ep *, struct fcx_record *, struct fabctx_event *);
    /* May be NULL. For a HELD record: finish it with -ECANCELED, now or when that is safe. Called
     * once. */
    void (*cancel)(struct fabctx_ep *, struct fcx_record *);
};

/* ---- Reading the endpoint ---- */

/* Fixed at open, so that reading them needs no lock. */
struct fcx_ep_attrs {
    struct fcx_tag_layout tags;
    size_t max_message; /* of any operation */
    uint64_t features;
    uint32_t rank;
    uint64_t job;
    uint64_t incarnation;    /* random and not 0: it tells this endpoint from all others */
    uint64_t socket_hash;    /* of the host:port at which it listens, or 0 */
    int64_t connect_timeout; /* negative for none */
    struct fabctx_domain *domain;
    const struct fcx_fabric *fabric;
};

enum fcx_slow_work {
    FCX_WORK_ALWAYS = 1, /* fast_path.c */
    /* A layer has asked for its `progress`, at the start or end of a round, or only at a start. */
    FCX_WORK_SOON = 2,
    FCX_WORK_NEXT_ROUND = 4
};

/* These two are the starts of the endpoint and of its operations' extensions. They stand here only
 * so that the functions below can be inline; layers do not name them. */
struct fcx_ep_base {
    struct fcx_dispatcher core; /* first, so that one pointer serves as both */
    struct fcx_transport *transport;
    struct fcx_peers peers;
    struct fcx_ep_attrs attrs;
    struct fcx_layer *layers[FCX_LAYER_SLOTS];
    uint8_t slow_work; /* what a round must do besides polling */
};

struct fcx_ep_ext_base {
    struct fcx_op_ext core;
    const struct fcx_op_hooks *hooks;
    void *slot;
};

/* For the functions of core/. A layer writes no field of it, nor of the transport. */
static inline struct fcx_dispatcher *fcx_ep_core(struct fabctx_ep *ep)
{
    return &((struct fcx_ep_base *)ep)->core;
}

static inline const struct fcx_ep_attrs *fcx_ep_attrs(const struct fabctx_ep *ep)
{
    return &((const struct fcx_ep_base *)ep)->attrs;
}

/* NULL once it is closed. */
static inline struct fcx_transport *fcx_ep_transport(const struct fabctx_ep *ep)
{
    return ((const struct fcx_ep_base *)ep)->transport;
}

static inline const struct fcx_peers *fcx_ep_peers(const struct fabctx_ep *ep)
{
    return &((const struct fcx_ep_base *)ep)->peers;
}

static inline const struct fcx_peer *fcx_ep_peer(const struct fabctx_ep *ep, fabctx_peer id)
{
    return &fcx_ep_peers(ep)->table[id];
}

static inline void fcx_ep_ask_for_progress(struct fabctx_ep *ep, enum fcx_slow_work when)
{
    ((struct fcx_ep_base *)ep)->slow_work |= (uint8_t)when;
}

/* ---- The slots ---- */

void fcx_ep_add_layer(struct fabctx_ep *ep, struct fcx_layer *layer,
                      const struct fcx_layer_class *class);

static inline struct fcx_layer *fcx_ep_layer(const struct fabctx_ep *ep, unsigned slot)
{
    return ((const struct fcx_ep_base *)ep)->layers[slot];
}

/* Gives `size` uninitialised bytes for the layer's state of a peer, or NULL, described as `what`.
 * While the slot is set, the peer's number is not used again, even after a removal. */
void *fcx_ep_create_peer_slot(struct fabctx_ep *ep, uint32_t id, unsigned slot, size_t size,
                              const char *what);
/* The same for state that exists already. */
int fcx_ep_set_peer_slot(struct fabctx_ep *ep, uint32_t id, unsigned slot, void *state);
/* The caller frees the state, when it likes. */
void fcx_ep_clear_peer_slot(struct fabctx_ep *ep, uint32_t id, unsigned slot);

/* NULL if it is not set. */
static inline void *fcx_ep_peer_slot(const struct fabctx_ep *ep, fabctx_peer id, unsigned slot)
{
    const struct fcx_peer_ext *ext = fcx_ep_peer(ep, id)->ext;
    return fcx_likely(ext) ? ext->slots[slot] : NULL;
}

/* The slot of an operation that has an extension. Its bytes start uninitialised, and one layer at
 * most works on each operation. */
static inline void *fcx_ep_op_slot(const struct fcx_record *record)
{
    FCX_ASSERT(record->state & FCX_HAS_EXT);
    return ((struct fcx_ep_ext_base *)record->ext)->slot;
}

/* The same, after making the extension if need be; NULL, described, without memory. */
static inline void *fcx_ep_get_op_slot(struct fabctx_ep *ep, struct fcx_record *record)
{
    return fcx_op_ext_get(fcx_ep_core(ep), record) ? fcx_ep_op_slot(record) : NULL;
}

/* Whether fcx_ep_get_op_slot is sure to succeed once. */
static inline bool fcx_ep_has_free_op_slot(const struct fabctx_ep *ep)
{
    return ((const struct fcx_ep_base *)ep)->core.op_exts.free;
}

static inline void fcx_ep_set_hooks(struct fcx_record *record, const struct fcx_op_hooks *hooks)
{
    FCX_ASSERT(record->state & FCX_HAS_EXT);
    ((struct fcx_ep_ext_base *)record->ext)->hooks = hooks;
}

/* ---- Checking a call. Each gives 0, or an error whose text names `call`. ---- */

/* These three need no lock. The first also refuses a NULL endpoint. */
int fcx_ep_require(const struct fabctx_ep *ep, const char *call, uint64_t feature);
int fcx_ep_check_buffer(const struct fabctx_ep *ep, const char *call, const void *buf, size_t len);
int fcx_ep_check_tag(const struct fabctx_ep *ep, const char *call, uint64_t tag);
/* -ENOENT if there is no such peer, and -ECONNRESET if it has failed. */
int fcx_ep_check_peer(struct fabctx_ep *ep, const char *call, fabctx_peer id);

/* ---- Posting: begin, get_mr, submit (or hold), end_post ---- */

/* Puts a record that fcx_check_post has passed in flight for `op`. `peer` may be FCX_NO_PEER. */
int fcx_ep_begin(struct fabctx_ep *ep, struct fcx_record *record, uint32_t what, uint32_t peer,
                 const struct fcx_op *op);
/* Checks a user's send or receive, begins it, and turns the tags in `op` into the wire's. */
int fcx_ep_begin_tagged(struct fabctx_ep *ep, const char *call, struct fabctx_req *req,
                        fabctx_peer peer, struct fcx_op *op);
/* -ENOENT or -EINVAL unless a receive may name `from`, which can be FABCTX_PEER_ANY. */
int fcx_ep_check_sender(struct fabctx_ep *ep, const char *call, fabctx_peer from);
/* Sets `op->mr` from `mem`, or from that of an earlier call for the record. Without either it
 * registers or bounces the buffer if the provider demands it. */
int fcx_ep_get_mr(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op,
                  struct fabctx_mem *mem);
/* The registration that fcx_ep_get_mr holds for a record with an extension, or NULL. */
struct fabctx_mem *fcx_ep_held_mem(const struct fcx_record *record);
/* Gives a record in flight to the transport, or to a backlog. It sets `op->handle`. */
int fcx_ep_submit(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op);
/* Gives a record in flight to the layer that has `access`. -EOPNOTSUPP, described, without one. */
int fcx_ep_submit_staged(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op,
                         struct fabctx_mem *mem, uint64_t staging_id);
/* Takes a record for the layer to work on, at its post or in `before_complete`. */
void fcx_ep_hold(struct fabctx_ep *ep, struct fcx_record *record);
/* Undoes the begin if `status` is an error. Returns `status`. */
int fcx_ep_end_post(struct fabctx_ep *ep, struct fcx_record *record, int status);
/* After a post that may name a failed peer: makes sure that it does not wait for ever. */
void fcx_ep_check_peer_lost(struct fabctx_ep *ep, struct fcx_record *record);

/* All four steps, for an idle record of the layer's own. Its `complete` runs under the lock. */
int fcx_ep_post_internal(struct fabctx_ep *ep, struct fabctx_req *req, uint32_t peer,
                         struct fcx_op *op, struct fabctx_mem *mem);
/* The same, faster, for an untagged send, or with FCX_NO_PEER a receive. One that finishes at once
 * gives FCX_DONE, and gets no `complete`. */
int fcx_ep_post_untagged(struct fabctx_ep *ep, struct fabctx_req *req, uint32_t peer, void *buf,
                         size_t len, struct fabctx_mem *mem);

/* ---- Posting on a fast path, which calls the transport itself ---- */

/* The record keeps the arguments, so that they need not be saved across the transport's call. */
FCX_INLINE void fcx_ep_store_arguments(struct fabctx_ep *ep, struct fcx_record *record,
                                       fabctx_peer peer, uint64_t tag, const void *buf, size_t len)
{
    record->owner = fcx_ep_core(ep);
    record->len = len;
    record->buf = (void *)buf;
    record->tag = tag;
    record->peer = (uint32_t)peer;
}

/* In place of fcx_ep_begin. With `done` the record is READY at once. */
FCX_INLINE void fcx_ep_begin_plain(struct fcx_dispatcher *d, struct fcx_record *record,
                                   uint32_t kind, bool done)
{
    fcx_record_start(record, (done ? FCX_READY : FCX_AT_PROVIDER) | kind,
                     done ? &d->ready : &d->flight);
}

/* These take the public calls' arguments, so that the fast paths can jump to them. */
__typeof__(fabctx_send) fcx_ep_send_slow;
__typeof__(fabctx_recv) fcx_ep_recv_slow;

/* The transport gave the error `result`. Puts the record in a backlog and gives 0, or ends the post
 * and gives an error. */
int fcx_ep_refused(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op, int result);

/* ---- After the post ---- */

/* Submits the next step of a held record, or of one in `before_complete`. If that fails, the record
 * finishes with the error. */
void fcx_ep_continue(struct fabctx_ep *ep, struct fcx_record *record, struct fcx_op *op);
/* The same for a last step that is an empty tagged message, which the peer's user receives. */
void fcx_ep_continue_with_notice(struct fabctx_ep *ep, struct fcx_record *record, uint64_t tag);
/* Makes a record READY. A held receive's `len` and `tag` must be the message's by then. */
void fcx_ep_finish(struct fabctx_ep *ep, struct fcx_record *record, int status);
/* The same with the status 0, for a record that has had no other. */
FCX_INLINE void fcx_ep_succeed(struct fabctx_ep *ep, struct fcx_record *record)
{
    FCX_ASSERT(!fcx_status(record));
    fcx_record_move(record, FCX_READY, &fcx_ep_core(ep)->ready);
}

/* The same, with the error of a post that has no caller to return to. */
void fcx_ep_finish_refused(struct fabctx_ep *ep, struct fcx_record *record, int error);
/* Cancels a record in flight, if that can be done. It completes either way. */
void fcx_ep_cancel(struct fabctx_ep *ep, struct fcx_record *record);
/* Runs the callbacks of the READY records. An internal record's `complete` may call it, if none was
 * READY when that began. */
void fcx_ep_deliver_ready(struct fabctx_ep *ep);
/* Counts and traces a held record that has become FCX_QUEUED. */
void fcx_ep_note_backlog(struct fabctx_ep *ep, const struct fcx_record *record);

/* ---- Peers that come and go ---- */

/* The endpoint's own address. Returns its length. */
size_t fcx_ep_write_address(const struct fabctx_ep *ep, uint8_t bytes[FABCTX_ADDRESS_MAX]);
/* -EPROTO, described, unless the two endpoints can talk. */
int fcx_ep_check_address(const struct fabctx_ep *ep, const struct fcx_address *address);
/* Adds a peer whose address has been checked. It is FCX_PEER_UNACCEPTED. */
int fcx_ep_admit(struct fabctx_ep *ep, const struct fcx_address *address, fabctx_peer *id);
/* A peer that was added by its port or its native address has turned out to have this one. */
int fcx_ep_identify(struct fabctx_ep *ep, uint32_t id, const struct fcx_address *address);
/* These clear FCX_PEER_UNINTRODUCED and FCX_PEER_UNACCEPTED. The peer must have a layer's slot.
 * `alias` is the rank that it has given us, or FABCTX_RANK_NONE. */
void fcx_ep_introduced(struct fabctx_ep *ep, uint32_t id);
void fcx_ep_accepted(struct fabctx_ep *ep, uint32_t id, uint32_t alias);
/* Fails a peer on this host if its process has ended or it has closed. It makes system calls. */
void fcx_ep_probe_peer(struct fabctx_ep *ep, uint32_t id);
/* The cause with which peers end when all is well. */
extern const char fcx_peer_has_closed[];
/* `cause` continues "peer N has failed: ", and must be static. */
void fcx_ep_peer_failed(struct fabctx_ep *ep, uint32_t id, const char *cause);
/* As fabctx_peer_remove. */
int fcx_ep_remove_peer(struct fabctx_ep *ep, fabctx_peer peer);

/* A farewell is a last untagged message, for an endpoint that is no peer or is about to be none. It
 * passes the backlog, holds no peer's number, and is dropped in silence if it cannot leave soon. */
#define FCX_FAREWELL_MAX 64
void fcx_ep_send_farewell(struct fabctx_ep *ep, uint32_t id, const void *bytes, size_t len);
void fcx_ep_send_farewell_to(struct fabctx_ep *ep, const struct fcx_address *address,
                             const void *bytes, size_t len);

#endif
