/* The matcher, as the layer that moves GPU memory sees it.
 *
 * A record is FCX_INDIRECT if the CPU cannot touch its buffer, or may not yet. The matcher still
 * orders and matches it, but leaves its bytes to the mover. The matcher may finish such a record
 * for as long as it holds it, so the mover sets a `before_complete`.
 *
 * All of this expects the endpoint's lock, and runs no callback. The hooks `fill`, `fetch` and
 * `take` come in the middle of the channel's work, and must not send. */
#ifndef FCX_MATCH_MOVER_H
#define FCX_MATCH_MOVER_H

#include "endpoint/layer.h"

struct fcx_match_peer;
struct fcx_mover_peer;

/* How a send leaves. */
enum fcx_send_way {
    FCX_WAY_WAIT,       /* not yet, and so neither do later ones to its peer */
    FCX_WAY_PACK,       /* the record's `buf` now points to a copy in host memory */
    FCX_WAY_SUBSTITUTE, /* a message of the mover's goes in its place */
    FCX_WAY_ANNOUNCE
};

struct fcx_mover {
    /* For each send and receive of the user. If it makes the record FCX_INDIRECT, the post must not
     * fail afterwards, and a send's peer must be connected. */
    int (*prepare)(struct fabctx_ep *, struct fcx_record *, const struct fcx_op *,
                   struct fabctx_mem *, bool synchronous);
    /* False if the matcher holds the record, and is to cancel it. */
    bool (*cancel)(struct fcx_record *);

    /* For a send that is the first to its peer. It is asked again until the send has left. */
    enum fcx_send_way (*way)(struct fcx_record *, bool must_announce, struct iovec *substitute);
    /* A send that is not announced has begun to leave. */
    void (*committed)(struct fcx_record *);

    /* These two take over a receive that has matched. Here the bytes last for the call. */
    void (*fill)(struct fcx_record *, const char *bytes, size_t len);
    /* For an announcement of a peer, where either buffer is indirect. False without memory. */
    bool (*fetch)(struct fcx_match_peer *, struct fcx_record *, uint64_t tag, uint64_t id,
                  size_t len);

    /* A message of the other end's mover. It gives 1, and else as `take` of struct fcx_matcher. */
    int (*take)(struct fabctx_ep *, struct fcx_match_peer *, const char *bytes, size_t len);
    /* It may send now. */
    void (*run)(struct fabctx_ep *);

    /* As in struct fcx_matcher, for a channel that has the mover's state. */
    void (*set_peer)(struct fcx_mover_peer *, uint32_t peer);
    bool (*is_busy)(const struct fcx_mover_peer *);
    void (*end)(struct fcx_mover_peer *);
    void (*close)(struct fcx_mover_peer *);
};

/* Comes before any peer is added. Messages of up to `max_packed` bytes then need no receive. */
void fcx_match_set_mover(struct fabctx_ep *ep, const struct fcx_mover *mover, size_t max_packed);

/* What the mover may know of a channel. It owns `*mover`. */
struct fcx_match_view {
    struct fabctx_ep *ep;
    struct fcx_mover_peer **mover;
    uint32_t id; /* FCX_NO_PEER while its endpoint is not added */
    bool ended;
};

struct fcx_match_view fcx_match_view(struct fcx_match_peer *peer);
/* Finds or makes the channel of a peer that has not failed, or gives a described error. */
int fcx_match_connect(struct fabctx_ep *ep, uint32_t id, struct fcx_match_peer **peer);

/* Holds a send or a receive that has been prepared. For an indirect one it gives 0. */
int fcx_match_start(struct fabctx_ep *ep, struct fcx_record *record, uint64_t ignore);
/* Takes a record out of the matcher. False if it has finished or committed. */
bool fcx_match_release(struct fabctx_ep *ep, struct fcx_record *record);
/* The send of this announcement, or NULL. */
struct fcx_record *fcx_match_find_announced(const struct fcx_match_peer *peer, uint64_t id);
/* Takes such a send out of the matcher, once its receiver has answered. */
void fcx_match_release_answered(struct fabctx_ep *ep, struct fcx_record *record);

/* Sends whole words to the other end's `take`, at once. Returns false if there is no room now. */
bool fcx_match_tell_mover(struct fcx_match_peer *peer, const uint64_t *words, size_t count);
/* For `take`: matches or keeps a whole message, and gives what `take` is to give. */
int fcx_match_arrive(struct fcx_match_peer *sender, uint64_t tag, const char *bytes, size_t len);
/* A tag under which the provider has no other message for this endpoint. */
uint64_t fcx_match_new_data_tag(struct fabctx_ep *ep);

/* From here on a cancel or a time-out is too late. */
static inline void fcx_commit(struct fcx_record *record)
{
    fcx_record_clear(record, FCX_CANCELLING | FCX_TIMED_OUT | FCX_QUEUED);
    fcx_record_set(record, FCX_COMMITTED);
}

#endif
