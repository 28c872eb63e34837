/* Closing an endpoint, so that every record gets exactly one result. */
#include "endpoint/private.h"

#include "core/error.h"
#include "core/wait.h"
#include "memory/domain.h"

#include <errno.h>
#include <stdlib.h>

/* How long a close without a time limit waits for completed sends to leave the host. It cannot wait
 * for ever, since the peer may read them only after this process has gone on. */
#define LONGEST_LINGER (5 * FCX_SECOND)
/* No file descriptor says when a socket's bytes have left. */
#define LONGEST_SLEEP (10 * FCX_MS)
/* How long farewells may delay it. Peers that miss one find out in other ways. */
#define LONGEST_DEPARTURE (20 * FCX_MS)

static bool is_receive(const struct fabctx_ep *ep, const struct fcx_record *record, uint32_t peer)
{
    (void)ep;
    (void)peer;
    return fcx_kind(record) == FCX_RECV;
}

/* Waiting is no use for the library's own receives, which are posted in advance. */
static bool is_awaited(const struct fcx_record *record)
{
    return !(record->state & FCX_INTERNAL) || fcx_kind(record) != FCX_RECV;
}

static bool is_send(const struct fcx_record *record)
{
    return fcx_kind(record) == FCX_SEND;
}

/* Whether it will end with an -ECANCELED that tells the caller that not all has left. A held
 * one-sided operation may still succeed, by a step that has finished already. */
static bool shows_a_loss(const struct fcx_record *record)
{
    return is_send(record) || (fcx_kind(record) != FCX_RECV && fcx_phase(record) != FCX_HELD);
}

/* Nor is waiting any use for a record whose peer is lost. */
static bool can_still_finish(struct fcx_link *list, bool (*counts)(const struct fcx_record *))
{
    FCX_FOR_EACH (link, list) {
        const struct fcx_record *record = fcx_record_at(link);
        if (counts(record) && !(record->state & (FCX_PEER_LOST | FCX_NOT_DRAINED)))
            return true;
    }
    return false;
}

static bool layer_drains(struct fabctx_ep *ep, bool messages_only)
{
    FCX_FOR_EACH_LAYER (layer, ep, draining)
        if (layer->class->draining(layer, messages_only))
            return true;
    return false;
}

static bool worth_draining(struct fabctx_ep *ep)
{
    return layer_drains(ep, false) || !fcx_list_empty(&ep->base.core.ready) ||
           can_still_finish(&ep->base.core.flight, is_awaited) ||
           can_still_finish(&ep->base.core.internal, is_awaited);
}

/* Makes progress while `waiting` holds, and returns whether that has ended. */
static bool drain(struct fabctx_ep *ep, bool (*waiting)(struct fabctx_ep *), int64_t deadline)
{
    for (int64_t since = fcx_now();;) {
        int ran = fcx_ep_progress(&ep->base.core);
        int64_t now = fcx_now();
        if (!waiting(ep))
            return true;
        if (now >= deadline)
            return false;
        if (ran > 0)
            since = now;
        else
            fcx_idle(&ep->base.core, since, now, fcx_earlier(deadline, now + LONGEST_SLEEP));
    }
}

static bool has_unsent_bytes(struct fabctx_ep *ep)
{
    return ep->base.transport->ops.has_unsent &&
           ep->base.transport->ops.has_unsent(ep->base.transport);
}

static bool is_injection(const struct fcx_record *record)
{
    return record->ops == &fcx_injection_ops;
}

/* Whether a message would be lost without the caller learning of it. Injects and active messages
 * have no request that could complete with -ECANCELED. */
static bool loses_messages_unseen(struct fabctx_ep *ep)
{
    if (can_still_finish(&ep->base.core.internal, is_injection) ||
        can_still_finish(&ep->base.core.flight, is_injection))
        return true;
    /* Internal sends may be parts of an operation of the caller's, which then shows the loss. */
    return !can_still_finish(&ep->base.core.flight, shows_a_loss) &&
           (layer_drains(ep, true) || can_still_finish(&ep->base.core.internal, is_send) ||
            has_unsent_bytes(ep));
}

