/* The layout of a tag on the wire. It is computed at open and never changes, and only this module
 * does arithmetic on it. From the top bit that the provider carries, downwards:
 *
 *     | unused (1) | sender's rank (24) | the user's tag (32 or more) |
 *     |<---------- envelope ----------->|
 *
 * The envelope is there only with FABCTX_SOURCE. With FABCTX_MATCH there is none: the user's tags
 * travel in packs, and the provider's are all the layers'. */
#ifndef FCX_TAGS_H
#define FCX_TAGS_H

#include "transport.h"

#include <fabctx/ep.h>

struct fcx_tag_layout {
    uint64_t user_mask;
    uint64_t layer_mask;       /* of fcx_tag_for_layer */
    uint64_t envelope;         /* this endpoint's */
    uint64_t envelope_mask;    /* 0 if there is no envelope */
    uint64_t forbidden_ignore; /* the bits that the provider cannot ignore in a receive */
    uint64_t narrow_peer_mask; /* the tags for a peer whose provider carries fewer bits than ours */
    unsigned rank_shift;
    uint32_t rank_limit; /* ranks from here on do not fit */
};

/* Whether a provider whose tags have these bits leaves the user enough beside an envelope. */
bool fcx_tag_has_room_for_envelope(uint64_t provider_mask);
/* -EINVAL or -EOPNOTSUPP, described, if the provider's tags have too few bits. */
int fcx_tag_layout_init(struct fcx_tag_layout *layout, const struct fcx_fabric *fabric,
                        const struct fcx_transport *transport, uint64_t features, uint32_t rank);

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

/* With FABCTX_MATCH: a tag for the provider. Any `number` is cut to the bits that there are. */
static inline uint64_t fcx_tag_for_layer(const struct fcx_tag_layout *layout, uint64_t number)
{
    return number & layout->layer_mask;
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
