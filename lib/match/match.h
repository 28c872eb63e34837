/* The inside of the layer that matches tags. It holds every tagged operation of an endpoint with
 * FABCTX_MATCH, and speaks wire.h on the channel.
 *
 *     a send:     QUEUED -> in a pack (eager) ------------------------------------> READY
 *                    \----> ANNOUNCED -> GRANTED -> at the provider --------------> READY
 *                               \------> WITHDRAWING -> ANNOUNCED, until answered
 *     a receive:  posted -> matched -> at the provider, with its GRANT on the way -> READY
 *
 * Only fcx_match_deliver runs a callback; elsewhere a record just becomes READY. What the channel
 * hands over is answered later, by `fcx_match_advance`, since the channel is then in the middle of
 * its own work.
 *
 * Every function expects the endpoint's lock. docs/matching.md has the user's view. */
#ifndef FCX_MATCH_H
#define FCX_MATCH_H

#include "channel/matcher.h"
#include "match/layer.h"
#include "match/mover.h"
#include "match/posted.h"
#include "match/unexpected.h"
#include "match/wire.h"

/* It leaves room for the arithmetic on limits. */
#define FCX_NO_LIMIT (SIZE_MAX / 4)
#define FCX_MATCH_SLOT 3
/* Messages come in sizes that are this far apart, and the first few sizes are kept for reuse. */
#define FCX_MESSAGE_STEP 32
#define FCX_MESSAGE_SIZES 9

_Static_assert(FCX_MOST_WORDS *FCX_WORD + FCX_PART_MAX <= FCX_MATCHER_MESSAGE_MAX, "it must fit");

enum fcx_send_stage {
    FCX_STAGE_QUEUED,
    FCX_STAGE_PARTS, /* first in the queue, and some of its parts are in packs */
    FCX_STAGE_RIDING,
    FCX_STAGE_ANNOUNCED,
    FCX_STAGE_WITHDRAWING, /* its WITHDRAW is yet to be sent */
    FCX_STAGE_GRANTED
};

/* In the `context` of a held send. */
struct __attribute__((may_alias)) fcx_held_send {
    struct fcx_link link; /* on the list of its stage */
    enum fcx_send_stage stage;
    bool synchronous;
    struct fcx_match_peer *peer;
    uint64_t id;
    union {
        struct fcx_hash_node node; /* while it is announced or withdrawing */
        size_t packed;             /* the bytes of its parts so far */
        struct {
            uint64_t count, data_tag; /* as granted */
        };
    };
};

_Static_assert(sizeof(struct fcx_held_send) <= sizeof(struct fi_context2), "it must fit");

/* The layer's slot in a receive that the provider has. */
struct fcx_granted_receive {
    uint64_t tag;
    size_t count;
    bool truncated;
};

/* The state of one channel. */
struct fcx_match_peer {
    struct fcx_match *match;
    struct fcx_channel *channel;
    uint32_t id; /* FCX_NO_PEER while its endpoint is not added */
    bool ended;
    bool removed;       /* and not added again */
    bool has_abandoned; /* an announcement, for which only the mover will answer */
    bool has_answered;  /* so a pack that is dropped may hold an answer */

    /* Sends. */
    struct fcx_link queued, announced, withdrawing, granted;
    unsigned sending; /* at the provider */

    /* Messages. */
    struct fcx_message *partial;            /* whose parts are arriving */
    struct fcx_link matched;                /* their receives wait to be given to the provider */
    struct fcx_link answers;                /* their answers wait to be sent */
    unsigned receiving;                     /* at the provider */
    size_t messages, memory, announcements; /* all that it has here, claimed ones too */
    unsigned throttle;

    struct fcx_link due, throttled, stranger;
    struct fcx_mover_peer *mover; /* NULL until that needs one */
};

struct fcx_match {
    struct fcx_layer layer;
    struct fabctx_ep *ep;
    struct fcx_posted posted;
    struct fcx_unexpected unexpected;
    size_t max_packed; /* the longest message that travels in packs */
    size_t part;       /* the most of it in one */

    struct fcx_link due;       /* peers that have work for fcx_match_advance */
    struct fabctx_event event; /* of fcx_match_deliver */
    struct fcx_hash_index announced;
    uint64_t last_id, last_data_tag;
    size_t receiving, max_receiving; /* at the provider */

