#include "endpoint/tags.h"

#include "core/compiler.h"
#include "core/error.h"

#include <inttypes.h>

#define GUARANTEED_USER_BITS 32

static uint64_t low_bits(unsigned count)
{
    return UINT64_MAX >> (64 - count);
}

bool fcx_tag_has_room_for_envelope(uint64_t provider_mask)
{
    return provider_mask >> FCX_ENVELOPE_BITS >= low_bits(GUARANTEED_USER_BITS);
}

int fcx_tag_layout_init(struct fcx_tag_layout *layout, const struct fcx_fabric *fabric,
                        const struct fcx_transport *transport, uint64_t features, uint32_t rank)
{
    unsigned bits = fabric->tag_bits - transport->lost_tag_bits;
    if (features & FABCTX_MATCH) {
        *layout =
            (struct fcx_tag_layout){.user_mask = UINT64_MAX,
                                    .layer_mask = low_bits((unsigned)fcx_min(bits, FCX_WORD_BITS)),
                                    .narrow_peer_mask = UINT64_MAX,
                                    .rank_limit = FABCTX_RANK_LIMIT};
        return 0;
    }
    /* Bits that only this process lacks come out of the rank, so that the fields stay where its
     * peers have them. */
    unsigned envelope_bits =
        features & FABCTX_SOURCE ? FCX_ENVELOPE_BITS - transport->lost_tag_bits : 0;
    unsigned needed = GUARANTEED_USER_BITS + envelope_bits;
    bool narrow_rank = envelope_bits && envelope_bits < FCX_ENVELOPE_BITS;
    *layout = (struct fcx_tag_layout){.rank_limit =
                                          narrow_rank ? 1u << envelope_bits : FABCTX_RANK_LIMIT};
    /* An endpoint with no rank puts an alias into each message instead. */
    if (rank == FABCTX_RANK_NONE)
        rank = 0;
    if (envelope_bits && rank >= layout->rank_limit)
        return fcx_fail(-EINVAL,
                        "the rank is %" PRIu32 ", and %s has tags of only %u bits in this process, "
                        "so ranks must be below %" PRIu32,
                        rank, fabric->provider, bits, layout->rank_limit);
    if (bits < needed)
        return fcx_fail(-EOPNOTSUPP, "%s has tags of %u bits, and these features need %u%s",
                        fabric->provider, bits, needed,
                        envelope_bits ? "; do without FABCTX_SOURCE, or add FABCTX_MATCH" : "");
    layout->user_mask = low_bits(bits - envelope_bits);
    layout->forbidden_ignore = transport->no_wildcards ? layout->user_mask : 0;
    layout->narrow_peer_mask = transport->narrow_tag_mask ? transport->narrow_tag_mask : UINT64_MAX;
    if (envelope_bits) {
        layout->rank_shift = bits - envelope_bits;
        layout->envelope = fcx_tag_from_rank(layout, 0, rank);
        layout->envelope_mask = low_bits(bits) & ~low_bits(layout->rank_shift);
    }
    return 0;
}
