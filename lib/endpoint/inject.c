#include "endpoint/inject.h"

#include "core/error.h"

#include <fabctx/tagged.h>

#include <string.h>

/* For each peer: the copies that a provider may hold, and those that may wait for the diverter. */
#define COPIES_MAX 64
#define DIVERTED_MAX 4096

static unsigned *copies_of(struct fcx_peer_work *work, bool diverted)
{
    return diverted ? &work->diverted_injections : &work->injections;
}

static void recycle(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_injection *injection = fabctx_container_of(req, struct fcx_injection, req);
    struct fabctx_ep *ep = injection->ep;
    /* It has no callback, so progress is the only place to say so. A lost peer has its own. */
    if (event->status == -EIO)
        fcx_defer_error(&ep->core,
                        fcx_fail(-EIO, "an injected message was lost: %s", fabctx_last_error()));
    --*copies_of(ep->peers.table[injection->peer].work, injection->diverted);
    fcx_ep_release_peer(ep, injection->peer);
    fcx_pool_give(&ep->injections, injection);
}

const struct fabctx_req_ops fcx_injection_ops = {.name = "inject", .complete = recycle};

static int post_diverted(struct fabctx_ep *ep, struct fcx_record *record, uint32_t to,
                         struct fcx_op *op)
{
    int status = fcx_ep_begin(ep, record, FCX_SEND | FCX_INTERNAL, to, op);
    return status ? status
                  : fcx_ep_end_post(ep, record, fcx_ep_submit_tagged(ep, record, op, NULL));
}

/* 0 if the peer may have another copy. */
static int make_room(struct fabctx_ep *ep, const struct fcx_peer_work *work, bool diverted)
{
    if (diverted && work->diverted_injections == DIVERTED_MAX)
        return fcx_fail(-EDEADLK,
                        "fabctx_inject: %d messages wait behind a send of GPU memory, which "
                        "cannot go on inside a callback; return from it, or use fabctx_send",
                        DIVERTED_MAX);
    if (diverted || work->injections < COPIES_MAX)
        return 0;
    /* Most have left long ago, and only a poll shows it. */
    fcx_ep_finish_removals(ep);
    fcx_ep_harvest(ep);
    return work->injections < COPIES_MAX ? 0 : fcx_ep_after_contact(ep, work->id, -EAGAIN);
}

static int send_copy(struct fabctx_ep *ep, uint32_t to, uint64_t tag, const void *buf, size_t len,
                     bool diverted)
{
    struct fcx_peer_work *work = fcx_peers_work(&ep->peers, to);
    int status = work ? make_room(ep, work, diverted) : -ENOMEM;
    if (status)
        return status;
    struct fcx_injection *injection = fcx_pool_take(&ep->injections);
    if (!injection)
        return fcx_fail_memory("an injected message");
    injection->ep = ep;
    injection->peer = to;
    injection->diverted = diverted;
    if (len)
        memcpy(injection->bytes, buf, len);
    fabctx_req_init(&injection->req, &fcx_injection_ops);

    struct fcx_record *record = fcx_record_of(&injection->req);
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .buf = injection->bytes, .len = len};
    status = diverted ? post_diverted(ep, record, to, &op)
                      : fcx_ep_post_internal(ep, &injection->req, to, &op, NULL);
    if (status) {
        fcx_pool_give(&ep->injections, injection);
        return status;
    }
    ++*copies_of(work, diverted);
    work->holds++;
    if (fcx_phase(record) == FCX_READY)
        fcx_ep_deliver_early(ep, record);
    return 0;
}

static int inject_locked(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                         size_t len)
{
    static const char call[] = "fabctx_inject";
    if (ep->core.closing)
        return fcx_fail(-ESHUTDOWN, "%s: closing has begun; post nothing more", call);
    if (len > ep->max_inject)
        return fcx_fail(-EMSGSIZE,
                        "%s: %zu bytes are more than the %zu that %s injects; use fabctx_send",
                        call, len, ep->max_inject, ep->fabric->provider);
    int status = fcx_ep_check_buffer(ep, call, buf, len);
    if (status || (status = fcx_ep_check_host_memory(ep, call, buf, len)) ||
        (status = fcx_ep_check_tag(ep, call, tag)) ||
        (status = fcx_ep_check_receiver(ep, call, to, tag)))
        return status;

    const struct fcx_peer *peer = &ep->peers.table[to];
    struct fcx_transport *transport = ep->transport;
    tag |= ep->envelope;
    /* The diverter does not run inside a callback, so to try again there would never help. */
    if (ep->diverter && ep->diverter->ops->delays_sends(ep->diverter, (uint32_t)to))
        return fcx_in_callback(&ep->core) ? send_copy(ep, (uint32_t)to, tag, buf, len, true)
                                          : -EAGAIN;
    if (peer->obstacles & FCX_PEER_BACKLOGGED)
        return -EAGAIN;
    if (!transport->max_inject) {
        status = transport->ops.try_inject
                     ? transport->ops.try_inject(transport, peer->handle, tag, buf, len)
                     : -EMSGSIZE;
        return status == -EMSGSIZE ? send_copy(ep, (uint32_t)to, tag, buf, len, false)
                                   : fcx_ep_after_contact(ep, (uint32_t)to, status);
    }
    if ((status = fcx_ep_before_contact(ep, (uint32_t)to)))
        return status;
    return fcx_ep_after_contact(ep, (uint32_t)to,
                                transport->ops.inject(transport, peer->handle, tag, buf, len));
}

static int outcome(int result)
{
    if (result == -EAGAIN)
        fcx_describe_fixed("fabctx_inject: the provider is busy; make progress, then try again");
    return result < 0 ? result : 0;
}

static FCX_SAME_ARGUMENTS int inject_carefully(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag,
                                               const void *buf, size_t len)
{
    if (!ep)
        return fcx_fail_null("fabctx_inject", "the endpoint");
    fcx_lock(&ep->core);
    return fcx_leave(&ep->core, outcome(inject_locked(ep, to, tag, buf, len)));
}

int fabctx_inject(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf, size_t len)
{
    if (fcx_unlikely(!ep || ep->gate != FCX_PLAIN_IDLE || to >= ep->peers.count ||
                     ep->peers.table[to].obstacles || tag > ep->tag_mask || !buf ||
                     len - 1 >= ep->transport->max_inject))
        return inject_carefully(ep, to, tag, buf, len);
    int result = ep->transport->ops.inject(ep->transport, ep->peers.table[to].handle,
                                           tag | ep->envelope, buf, len);
    return fcx_likely(result >= 0) ? 0 : outcome(fcx_ep_after_contact(ep, (uint32_t)to, result));
}
