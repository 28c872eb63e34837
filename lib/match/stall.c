/* Reporting the stalls that would otherwise look like a hang. */
#include "match/match.h"

#include "core/error.h"

#define STALL_TICKS ((unsigned)(5 * FCX_SECOND / FCX_TICK))

static bool stops_a_sender(const struct fcx_match *match)
{
    FCX_FOR_EACH (link, &match->throttled)
        if (fabctx_container_of(link, struct fcx_match_peer, throttled)->throttle &
            FCX_THROTTLE_STOP)
            return !fcx_posted_empty(&match->posted);
    return false;
}

static bool waits_for_a_stranger(const struct fcx_match *match)
{
    FCX_FOR_EACH (link, &match->strangers) {
        const struct fcx_match_peer *sender =
            fabctx_container_of(link, struct fcx_match_peer, stranger);
        if (!fcx_list_empty(&sender->matched) ||
            (!sender->ended && !match->mover && !fcx_posted_empty(&match->posted) &&
             fcx_channel_holds_back(match->ep, sender->channel)))
            return true;
    }
    return false;
}

static int describe(const struct fcx_match *match)
{
    if (!stops_a_sender(match))
        return fcx_fail(-ENOBUFS,
                        "a sender that has not been added can send no more; with FABCTX_MATCH, add "
                        "every sender as a peer, or set an arrival callback");
    return fcx_fail(-ENOBUFS,
                    "%zu announced messages match no receive, and later ones wait at their "
                    "senders; receive those first, or raise FABCTX_ANNOUNCEMENTS",
                    match->announcements);
}

void fcx_match_check_stall(struct fcx_match *match)
{
    struct fcx_dispatcher *d = fcx_ep_core(match->ep);
    bool stalled = d->callbacks == match->callbacks_at_tick &&
                   (stops_a_sender(match) || waits_for_a_stranger(match));
    match->callbacks_at_tick = d->callbacks;
    match->stalled_ticks = stalled ? match->stalled_ticks + 1 : 0;
    if (match->stalled_ticks < STALL_TICKS)
        return;
    match->stalled_ticks = 0;
    fcx_defer_error(d, describe(match));
}
