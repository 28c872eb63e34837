/* The periodic checks: for local peers whose process has ended, which no provider reports, and for
 * stalls at a provider's limits. Many posted receives alone do not count as a stall. */
#include "endpoint/private.h"

#include "core/error.h"
#include "memory/domain.h"

/* These bound the system calls and the time of one tick. */
#define PROBES_PER_TICK 16
#define PEERS_SEARCHED_PER_TICK 8192
/* The period of the costlier checks. */
#define LONG_TICKS ((unsigned)(5 * FCX_SECOND / FCX_TICK))

struct posted {
    size_t receives, long_sends;
};

static void count_posted(struct fcx_link *list, size_t max_eager, struct posted *posted)
{
    FCX_FOR_EACH (link, list) {
        const struct fcx_record *record = fcx_record_at(link);
        if (fcx_phase(record) != FCX_AT_PROVIDER)
            continue;
        posted->receives += fcx_kind(record) == FCX_RECV;
        posted->long_sends += fcx_kind(record) == FCX_SEND && record->len > max_eager;
    }
}

static void peeked(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fabctx_ep *ep = fabctx_container_of(req, struct fabctx_ep, health.peek);
    if (event->status || fcx_list_empty(&ep->backlog.receives))
        return;
    fcx_defer_error(&ep->base.core,
                    fcx_fail(-ENOBUFS,
                             "a message has arrived that matches none of the %zu receives that %s "
                             "holds, and further receives wait for room; post fewer at a time, "
                             "or raise %s",
                             ep->backlog.max_receives, ep->base.attrs.fabric->provider,
                             ep->base.transport->advice.receives_setting));
}

static void peek(struct fabctx_ep *ep)
{
    static const struct fabctx_req_ops ops = {.name = "peek", .complete = peeked};
    struct fcx_record *record = fcx_record_of(&ep->health.peek);
    if (fcx_in_flight(record))
        return;
    fabctx_req_init(&ep->health.peek, &ops);
    /* It is marked as a flush, since a receive would be cancelled and given a message's length. */
    uint32_t what = FCX_FLUSH | FCX_INTERNAL | FCX_NOT_DRAINED;
    if (fcx_ep_begin(ep, record, what, FCX_NO_PEER, &(struct fcx_op){0}) == 0)
        fcx_ep_end_post(ep, record,
                        ep->base.transport->ops.peek(ep->base.transport, &ep->health.peek));
}

/* Leaves -ENOBUFS for progress to give, if a limit of the provider holds up traffic. */
static void check_stall(struct fabctx_ep *ep)
{
    struct fcx_transport *transport = ep->base.transport;
    struct posted posted = {0};
    bool receives_wait = !fcx_list_empty(&ep->backlog.receives);
    bool sends_wait = transport->advice.sends_setting && !fcx_list_empty(&ep->backlog.peers);
    if (receives_wait && transport->ops.peek)
        peek(ep);
    if (!sends_wait && !transport->ops.check_stall)
        return;
    count_posted(&ep->base.core.flight, transport->max_eager, &posted);
    count_posted(&ep->base.core.internal, transport->max_eager, &posted);

    int status = 0;
    if (transport->ops.check_stall && (posted.receives || receives_wait))
        status = transport->ops.check_stall(transport, posted.receives);
    if (!status && sends_wait && posted.long_sends >= ep->base.transport->max_sends)
        status = fcx_fail(-ENOBUFS,
                          "%zu sends that no peer has received take all the room that %s has, and "
                          "later sends wait behind them; receive those first, or raise %s",
                          posted.long_sends, ep->base.attrs.fabric->provider,
                          transport->advice.sends_setting);
    if (status)
        fcx_defer_error(&ep->base.core, status);
}

void fcx_ep_probe_local_peers(struct fabctx_ep *ep, size_t count)
{
    size_t searched = 0, probed = 0;
    while (searched < ep->base.peers.count && searched++ < PEERS_SEARCHED_PER_TICK &&
           probed < count) {
        ep->health.next_peer = (ep->health.next_peer + 1) % ep->base.peers.count;
        const struct fcx_peer *peer = &ep->base.peers.table[ep->health.next_peer];
        if (!peer->pid || peer->flags & FCX_PEER_GONE)
            continue;
        probed++;
        if (fcx_process_ended(peer->pid))
            fcx_ep_peer_unreachable(ep, (uint32_t)ep->health.next_peer, "its process has ended");
    }
}

void fcx_ep_tick(struct fcx_dispatcher *d, int64_t now)
{
    struct fabctx_ep *ep = fcx_ep_of(d);
    bool silent = ep->health.callbacks_at_tick == d->callbacks;
    /* Silence counts only while the caller keeps polling, and so is waiting for something. */
    ep->health.silent_ticks =
        silent && now - ep->health.last_tick < 2 * FCX_TICK ? ep->health.silent_ticks + 1 : 0;
    ep->health.callbacks_at_tick = d->callbacks;
    ep->health.last_tick = now;

    /* Probing makes system calls, so it is rare while messages flow. */
    if (++ep->health.ticks % LONG_TICKS == 0 || silent || !fcx_list_empty(&ep->backlog.peers))
        fcx_ep_probe_local_peers(ep, PROBES_PER_TICK);
    if (ep->health.ticks % LONG_TICKS == 0) {
        fcx_ep_probe_targets(ep, &d->flight, now);
        fcx_ep_probe_targets(ep, &d->internal, now);
    }
    if (silent)
        fcx_ep_overtake_receives(ep);
    if (ep->health.silent_ticks >= LONG_TICKS) {
        ep->health.silent_ticks = 0;
        check_stall(ep);
    }
    fcx_ep_give_up_lost(ep);
    fcx_ep_expire_farewells(ep, now);
    if (ep->base.transport->ops.tick)
        ep->base.transport->ops.tick(ep->base.transport);
    FCX_FOR_EACH_LAYER (layer, ep, tick)
        layer->class->tick(layer);
    fcx_domain_sweep(ep->base.attrs.domain, now);
}
