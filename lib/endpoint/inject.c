/* fabctx_inject. Where a provider's own inject may leave the data waiting inside it, close could
 * not drain it and errors would go unseen. There the library sends a copy, with a record of its
 * own. */
#include "endpoint/private.h"

#include "core/error.h"

#include <stdlib.h>
#include <string.h>

/* The most copies that a provider may hold for one peer. */
#define COPIES_MAX 64

struct injection {
    struct fabctx_req req;
    struct fabctx_ep *ep;
    uint32_t peer;
    /* An interceptor may hold many, so each of those is only as large as it must be. The others
     * come from a pool, and have 0 here. */
    size_t intercepted_size;
    char bytes[];
};

void fcx_ep_init_injections(struct fabctx_ep *ep)
{
    fcx_pool_init(&ep->injections, sizeof(struct injection) + ep->settings.max_inject);
}

static unsigned *copies_of(struct fcx_peer_ext *ext, bool intercepted)
{
    return intercepted ? &ext->intercepted_injections : &ext->injections;
}

static void release(struct fabctx_ep *ep, struct injection *injection)
{
    ep->intercepted_memory -= injection->intercepted_size;
    if (injection->intercepted_size)
        free(injection);
    else
        fcx_pool_give(&ep->injections, injection);
}

static void recycle(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct injection *injection = fabctx_container_of(req, struct injection, req);
    struct fabctx_ep *ep = injection->ep;
    /* An inject has no callback, so progress reports the error. A lost peer is announced anyway. */
    if (event->status == -EIO)
        fcx_defer_error(&ep->base.core,
                        fcx_fail(-EIO, "an injected message was lost: %s", fabctx_last_error()));
    ep->base.core.waiters.worked = true;
    --*copies_of(ep->base.peers.table[injection->peer].ext, injection->intercepted_size);
    fcx_ep_release_peer(ep, injection->peer);
    release(ep, injection);
}

const struct fabctx_req_ops fcx_injection_ops = {.name = "inject", .complete = recycle};

static int post_intercepted(struct fabctx_ep *ep, struct fcx_record *record, uint32_t to,
                            struct fcx_op *op)
{
    int status = fcx_ep_begin(ep, record, FCX_SEND | FCX_INTERNAL, to, op);
    return status ? status
                  : fcx_ep_end_post(ep, record, fcx_ep_submit_tagged(ep, record, op, NULL));
}

/* 0 if the peer may have another copy. */
static int make_room(struct fabctx_ep *ep, const struct fcx_peer_ext *ext, bool intercepted)
{
    if (intercepted || ext->injections < COPIES_MAX)
        return 0;
    if (fcx_ep_peer(ep, ext->id)->flags & FCX_PEER_UNACCEPTED && fcx_in_callback(&ep->base.core))
        return fcx_fail(-EDEADLK,
                        "fabctx_inject: %d messages wait for an introduction, which cannot go on "
                        "inside a callback; return from it, or use fabctx_send",
                        COPIES_MAX);
    /* Most of the copies have usually been sent, but only a poll shows that. */
    fcx_ep_finish_removals(ep);
    fcx_ep_drain_cq(ep);
    return ext->injections < COPIES_MAX ? 0 : fcx_ep_after_contact(ep, ext->id, -EAGAIN);
}

static int send_copy(struct fabctx_ep *ep, uint32_t to, uint64_t tag, const void *buf, size_t len,
                     bool intercepted)
{
    struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, to);
    int status = ext ? make_room(ep, ext, intercepted) : -ENOMEM;
    if (status)
        return status;
    size_t size = intercepted ? sizeof(struct injection) + len : 0;
    struct injection *injection = size ? malloc(size) : fcx_pool_take(&ep->injections);
    if (!injection)
        return fcx_fail_memory("an injected message");
    injection->ep = ep;
    injection->peer = to;
    injection->intercepted_size = size;
    ep->intercepted_memory += size;
    if (len)
        memcpy(injection->bytes, buf, len);
    fabctx_req_init(&injection->req, &fcx_injection_ops);

    struct fcx_record *record = fcx_record_of(&injection->req);
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .buf = injection->bytes, .len = len};
    status = intercepted ? post_intercepted(ep, record, to, &op)
                         : fcx_ep_post_internal(ep, &injection->req, to, &op, NULL);
    if (status) {
        release(ep, injection);
        return status;
    }
    ++*copies_of(ext, intercepted);
    fcx_ep_hold_peer(ext);
    if (fcx_phase(record) == FCX_READY)
        fcx_ep_deliver(ep, record);
    return 0;
}