    struct fcx_link claims;
    struct fcx_hash_index claims_by_handle;
    uintptr_t last_claim;

    const struct fcx_mover *mover; /* NULL without FABCTX_DEVICE */

    /* memory.c */
    size_t messages, memory, peak_memory, announcements;
    size_t memory_cap, max_announcements;
    struct fcx_link throttled;
    struct fcx_link spare[FCX_MESSAGE_SIZES];
    size_t spare_count;

    /* stall.c */
    struct fcx_link strangers; /* senders that have never been added */
    uint64_t callbacks_at_tick;
    unsigned stalled_ticks;
};

static inline struct fcx_match *fcx_match_of(const struct fabctx_ep *ep)
{
    return (struct fcx_match *)fcx_ep_layer(ep, FCX_MATCH_SLOT);
}

/* NULL if the peer has no channel. */
static inline struct fcx_match_peer *fcx_match_find_peer(const struct fabctx_ep *ep, fabctx_peer id)
{
    const struct fcx_channel_head *head = fcx_channel_find(ep, id);
    return head ? head->match : NULL;
}

static inline struct fcx_channel_head *fcx_head_of(const struct fcx_match_peer *peer)
{
    return (struct fcx_channel_head *)peer->channel;
}

static inline void fcx_match_schedule(struct fcx_match_peer *peer)
{
    if (peer->id == FCX_NO_PEER)
        return;
    fcx_list_append_once(&peer->match->due, &peer->due);
    fcx_ep_ask_for_progress(peer->match->ep, FCX_WORK_SOON);
}

/* A peer that gets one message in each round is likely waiting for it. */
static inline void fcx_match_send_if_first(const struct fcx_match_peer *peer)
{
    if (fcx_is_first_of_round(peer->match->ep, fcx_head_of(peer)))
        fcx_channel_send_open(peer->match->ep, peer->channel);
}

/* The first step for a user's send or receive. It may make the record FCX_INDIRECT. */
static inline int fcx_match_prepare(struct fcx_match *match, struct fcx_record *record,
                                    struct fcx_op *op, struct fabctx_mem *mem, bool synchronous)
{
    int status = match->mover ? match->mover->prepare(match->ep, record, op, mem, synchronous) : 0;
    return status || !mem || record->state & FCX_INDIRECT
               ? status
               : fcx_ep_get_mr(match->ep, record, op, mem);
}

/* ---- peer.c ---- */

extern const struct fcx_matcher fcx_matcher;
/* Sends what the peer has waiting, as far as there is room. What is left keeps it `due`. */
void fcx_match_advance(struct fcx_match_peer *peer);
/* Puts a message into the open pack, or sends it at once if it has only words. It gives -EAGAIN,
 * not described, if there is no room. */
int fcx_match_write(struct fcx_match_peer *peer, enum fcx_match_kind kind,
                    const uint64_t words[FCX_MOST_WORDS], const void *bytes, size_t len);
/* Finishes a held record whose peer has ended, unless the close is about to. */
void fcx_match_abandon(struct fcx_match *match, struct fcx_record *record);

/* ---- send.c ---- */

/* Holds a send that has begun, and that fcx_match_prepare has passed. */
int fcx_match_send(struct fcx_match *match, struct fcx_record *record, bool synchronous);
int fcx_match_inject(struct fcx_layer *layer, uint32_t id, const struct fcx_op *op,
                     struct fcx_copies copies);
void fcx_match_cancel_send(struct fcx_match *match, struct fcx_record *record);
/* Takes a send that has not committed out of the matcher. */
void fcx_match_release_send(struct fcx_match *match, struct fcx_record *record);
/* Returns whether it has put anything into a pack. */
bool fcx_match_advance_sends(struct fcx_match_peer *peer);
/* For a GRANT or a WITHDRAWN. False if it is malformed. */
bool fcx_match_take_answer(struct fcx_match_peer *peer, enum fcx_match_kind kind,
                           const char *message);
void fcx_match_abandon_sends(struct fcx_match_peer *peer);
fcx_key_of fcx_match_key_of_send;

