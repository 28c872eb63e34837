#include "endpoint/inject.h"

#include "core/error.h"

#include <fabctx/tagged.h>

#include <string.h>

static void recycle(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_injection *injection = fabctx_container_of(req, struct fcx_injection, req);
    struct fabctx_ep *ep = injection->ep;
    /* It has no callback, so progress is the only place to say so. A lost peer has its own. */
    if (event->status == -EIO)
        fcx_defer_error(&ep->core,
                        fcx_fail(-EIO, "an injected message was lost: %s", fabctx_last_error()));
    fcx_pool_give(&ep->injections, injection);
}

static int send_copy(struct fabctx_ep *ep, uint32_t to, uint64_t tag, const void *buf, size_t len)
{
    static const struct fabctx_req_ops ops = {.name = "inject", .complete = recycle};
    struct fcx_injection *injection = fcx_pool_take(&ep->injections);
    if (!injection)
        return fcx_fail_memory("an injected message");
    injection->ep = ep;
    if (len)
        memcpy(injection->bytes, buf, len);
    fabctx_req_init(&injection->req, &ops);
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .buf = injection->bytes, .len = len};
    int status = fcx_ep_post_internal(ep, &injection->req, to, &op, NULL);
    if (status)
        fcx_pool_give(&ep->injections, injection);
    return status;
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
        (status = fcx_ep_check_tag(ep, call, tag)) || (status = fcx_ep_check_peer(ep, call, to)))
        return status;

    const struct fcx_peer *peer = &ep->peers.table[to];
    struct fcx_transport *transport = ep->transport;
    if (peer->obstacles & FCX_PEER_BACKLOGGED ||
        (ep->diverter && ep->diverter->ops->delays_sends(ep->diverter, (uint32_t)to)))
        return -EAGAIN;
    tag |= ep->envelope;
    if (!transport->max_inject)
        return send_copy(ep, (uint32_t)to, tag, buf, len);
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
