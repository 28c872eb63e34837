/* The layout of a tag on the wire. It is computed at open and never changes, and only this module
 * does arithmetic on it. From the top bit that the provider carries, downwards:
 *
 *     | mark (1) | sender's rank (24) | layers' bit (1) | the user's tag (32 or more) |
 *     |<-------- envelope ----------->|
 *
 * Each field but the user's is there only if it is asked for, and the mark implies the rank. An
 * interceptor sets the mark on a message that stands for another; users' receives ignore it, so
 * that they match both. No user's receive matches a tag with the layers' bit.
 *
 * With FABCTX_MATCH there are no fields: the user's tags travel in packs, and the provider's are
 * all the layers'. */
#ifndef FCX_TAGS_H
#define FCX_TAGS_H

#include "transport.h"

#include <fabctx/ep.h>

struct fcx_tag_layout {
    uint64_t user_mask;
    uint64_t layer_mask, layer_bit; /* of fcx_tag_for_layer */
    uint64_t envelope;              /* this endpoint's, without the mark */
    uint64_t envelope_mask;         /* 0 if there is no envelope */
    uint64_t mark;                  /* the mark's bit; 0 without an interceptor */
    uint64_t forbidden_ignore;      /* the bits that the provider cannot ignore in a receive */
    uint64_t narrow_peer_mask; /* the tags for a peer whose provider carries fewer bits than ours */
    unsigned rank_shift;
    uint32_t rank_limit; /* ranks from here on do not fit */
};

struct fcx_tag_fields {
    bool rank, mark, layer_bit;
    bool layers_only; /* no tag of the user's reaches the provider */
};

/* Whether a provider whose tags have these bits leaves the user enough beside an envelope. */
bool fcx_tag_has_room_for_envelope(uint64_t provider_mask);
/* -EINVAL or -EOPNOTSUPP, described, if the provider's tags have too few bits. */
int fcx_tag_layout_init(struct fcx_tag_layout *layout, const struct fcx_fabric *fabric,
                        const struct fcx_transport *transport, struct fcx_tag_fields fields,
                        uint32_t rank);

/* The wire tag of a message that this endpoint sends. */
static inline uint64_t fcx_tag_to_send(const struct fcx_tag_layout *layout, uint64_t tag)
{
    return tag | layout->envelope;
}

/* The wire tag of a message that `rank` sends. */
static inline uint64_t fcx_tag_from_rank(const struct fcx_tag_layout *layout, uint64_t tag,
                                         uint32_t rank)
{
    return tag | (uint64_t)rank << layout->rank_shift;
}

/* A wire tag to send, with `alias` in place of this endpoint's rank. */
static inline uint64_t fcx_tag_with_alias(const struct fcx_tag_layout *layout, uint64_t wire_tag,
                                          uint32_t alias)
{
    return fcx_tag_from_rank(layout, wire_tag & ~layout->envelope, alias);
}

/* The wire's ignore mask for a user's. */
static inline uint64_t fcx_tag_ignore(const struct fcx_tag_layout *layout, uint64_t ignore,
                                      bool any_sender)
{
    return (ignore & layout->user_mask) | (any_sender ? layout->envelope_mask : 0);
}

/* With an interceptor: the mark, added to a wire tag or to an ignore mask. */
static inline uint64_t fcx_tag_add_mark(const struct fcx_tag_layout *layout, uint64_t bits)
{
    return bits | layout->mark;
}

static inline bool fcx_tag_is_marked(const struct fcx_tag_layout *layout, uint64_t wire_tag)
{
    return wire_tag & layout->mark;
}

/* A tag that only layers send and receive. Any `number` is cut to the bits that there are. */
static inline uint64_t fcx_tag_for_layer(const struct fcx_tag_layout *layout, uint64_t number)
{
    return (number & layout->layer_mask) | layout->layer_bit;
}

static inline uint64_t fcx_tag_user_part(const struct fcx_tag_layout *layout, uint64_t wire_tag)
{
    return wire_tag & layout->user_mask;
}

static inline uint32_t fcx_tag_rank(const struct fcx_tag_layout *layout, uint64_t wire_tag)
{
    return (uint32_t)(wire_tag >> layout->rank_shift) & (FABCTX_RANK_LIMIT - 1);
}

#endif
