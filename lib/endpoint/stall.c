/* During a long silence: finds out whether one of the provider's limits is the reason. An endpoint
 * that only has many receives posted is idle, and is left in peace. */
#include "endpoint/endpoint.h"

#include "core/error.h"

/* Sends up to this need no receive to finish, so they wait only for a peer that computes. */
#define EAGER_MAX 16384

struct posted {
    size_t receives, long_sends;
};

static void count_posted(struct fcx_link *list, struct posted *posted)
{
    FCX_FOR_EACH (link, list) {
        const struct fcx_record *record = fcx_record_at(link);
        if (fcx_phase(record) != FCX_AT_PROVIDER)
            continue;
        posted->receives += fcx_kind(record) == FCX_RECV;
        posted->long_sends += fcx_kind(record) == FCX_SEND && record->len > EAGER_MAX;
    }
}

static void peeked(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fabctx_ep *ep = fabctx_container_of(req, struct fabctx_ep, peek);
    if (event->status || fcx_list_empty(&ep->recv_backlog))
        return;
    fcx_defer_error(&ep->core,
                    fcx_fail(-ENOBUFS,
                             "a message has arrived that matches none of the %zu receives that %s "
                             "holds, and further receives wait for room; post fewer at a time, "
                             "or raise %s",
                             ep->max_receives, ep->fabric->provider,
                             ep->transport->receives_setting));
}

static void peek(struct fabctx_ep *ep)
{
    static const struct fabctx_req_ops ops = {.name = "peek", .complete = peeked};
    struct fcx_record *record = fcx_record_of(&ep->peek);
    if (fcx_in_flight(record))
        return;
    fabctx_req_init(&ep->peek, &ops);
    /* As a flush it has no message to take in, and nothing tries to cancel it. */
    uint32_t what = FCX_FLUSH | FCX_INTERNAL | FCX_DISPENSABLE;
    if (fcx_ep_begin(ep, record, what, FCX_NO_PEER, &(struct fcx_op){0}) == 0 &&
        fcx_ep_end_post(ep, record, ep->transport->ops.peek(ep->transport, &ep->peek)) == 0)
        fcx_set_phase(record, FCX_AT_PROVIDER);
}

void fcx_ep_check_stall(struct fabctx_ep *ep)
{
    struct fcx_transport *transport = ep->transport;
    struct posted posted = {0};
    bool receives_wait = !fcx_list_empty(&ep->recv_backlog);
    bool sends_wait = transport->sends_setting && !fcx_list_empty(&ep->blocked_peers);
    if (receives_wait && transport->ops.peek)
        peek(ep);
    if (!sends_wait && !transport->ops.check_stall)
        return;
    count_posted(&ep->core.flight, &posted);
    count_posted(&ep->core.internal, &posted);

    int status = 0;
    if (transport->ops.check_stall && (posted.receives || receives_wait))
        status = transport->ops.check_stall(transport, posted.receives);
    if (!status && sends_wait && posted.long_sends >= ep->max_sends)
        status = fcx_fail(-ENOBUFS,
                          "%zu sends that no peer has received take all the room that %s has, and "
                          "later sends wait behind them; receive those first, or raise %s",
                          posted.long_sends, ep->fabric->provider, transport->sends_setting);
    if (status)
        fcx_defer_error(&ep->core, status);
}
