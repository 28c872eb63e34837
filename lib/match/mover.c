/* The calls that only the mover makes. */
#include "match/match.h"

void fcx_match_set_mover(struct fabctx_ep *ep, const struct fcx_mover *mover, size_t max_packed)
{
    struct fcx_match *match = fcx_match_of(ep);
    match->mover = mover;
    if (match->max_packed < max_packed)
        match->max_packed = max_packed;
}

struct fcx_match_view fcx_match_view(struct fcx_match_peer *peer)
{
    return (struct fcx_match_view){peer->match->ep, &peer->mover, peer->id, peer->ended};
}

bool fcx_match_release(struct fabctx_ep *ep, struct fcx_record *record)
{
    if (fcx_phase(record) != FCX_HELD || record->state & FCX_COMMITTED)
        return false;
    if (fcx_kind(record) == FCX_RECV) {
        fcx_match_release_receive(fcx_match_of(ep), record);
        return true;
    }
    const struct fcx_held_send *send = (const struct fcx_held_send *)record;
    send->peer->has_abandoned |= send->stage != FCX_STAGE_QUEUED;
    fcx_match_release_send(fcx_match_of(ep), record);
    return true;
}

void fcx_match_release_answered(struct fabctx_ep *ep, struct fcx_record *record)
{
    fcx_match_release_send(fcx_match_of(ep), record);
}

bool fcx_match_tell_mover(struct fcx_match_peer *peer, const uint64_t *words, size_t count)
{
    struct fabctx_ep *ep = peer->match->ep;
    if (!fcx_channel_send_lone(ep, peer->channel, FCX_FOR_MOVER, words[0], words + 1,
                               (count - 1) * FCX_WORD)) {
        if (fcx_match_write(peer, FCX_FOR_MOVER, NULL, words, count * FCX_WORD))
            return false;
        fcx_channel_send_open(ep, peer->channel);
    }
    peer->has_answered = true;
    return true;
}
