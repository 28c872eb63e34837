/* Closing an endpoint, so that every record gets exactly one result. */
#include "endpoint/endpoint.h"

#include "core/error.h"
#include "core/wait.h"
#include "endpoint/inject.h"
#include "memory/domain.h"

#include <errno.h>
#include <stdlib.h>

/* With no limit on draining. The peer may read only once this process has gone on. */
#define LONGEST_LINGER (5 * FCX_SECOND)
/* No descriptor says when a socket's bytes have left. */
#define LONGEST_SLEEP (10 * FCX_MS)

static bool is_receive(const struct fabctx_ep *ep, const struct fcx_record *record, uint32_t peer)
{
    (void)ep;
    (void)peer;
    return fcx_kind(record) == FCX_RECV;
}

/* Nothing more will come of a record whose peer is lost, nor of our own standing receives. */
static bool can_still_finish(struct fcx_link *list)
{
    FCX_FOR_EACH (link, list) {
        const struct fcx_record *record = fcx_record_at(link);
        bool standing = record->state & FCX_INTERNAL && fcx_kind(record) == FCX_RECV;
        if (!standing && !(record->state & (FCX_PEER_LOST | FCX_DISPENSABLE)))
            return true;
    }
    return false;
}

static bool layer_drains(struct fabctx_ep *ep, bool messages_only)
{
    for (struct fcx_layer *layer = ep->layers; layer; layer = layer->next)
        if (layer->ops->draining && layer->ops->draining(layer, messages_only))
            return true;
    return false;
}

static bool worth_draining(struct fabctx_ep *ep)
{
    return layer_drains(ep, false) || !fcx_list_empty(&ep->core.ready) ||
           can_still_finish(&ep->core.flight) || can_still_finish(&ep->core.internal);
}

/* Makes progress while `waiting` holds, and returns whether that has ended. */
static bool drain(struct fabctx_ep *ep, bool (*waiting)(struct fabctx_ep *), int64_t deadline)
{
    for (int64_t since = fcx_now();;) {
        int ran = fcx_ep_progress(&ep->core);
        int64_t now = fcx_now();
        if (!waiting(ep))
            return true;
        if (now >= deadline)
            return false;
        if (ran > 0)
            since = now;
        else
            fcx_idle(&ep->core, since, now, fcx_earlier(deadline, now + LONGEST_SLEEP));
    }
}

static bool has_unsent_bytes(struct fabctx_ep *ep)
{
    return ep->transport->ops.has_unsent && ep->transport->ops.has_unsent(ep->transport);
}

/* Injects and active messages have no record of the caller's, whose -ECANCELED would tell. */
static bool loses_messages_unseen(struct fabctx_ep *ep)
{
    FCX_FOR_EACH (link, &ep->core.internal) {
        const struct fcx_record *record = fcx_record_at(link);
        if (record->ops == &fcx_injection_ops && !(record->state & FCX_PEER_LOST))
            return true;
    }
    /* Other records of ours may be parts of one of the caller's. */
    return !can_still_finish(&ep->core.flight) &&
           (layer_drains(ep, true) || can_still_finish(&ep->core.internal));
}

/* Returns false if messages that the caller takes for sent are still on this host. */
static bool drain_all(struct fabctx_ep *ep, int drain_ms)
{
    int64_t deadline = fcx_deadline(fcx_now(), drain_ms);
    bool drained = drain(ep, worth_draining, deadline);
    if (!drain_ms)
        return true;
    if (!drained)
        return !loses_messages_unseen(ep);
    return !has_unsent_bytes(ep) ||
           drain(ep, has_unsent_bytes, drain_ms < 0 ? fcx_now() + LONGEST_LINGER : deadline);
}

static bool awaits_data(struct fcx_link *list)
{
    FCX_FOR_EACH (link, list) {
        const struct fcx_record *record = fcx_record_at(link);
        if (fcx_phase(record) == FCX_AT_PROVIDER && fcx_kind(record) != FCX_SEND)
            return true;
    }
    return false;
}

static void shut_transport(struct fabctx_ep *ep)
{
    fcx_ep_finish_removals(ep);
    fcx_ep_for_records(ep, &ep->core.internal, FCX_NO_PEER, is_receive, fcx_ep_stop);
    fcx_ep_harvest(ep);
    for (struct fcx_layer *layer = ep->layers; layer; layer = layer->next)
        if (layer->ops->shutting)
            layer->ops->shutting(layer);
    ep->transport->receiving_at_close =
        awaits_data(&ep->core.flight) || awaits_data(&ep->core.internal);
    ep->transport->ops.close(ep->transport);
    ep->transport = NULL;
    fcx_token_destroy(ep->token);
    for (struct fcx_layer *layer = ep->layers; layer; layer = layer->next)
        if (layer->ops->shut)
            layer->ops->shut(layer);
}

static bool cancel_all(struct fabctx_ep *ep, struct fcx_link *list)
{
    while (!fcx_list_empty(list)) {
        struct fcx_record *record = fcx_record_at(list->next);
        if (fcx_phase(record) == FCX_IN_BACKLOG)
            fcx_ep_leave_backlog(ep, record);
        /* It is the close that ends it, whatever made it overdue. */
        if (record->state & FCX_PEER_LOST)
            fcx_ep_release_peer(ep, record->peer);
        record->state &= ~(uint32_t)(FCX_TIMED_OUT | FCX_PEER_LOST);
        fcx_ep_finish(ep, record, -ECANCELED);
    }
    return !fcx_list_empty(&ep->core.ready);
}

int fabctx_ep_close(struct fabctx_ep *ep, int drain_ms)
{
    if (!ep)
        return 0;
    struct fcx_dispatcher *d = &ep->core;
    fcx_lock(d);
    int status = fcx_begin_closing(d, __func__);
    if (status)
        return fcx_leave(d, status);
    fcx_ep_review(ep);

    fcx_ep_finish_removals(ep);
    fcx_ep_for_records(ep, &d->flight, FCX_NO_PEER, is_receive, fcx_ep_stop);
    bool all_left = drain_all(ep, drain_ms);
    shut_transport(ep);
    fcx_begin_round(d);
    /* Ours go first, since their callbacks may finish the caller's. */
    while (cancel_all(ep, &d->internal) || cancel_all(ep, &d->flight))
        fcx_ep_deliver_ready(ep);
    fcx_unlock(d);

    while (ep->layers) {
        struct fcx_layer *layer = ep->layers;
        ep->layers = layer->next;
        layer->ops->destroy(layer);
    }
    fcx_peers_destroy(&ep->peers);
    fcx_pool_destroy(&ep->injections);
    fcx_bounce_pool_destroy(&ep->bounces);
    fcx_domain_drop(ep->domain);
    status = fcx_dispatcher_destroy(d);
    free(ep);
    if (status || all_left)
        return status;
    return fcx_fail(FABCTX_UNCONFIRMED,
                    "a peer has not yet taken all that was sent to it, and may never get the rest; "
                    "give the close more time, or wait for an answer before closing");
}