static int inject_checked(struct fabctx_ep *ep, uint32_t to, uint64_t tag, const void *buf,
                          size_t len)
{
    const struct fcx_peer *peer = fcx_ep_peer(ep, to);
    struct fcx_transport *transport = ep->base.transport;
    struct fcx_layer *layer = ep->settings.interceptor;
    if (layer) {
        struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .buf = (void *)buf, .len = len};
        struct fcx_copies copies = {peer->ext ? peer->ext->intercepted_injections : 0,
                                    ep->intercepted_memory};
        int way = layer->class->interceptor->inject(layer, to, &op, copies);
        return way == FCX_INJECT_COPY ? send_copy(ep, to, tag, buf, len, true) : way;
    }
    /* A copy can wait behind an introduction. */
    if (peer->flags & (FCX_PEER_UNINTRODUCED | FCX_PEER_UNACCEPTED))
        return send_copy(ep, to, tag, buf, len, false);
    if (peer->flags & FCX_PEER_BACKLOGGED)
        return -EAGAIN;
    int result = fcx_ep_before_contact(ep, to);
    if (result)
        return result;
    result = transport->ops.inject ? transport->ops.inject(transport, peer->handle,
                                                           fcx_ep_tag_for(ep, to, tag), buf, len)
                                   : -EMSGSIZE;
    if (result == -EMSGSIZE && !transport->max_inject)
        return send_copy(ep, to, tag, buf, len, false);
    return fcx_ep_after_contact(ep, to, result);
}

static int inject_locked(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                         size_t len)
{
    static const char call[] = "fabctx_inject";
    int status = fcx_refuse_closing(&ep->base.core, call);
    if (status)
        return status;
    if (len > ep->settings.max_inject)
        return fcx_fail(-EMSGSIZE,
                        "%s: %zu bytes are more than the %zu that %s injects; use fabctx_send",
                        call, len, ep->settings.max_inject, ep->base.attrs.fabric->provider);
    status = fcx_ep_check_buffer(ep, call, buf, len);
    if (!status)
        status = fcx_ep_check_host_memory(ep, call, buf, len);
    if (!status)
        status = fcx_ep_check_tag(ep, call, tag);
    if (!status)
        status = fcx_ep_check_receiver(ep, call, to, tag);
    return status ? status
                  : inject_checked(ep, (uint32_t)to, fcx_tag_to_send(&ep->base.attrs.tags, tag),
                                   buf, len);
}

static int public_status(int result)
{
    if (result == FCX_INJECT_LATER)
        return -EAGAIN;
    if (result == -EAGAIN)
        fcx_describe_fixed("fabctx_inject: the provider is busy; make progress, then try again");
    return result < 0 ? result : 0;
}

static FCX_SAME_ARGUMENTS int inject_slow(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag,
                                          const void *buf, size_t len)
{
    if (!ep)
        return fcx_fail_null("fabctx_inject", "the endpoint");
    fcx_lock(&ep->base.core);
    return fcx_end_call(&ep->base.core, public_status(inject_locked(ep, to, tag, buf, len)));
}

int fabctx_inject(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf, size_t len)
{
    /* With `len - 1`, an empty message takes the slow path too. */
    if (fcx_unlikely(!ep || !fcx_fast_path_open(&ep->base.core, FCX_NEEDS_ENVELOPE) ||
                     to >= ep->base.peers.count || ep->base.peers.table[to].flags ||
                     tag > ep->base.attrs.tags.user_mask || !buf ||
                     len - 1 >= ep->base.transport->max_inject))
        return inject_slow(ep, to, tag, buf, len);
    int result =
        ep->base.transport->ops.inject(ep->base.transport, ep->base.peers.table[to].handle,
                                       fcx_tag_to_send(&ep->base.attrs.tags, tag), buf, len);
    return fcx_likely(result >= 0) ? 0
                                   : public_status(fcx_ep_after_contact(ep, (uint32_t)to, result));
}
