/* The checks around each post for a peer. Providers answer a post for a dead peer as they do one
 * for a busy peer, or not at all, so the difference is found out here. */
#include "endpoint/private.h"

static enum fcx_token_state find_token(const struct fabctx_ep *ep, const struct fcx_peer *peer)
{
    return peer->pid && ep->settings.token.fd
               ? fcx_token_find(peer->pid, peer->domain_id, peer->token)
               : FCX_TOKEN_UNKNOWN;
}

const char *fcx_ep_find_end(const struct fabctx_ep *ep, const struct fcx_peer *peer)
{
    if (!peer->pid)
        return NULL;
    if (fcx_process_ended(peer->pid))
        return "its process has ended";
    return find_token(ep, peer) == FCX_TOKEN_GONE ? fcx_peer_has_closed : NULL;
}

void fcx_ep_probe_peer(struct fabctx_ep *ep, uint32_t id)
{
    const char *cause = fcx_ep_find_end(ep, &ep->base.peers.table[id]);
    if (cause)
        fcx_ep_peer_unreachable(ep, id, cause);
}

const char *fcx_ep_find_absence(const struct fabctx_ep *ep, const struct fcx_peer *peer)
{
    struct fcx_transport *transport = ep->base.transport;
    if (!transport->check_before_connect || !(peer->pid || ep->base.attrs.fabric->host_only))
        return NULL;
    const char *cause = fcx_ep_find_end(ep, peer);
    if (cause || !transport->ops.peer_exists || transport->ops.peer_exists(transport, peer->handle))
        return cause;
    if (find_token(ep, peer) == FCX_TOKEN_HELD)
        return "its file is not in this process's /dev/shm, as if it were on another host";
    return peer->pid
               ? "it closed its endpoint before the first message"
               : "its endpoint is closed, or on another host, which shared memory cannot reach";
}

void fcx_ep_leave_peer(struct fabctx_ep *ep, const struct fcx_peer *peer,
                       void (*step)(struct fcx_transport *, uint64_t handle))
{
    struct fcx_transport *transport = ep->base.transport;
    /* Without a token of our own, /proc cannot be trusted. */
    struct fcx_local_endpoint local = {
        peer->pid, peer->domain_id, ep->settings.token.fd ? peer->token.fd : 0, peer->token.serial};
    if (transport->ops.peer_leaving)
        transport->ops.peer_leaving(transport, peer->handle, &local);
    step(transport, peer->handle);
}

int fcx_ep_introduce(struct fabctx_ep *ep, uint32_t id)
{
    if ((ep->base.peers.table[id].flags & (FCX_PEER_UNINTRODUCED | FCX_PEER_GONE)) !=
        FCX_PEER_UNINTRODUCED)
        return 0;
    FCX_FOR_EACH_LAYER (layer, ep, introduce)
        return layer->class->introduce(layer, id);
    return 0;
}

void fcx_ep_introduced(struct fabctx_ep *ep, uint32_t id)
{
    ep->base.peers.table[id].flags &= (uint8_t)~FCX_PEER_UNINTRODUCED;
}

void fcx_ep_accepted(struct fabctx_ep *ep, uint32_t id, uint32_t alias)
{
    struct fcx_peer *peer = &ep->base.peers.table[id];
    peer->flags &= (uint8_t)~FCX_PEER_UNACCEPTED;
    if (ep->base.attrs.tags.envelope_mask && alias < ep->base.attrs.tags.rank_limit &&
        alias != ep->base.attrs.rank) {
        peer->ext->alias = alias;
        peer->flags |= FCX_PEER_ALIASED;
    }
}

uint64_t fcx_ep_tag_for(const struct fabctx_ep *ep, uint32_t id, uint64_t wire_tag)
{
    const struct fcx_peer *peer = &ep->base.peers.table[id];
    return peer->flags & FCX_PEER_ALIASED
               ? fcx_tag_with_alias(&ep->base.attrs.tags, wire_tag, peer->ext->alias)
               : wire_tag;
}

int fcx_ep_before_contact(struct fabctx_ep *ep, uint32_t id)
{
    const struct fcx_peer *peer = &ep->base.peers.table[id];
    const char *cause = peer->flags & FCX_PEER_UNCONNECTED ? fcx_ep_find_absence(ep, peer) : NULL;
    if (cause)
        fcx_ep_peer_unreachable(ep, id, cause);
    if (peer->flags & FCX_PEER_GONE)
        return fcx_ep_check_peer(ep, "cannot send", id);
    /* Recording the failure has found no memory. */
    return cause ? -ENOMEM : 0;
}

/* Whether a peer that accepts no connection is only making no progress. */
static bool only_busy(const struct fabctx_ep *ep, const struct fcx_peer *peer)
{
    struct fcx_transport *transport = ep->base.transport;
    return find_token(ep, peer) == FCX_TOKEN_HELD && fcx_process_within_reach(peer->pid) &&
           !(transport->ops.peer_unreachable &&
             transport->ops.peer_unreachable(transport, peer->handle));
}

