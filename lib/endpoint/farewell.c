/* Farewells. Each has a copy of its peer's entry, and takes over the handle when the entry is
 * freed, so that a peer which takes no messages does not keep its number in use. */
#include "endpoint/private.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define LIFETIME (2 * FCX_SECOND)
/* This bounds the handles and connections that unknown senders can make us hold. */
#define TO_UNKNOWN_MAX 64

struct fcx_farewell {
    struct fabctx_req req;
    struct fcx_link link;
    struct fabctx_ep *ep;
    struct fcx_peer peer; /* its `ext` is NULL once the handle is the farewell's own */
    bool to_unknown;
    int64_t since, next_attempt;
    size_t len;
    _Alignas(8) char bytes[FCX_FAREWELL_MAX];
};

static struct fcx_farewell *farewell_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_farewell, link);
}

static void end(struct fcx_farewell *farewell)
{
    struct fabctx_ep *ep = farewell->ep;
    if (farewell->peer.ext)
        farewell->peer.ext->farewell = NULL;
    else if (ep->base.transport)
        fcx_ep_leave_peer(ep, &farewell->peer, ep->base.transport->ops.peer_remove);
    ep->farewells.to_unknown -= farewell->to_unknown;
    fcx_list_remove(&farewell->link);
    free(farewell);
}

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)event;
    end(fabctx_container_of(req, struct fcx_farewell, req));
}

/* Gives the transport's result. */
static int post(struct fcx_farewell *farewell)
{
    struct fabctx_ep *ep = farewell->ep;
    struct fcx_record *record = fcx_record_of(&farewell->req);
    struct fcx_op op = {.code = FCX_OP_SEND_UNTAGGED,
                        .handle = farewell->peer.handle,
                        .buf = farewell->bytes,
                        .len = farewell->len};
    if (farewell->peer.flags & FCX_PEER_UNCONNECTED && fcx_ep_find_absence(ep, &farewell->peer))
        return -ECONNRESET;
    int result =
        fcx_ep_begin(ep, record, FCX_SEND | FCX_INTERNAL | FCX_NOT_DRAINED, FCX_NO_PEER, &op);
    if (result)
        return result;
    if (ep->base.attrs.fabric->local_mr)
        result = fcx_ep_get_mr(ep, record, &op, NULL);
    /* FCX_DONE undoes the begin as an error does, since no completion will follow. */
    return fcx_ep_end_post(ep, record, result ? result : fcx_ep_call_transport(ep, record, &op));
}

static void attempt(struct fcx_farewell *farewell, int64_t now)
{
    struct fcx_transport *transport = farewell->ep->base.transport;
    int result = post(farewell);
    if (result >= 0 && farewell->peer.flags & FCX_PEER_UNCONNECTED && transport->ops.peer_connected)
        transport->ops.peer_connected(transport);
    if (result == FCX_POSTED) {
        fcx_list_remove(&farewell->link);
        fcx_list_append(&farewell->ep->farewells.sent, &farewell->link);
    } else if (result == -EAGAIN && now - farewell->since < LIFETIME) {
        /* An attempt may cost a connection, so they become rarer. */
        farewell->next_attempt = now + (now - farewell->since) / 4;
    } else {
        end(farewell);
    }
}

static struct fcx_farewell *create(struct fabctx_ep *ep, const struct fcx_peer *peer,
                                   const void *bytes, size_t len)
{
    static const struct fabctx_req_ops ops = {.name = "farewell", .complete = completed};
    struct fcx_farewell *farewell = malloc(sizeof(*farewell));
    if (!farewell)
        return NULL;
    FCX_ASSERT(len <= FCX_FAREWELL_MAX);
    *farewell = (struct fcx_farewell){.ep = ep, .peer = *peer, .since = fcx_now(), .len = len};
    fabctx_req_init(&farewell->req, &ops);
    memcpy(farewell->bytes, bytes, len);
    fcx_list_append(&ep->farewells.unsent, &farewell->link);
    fcx_ep_update_fast_paths(ep);
    return farewell;
}

void fcx_ep_send_farewell(struct fabctx_ep *ep, uint32_t id, const void *bytes, size_t len)
{
    const struct fcx_peer *peer = &ep->base.peers.table[id];
    if (!ep->base.transport || peer->ext->farewell || peer->ext->unreachable)
        return;
    peer->ext->farewell = create(ep, peer, bytes, len);
}

void fcx_ep_send_farewell_to(struct fabctx_ep *ep, const struct fcx_address *address,
                             const void *bytes, size_t len)
{
    struct fcx_transport *transport = ep->base.transport;
    struct fcx_peer peer = fcx_ep_peer_at(ep, address);
    if (!transport || ep->farewells.to_unknown == TO_UNKNOWN_MAX ||
        strcmp(address->wire, ep->base.attrs.fabric->wire) != 0 ||
        fcx_ep_check_isolation(ep, address) ||
        transport->ops.peer_add(transport, address->native, address->native_len, &peer.handle))
        return;
    struct fcx_farewell *farewell = create(ep, &peer, bytes, len);
    if (!farewell) {
        fcx_ep_leave_peer(ep, &peer, transport->ops.peer_remove);
        return;
    }
    farewell->to_unknown = true;
    ep->farewells.to_unknown++;
}

void fcx_ep_retry_farewells(struct fabctx_ep *ep)
{
    int64_t now = fcx_now();
    FCX_FOR_EACH (link, &ep->farewells.unsent)
        if (now >= farewell_at(link)->next_attempt)
            attempt(farewell_at(link), now);
    fcx_ep_update_fast_paths(ep);
}

void fcx_ep_expire_farewells(struct fabctx_ep *ep, int64_t now)
{
    struct fcx_transport *transport = ep->base.transport;
    FCX_FOR_EACH (link, &ep->farewells.sent) {
        struct fcx_farewell *farewell = farewell_at(link);
        if (now - farewell->since < LIFETIME)
            continue;
        fcx_list_detach(link);
        if (transport->ops.peer_disconnect &&
            fcx_phase(fcx_record_of(&farewell->req)) == FCX_AT_PROVIDER)
            fcx_ep_leave_peer(ep, &farewell->peer, transport->ops.peer_disconnect);
    }
}

void fcx_ep_release_handle(struct fabctx_ep *ep, const struct fcx_peer *peer)
{
    if (peer->ext->farewell)
        peer->ext->farewell->peer.ext = NULL;
    else if (ep->base.transport)
        fcx_ep_leave_peer(ep, peer, ep->base.transport->ops.peer_remove);
}

static bool any_under_way(struct fabctx_ep *ep)
{
    FCX_FOR_EACH (link, &ep->farewells.sent)
        if (fcx_phase(fcx_record_of(&farewell_at(link)->req)) == FCX_AT_PROVIDER)
            return true;
    return !fcx_list_empty(&ep->farewells.unsent);
}

void fcx_ep_finish_farewells(struct fabctx_ep *ep, int64_t deadline)
{
    while (any_under_way(ep)) {
        fcx_ep_retry_farewells(ep);
        fcx_ep_drain_cq(ep);
        if (fcx_now() >= deadline)
            break;
        sched_yield();
    }
    FCX_FOR_EACH (link, &ep->farewells.unsent)
        end(farewell_at(link));
}