/* ---- arrival.c ---- */

/* The matcher's `deliver` and `take`. */
bool fcx_match_deliver(struct fcx_match_peer *sender, const char *bytes, size_t len);
int fcx_match_take(struct fcx_match_peer *peer, unsigned kind, const char *bytes, size_t len,
                   size_t stride, unsigned count);

/* ---- receive.c ---- */

/* The oldest message that such a receive would match, or NULL. */
struct fcx_message *fcx_match_find(struct fcx_match *match, uint32_t from, uint64_t tag,
                                   uint64_t ignore);
/* For a held receive: matches it, or posts it. It gives 0, so that a fast path can jump to it. */
int fcx_match_receive(struct fcx_match *match, struct fcx_record *record, uint64_t ignore);
/* Has the send of an announcement that is on no list fail. */
void fcx_match_decline(struct fcx_message *message);
/* Gives a message that is on no list to a held receive that is on none. */
void fcx_match_pair(struct fcx_match *match, struct fcx_record *record,
                    struct fcx_message *message);
/* The same in a user's call, where an answer can leave at once. */
void fcx_match_pair_and_answer(struct fcx_match *match, struct fcx_record *record,
                               struct fcx_message *message);
/* Returns whether it has put anything into a pack. */
bool fcx_match_advance_receives(struct fcx_match_peer *peer);
/* Takes a receive that has not committed out of the matcher. */
void fcx_match_release_receive(struct fcx_match *match, struct fcx_record *record);
/* One that is FCX_COMMITTED is left to end with its sender's channel. */
void fcx_match_cancel_receive(struct fcx_match *match, struct fcx_record *record);
/* Has the receives that have matched the peer's announcements name it. */
void fcx_match_name_sender(struct fcx_match_peer *peer);

/* Nothing can fetch the bytes of such a message, unless its sender is added again. It may never be,
 * so the message is declined when it would match. */
static inline bool fcx_is_out_of_reach(const struct fcx_message *message)
{
    return fcx_unlikely(!message->has_payload) && message->len && message->sender->removed;
}

/* Finishes a held receive with a message whose bytes are all here. */
FCX_INLINE void fcx_match_fill(struct fabctx_ep *ep, struct fcx_record *record, uint32_t sender,
                               uint64_t tag, const char *bytes, size_t len)
{
    record->tag = tag;
    record->peer = sender;
    fcx_record_set(record, FCX_COMMITTED | (sender == FCX_NO_PEER ? FCX_SLOW_COMPLETION : 0));
    if (fcx_unlikely(record->state & FCX_INDIRECT)) {
        fcx_match_of(ep)->mover->fill(record, bytes, len);
        return;
    }
    if (fcx_unlikely(len > record->len)) {
        fcx_copy_payload(record->buf, bytes, record->len);
        fcx_ep_finish(ep, record, -EMSGSIZE);
        return;
    }
    record->len = len;
    fcx_ep_succeed(ep, record);
    fcx_copy_payload(record->buf, bytes, len);
}

/* ---- memory.c ---- */

/* With room for its bytes if `has_payload`, and charged to its sender. NULL without memory. */
struct fcx_message *fcx_message_new(struct fcx_match_peer *sender, uint64_t tag, size_t len,
                                    uint64_t id, bool has_payload);
void fcx_message_free(struct fcx_match *match, struct fcx_message *message);
/* It stays, and counts for no sender any more. */
void fcx_message_disown(struct fcx_message *message);
void fcx_match_free_spares(struct fcx_match *match);
/* Whether a sender that is no peer, and so cannot be throttled, has too much here. */
bool fcx_match_must_evict(const struct fcx_match_peer *sender);
/* Lifts the throttles that are no longer needed. */
void fcx_match_review_throttles(struct fcx_match *match);

/* ---- stall.c ---- */

/* At each tick: reports a stall that only the user can end. */
void fcx_match_check_stall(struct fcx_match *match);

/* ---- claim.c ---- */

fcx_key_of fcx_match_key_of_claim;

/* ---- fast_path.c ---- */

__typeof__(fabctx_send) fcx_match_send_fast;
__typeof__(fabctx_recv) fcx_match_recv_fast;

#endif