static void time_refusal(struct fcx_peer_ext *ext, int64_t now)
{
    /* Connecting needs progress here too, so a pause in which the caller computed counts little. */
    if (ext->last_refusal == FCX_NEVER)
        ext->refused_for = ext->port_open_at = 0;
    else
        ext->refused_for += fcx_earlier(now - ext->last_refusal, FCX_TICK);
    ext->last_refusal = now;
}

static void check_connect_timeout(struct fabctx_ep *ep, struct fcx_peer_ext *ext)
{
    if (ext->refused_for <= ep->base.attrs.connect_timeout)
        return;
    if (ep->settings.waits_for_busy_peers && only_busy(ep, &ep->base.peers.table[ext->id]))
        ext->refused_for = 0;
    else
        fcx_ep_peer_unreachable(ep, ext->id,
                                "it accepted no first message within connect_timeout_ms");
}

void fcx_ep_reset_refusals(struct fcx_peer_ext *ext)
{
    ext->last_refusal = FCX_NEVER;
}

/* A provider may drop an idle connection silently, and then refuse every post while it tries to
 * connect again. A peer that is only busy looks the same, so the pauses between checks double. */
static void check_port(struct fabctx_ep *ep, struct fcx_peer_ext *ext)
{
    struct fcx_transport *transport = ep->base.transport;
    const struct fcx_peer *peer = &ep->base.peers.table[ext->id];
    int64_t patience = peer->flags & FCX_PEER_UNCONNECTED ? 0 : FCX_SECOND;
    if (peer->pid || peer->flags & FCX_PEER_GONE || !transport->ops.peer_check_port ||
        ext->refused_for < patience + 2 * ext->port_open_at)
        return;
    int status = transport->ops.peer_check_port(transport, peer->handle);
    if (!status)
        ext->port_open_at = ext->refused_for;
    else if (status == -ECONNRESET)
        fcx_ep_peer_unreachable(ep, ext->id, "nothing listens on its port");
}

/* These checks cannot be left to the tick: a caller who retries an inject inside a callback never
 * lets the round end. */
static void on_refusal(struct fabctx_ep *ep, uint32_t id)
{
    const struct fcx_peer *peer = &ep->base.peers.table[id];
    struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, id);
    if (!ext)
        return;
    int64_t now = fcx_now_coarse();
    time_refusal(ext, now);
    if (now >= ext->next_probe) {
        /* The first refusal costs no system call, since most are over at once. */
        if (ext->next_probe) {
            fcx_ep_probe_peer(ep, id);
            check_port(ep, ext);
        }
        ext->next_probe = now + FCX_TICK;
    }
    if (peer->flags & FCX_PEER_UNCONNECTED && ep->base.attrs.connect_timeout >= 0)
        check_connect_timeout(ep, ext);
}

static void connected(struct fabctx_ep *ep, struct fcx_peer *peer)
{
    peer->flags &= (uint8_t)~FCX_PEER_UNCONNECTED;
    if (ep->base.transport->ops.peer_connected)
        ep->base.transport->ops.peer_connected(ep->base.transport);
}

int fcx_ep_after_contact(struct fabctx_ep *ep, uint32_t id, int result)
{
    struct fcx_peer *peer = &ep->base.peers.table[id];
    if (result >= 0 && peer->ext)
        fcx_ep_reset_refusals(peer->ext);
    if (result >= 0 && fcx_unlikely(peer->flags & FCX_PEER_UNCONNECTED))
        connected(ep, peer);
    else if (result == -ECONNRESET)
        fcx_ep_peer_unreachable(ep, id,
                                peer->flags & FCX_PEER_UNCONNECTED && peer->ext &&
                                        peer->ext->socket_hash && !peer->domain_id
                                    ? "nothing listens on its port, or no endpoint with this "
                                      "provider and these features"
                                    : "the provider cannot reach it");
    else if (result == -EAGAIN)
        on_refusal(ep, id);
    return result < 0 && peer->flags & FCX_PEER_FAILED ? fcx_ep_check_peer(ep, "cannot send", id)
                                                       : result;
}

void fcx_ep_probe_targets(struct fabctx_ep *ep, struct fcx_link *records, int64_t now)
{
    FCX_FOR_EACH (link, records) {
        const struct fcx_record *record = fcx_record_at(link);
        if (fcx_kind(record) == FCX_RECV || record->peer == FCX_NO_PEER ||
            record->state & FCX_NOT_DRAINED)
            continue;
        const struct fcx_peer *peer = &ep->base.peers.table[record->peer];
        if (!peer->pid || peer->flags & FCX_PEER_GONE)
            continue;
        struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, record->peer);
        if (ext && now >= ext->next_probe) {
            fcx_ep_probe_peer(ep, record->peer);
            ext->next_probe = now + FCX_TICK;
        }
    }
}
