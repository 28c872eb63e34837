/* Getting buffers back from the provider, when their peer has failed or been removed. */
#include "endpoint/private.h"

#include <errno.h>

/* A peer that was found gone at an earlier tick has had its last messages polled since. */
static void reclaim(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_peer *peer)
{
    struct fcx_transport *transport = ep->base.transport;
    struct fcx_peer_ext *ext = peer->ext;
    if (!ext->gone_tick || ext->gone_tick == ep->health.ticks ||
        !transport->ops.reclaim(transport, fcx_req_of(record)))
        return;
    fcx_ep_finish(ep, record, -ECONNRESET);
}

static void give_up(struct fabctx_ep *ep, struct fcx_record *record)
{
    const struct fcx_transport_ops *ops = &ep->base.transport->ops;
    const struct fcx_peer *peer = &ep->base.peers.table[record->peer];
    struct fcx_peer_ext *ext = peer->ext;
    if (ext->give_up_tick != ep->health.ticks) {
        /* A peer gets a whole tick to finish its operations, since a live one usually does. */
        if (ext->give_up_tick && ops->peer_disconnect)
            fcx_ep_leave_peer(ep, peer, ops->peer_disconnect);
        if (ops->reclaim && !ext->gone_tick && fcx_ep_find_end(ep, peer))
            ext->gone_tick = ep->health.ticks;
        ext->give_up_tick = ep->health.ticks;
    }
    if (ops->reclaim && fcx_kind(record) != FCX_RECV)
        reclaim(ep, record, peer);
}

void fcx_ep_give_up_lost(struct fabctx_ep *ep)
{
    struct fcx_link *lists[] = {&ep->base.core.flight, &ep->base.core.internal};
    if (!ep->failures.any_lost)
        return;
    ep->failures.any_lost = false;
    for (size_t i = 0; i < FCX_COUNT(lists); i++) {
        FCX_FOR_EACH (link, lists[i]) {
            struct fcx_record *record = fcx_record_at(link);
            if (!(record->state & FCX_PEER_LOST) || fcx_phase(record) != FCX_AT_PROVIDER)
                continue;
            ep->failures.any_lost = true;
            give_up(ep, record);
        }
    }
}