/* Returns whether nothing was left to wait for in time. */
static bool drain_all(struct fabctx_ep *ep, int drain_ms)
{
    int64_t deadline = fcx_deadline(fcx_now(), drain_ms);
    if (!drain(ep, worth_draining, deadline))
        return false;
    return !drain_ms || !has_unsent_bytes(ep) ||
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

static void depart(struct fabctx_ep *ep)
{
    fcx_ep_finish_removals(ep);
    FCX_FOR_EACH_LAYER (layer, ep, depart)
        layer->class->depart(layer);
    fcx_ep_finish_farewells(ep, fcx_now() + LONGEST_DEPARTURE);
}

static void take_last_completions(struct fabctx_ep *ep)
{
    fcx_ep_for_records(ep, &ep->base.core.internal, FCX_NO_PEER, is_receive, fcx_ep_cancel);
    fcx_ep_drain_cq(ep);
}

static void close_transport(struct fabctx_ep *ep)
{
    FCX_FOR_EACH_LAYER (layer, ep, before_transport_close)
        layer->class->before_transport_close(layer);
    ep->base.transport->receiving_at_close =
        awaits_data(&ep->base.core.flight) || awaits_data(&ep->base.core.internal);
    ep->base.transport->ops.close(ep->base.transport);
    ep->base.transport = NULL;
    fcx_token_destroy(ep->settings.token);
    FCX_FOR_EACH_LAYER (layer, ep, after_transport_close)
        layer->class->after_transport_close(layer);
}

/* Returns whether any record is READY. */
static bool cancel_all(struct fabctx_ep *ep, struct fcx_link *list)
{
    while (!fcx_list_empty(list)) {
        struct fcx_record *record = fcx_record_at(list->next);
        if (fcx_phase(record) == FCX_IN_BACKLOG)
            fcx_ep_leave_backlog(ep, record);
        /* The status is -ECANCELED, even if its time-out had passed or its peer was lost before. */
        if (record->state & FCX_PEER_LOST)
            fcx_ep_release_peer(ep, record->peer);
        fcx_record_clear(record, FCX_TIMED_OUT | FCX_PEER_LOST);
        fcx_ep_finish(ep, record, -ECANCELED);
    }
    return !fcx_list_empty(&ep->base.core.ready);
}

int fabctx_ep_close(struct fabctx_ep *ep, int drain_ms)
{
    if (!ep)
        return 0;
    struct fcx_dispatcher *d = &ep->base.core;
    fcx_lock(d);
    int status = fcx_begin_closing(d, __func__);
    if (status)
        return fcx_end_call(d, status);
    fcx_ep_update_fast_paths(ep);

    fcx_ep_finish_removals(ep);
    fcx_ep_for_records(ep, &d->flight, FCX_NO_PEER, is_receive, fcx_ep_cancel);
    bool drained = drain_all(ep, drain_ms);
    depart(ep);
    take_last_completions(ep);
    bool all_sent = drained || !drain_ms || !loses_messages_unseen(ep);
    if (all_sent)
        fcx_ep_log(ep, FABCTX_LOG_DEBUG, "closing");
    else
        fcx_ep_log(ep, FABCTX_LOG_WARN, "closing before all that was sent has left this host");
    close_transport(ep);
    fcx_begin_round(d);
    /* Internal records go first, since their callbacks may finish the caller's. */
    while (cancel_all(ep, &d->internal) || cancel_all(ep, &d->flight))
        fcx_ep_deliver_ready(ep);
    fcx_unlock(d);

    while (ep->settings.layers) {
        struct fcx_layer *layer = ep->settings.layers;
        ep->settings.layers = layer->next;
        layer->class->destroy(layer);
    }
    fcx_peers_destroy(&ep->base.peers);
    fcx_pool_destroy(&ep->injections);
    fcx_bounce_pool_destroy(&ep->bounces);
    fcx_domain_drop(ep->base.attrs.domain);
    status = fcx_dispatcher_destroy(d);
    free(ep);
    if (status || all_sent)
        return status;
    return fcx_fail(FABCTX_UNCONFIRMED,
                    "a peer has not yet taken all that was sent to it, and may never get the rest; "
                    "give the close more time, or wait for an answer before closing");
}
