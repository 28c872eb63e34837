/* The checks around each post for a peer. Providers answer a post for a dead peer as they do one
 * for a busy peer, or not at all, so the difference is found out here. */
#include "endpoint/endpoint.h"

static enum fcx_token_state find_token(const struct fabctx_ep *ep, const struct fcx_peer *peer)
{
    return peer->pid && ep->token.fd ? fcx_token_find(peer->pid, peer->domain_id, peer->token)
                                     : FCX_TOKEN_UNKNOWN;
}

static void probe(struct fabctx_ep *ep, uint32_t id)
{
    const struct fcx_peer *peer = &ep->peers.table[id];
    if (fcx_process_ended(peer->pid))
        fcx_ep_peer_failed(ep, id, "its process has ended");
    else if (find_token(ep, peer) == FCX_TOKEN_GONE)
        fcx_ep_peer_failed(ep, id, "it has closed its endpoint");
}

int fcx_ep_before_contact(struct fabctx_ep *ep, uint32_t id)
{
    const struct fcx_peer *peer = &ep->peers.table[id];
    struct fcx_transport *transport = ep->transport;
    /* Only transports that would not survive the attempt have this slot. */
    if (peer->obstacles & FCX_PEER_UNCONNECTED && transport->ops.peer_exists &&
        (peer->pid || transport->host_only)) {
        if (peer->pid)
            probe(ep, id);
        if (!transport->ops.peer_exists(transport, peer->handle))
            fcx_ep_peer_failed(ep, id,
                               peer->pid ? "it closed its endpoint before the first message"
                                         : "its endpoint is closed, or on another host, which "
                                           "shared memory cannot reach");
    }
    return peer->obstacles & FCX_PEER_GONE ? fcx_ep_check_peer(ep, "cannot send", id) : 0;
}

static bool only_busy(const struct fabctx_ep *ep, const struct fcx_peer *peer)
{
    struct fcx_transport *transport = ep->transport;
    return find_token(ep, peer) == FCX_TOKEN_HELD && fcx_process_within_reach(peer->pid) &&
           !(transport->ops.peer_unreachable &&
             transport->ops.peer_unreachable(transport, peer->handle));
}

static void time_connection(struct fabctx_ep *ep, struct fcx_peer_work *work, int64_t now)
{
    /* Connecting needs progress here too, so a pause in which the caller computed counts little. */
    if (work->last_refusal == FCX_NEVER)
        work->refused_for = 0;
    else
        work->refused_for += fcx_earlier(now - work->last_refusal, FCX_TICK);
    work->last_refusal = now;
    if (work->refused_for <= ep->connect_timeout)
        return;
    if (ep->waits_for_busy_peers && only_busy(ep, &ep->peers.table[work->id]))
        work->refused_for = 0;
    else
        fcx_ep_peer_failed(ep, work->id, "it accepted no first message within connect_timeout_ms");
}

/* This does not wait for the tick, which a caller who retries inside a callback never reaches. */
static void note_refusal(struct fabctx_ep *ep, uint32_t id)
{
    const struct fcx_peer *peer = &ep->peers.table[id];
    struct fcx_peer_work *work = fcx_peers_work(&ep->peers, id);
    if (!work)
        return;
    int64_t now = fcx_now_coarse();
    if (peer->pid && now >= work->next_probe) {
        /* The first refusal costs no system call, since most are over at once. */
        if (work->next_probe)
            probe(ep, id);
        work->next_probe = now + FCX_TICK;
    }
    if (peer->obstacles & FCX_PEER_UNCONNECTED && ep->connect_timeout >= 0)
        time_connection(ep, work, now);
}

int fcx_ep_after_contact(struct fabctx_ep *ep, uint32_t id, int result)
{
    struct fcx_peer *peer = &ep->peers.table[id];
    if (result >= 0)
        peer->obstacles &= (uint8_t)~FCX_PEER_UNCONNECTED;
    else if (result == -ECONNRESET)
        fcx_ep_peer_failed(ep, id, "the provider cannot reach it");
    else if (result == -EAGAIN)
        note_refusal(ep, id);
    return result < 0 && peer->obstacles & FCX_PEER_FAILED
               ? fcx_ep_check_peer(ep, "cannot send", id)
               : result;
}

void fcx_ep_probe_targets(struct fabctx_ep *ep, struct fcx_link *records, int64_t now)
{
    FCX_FOR_EACH (link, records) {
        const struct fcx_record *record = fcx_record_at(link);
        if (fcx_kind(record) == FCX_RECV || record->peer == FCX_NO_PEER ||
            record->state & FCX_DISPENSABLE)
            continue;
        const struct fcx_peer *peer = &ep->peers.table[record->peer];
        if (!peer->pid || peer->obstacles & FCX_PEER_GONE)
            continue;
        struct fcx_peer_work *work = fcx_peers_work(&ep->peers, record->peer);
        if (work && now >= work->next_probe) {
            probe(ep, record->peer);
            work->next_probe = now + FCX_TICK;
        }
    }
}
