/* Adding peers. */
#include "endpoint/private.h"

#include "core/error.h"
#include "core/options.h"

#include <inttypes.h>
#include <stdlib.h>

/* Each arrival looks for this many local peers' processes. A busy server then finds its dead
 * clients faster than new ones come. */
#define PROBES_PER_ARRIVAL 2

/* A peer that is about to be added. */
struct newcomer {
    struct fcx_address address;
    enum fcx_peer_origin origin;
    const union fcx_socket_address *socket; /* if that is all that is known of it */
};

static int read_address(const struct fabctx_ep *ep, const void *bytes, size_t len,
                        struct fcx_address *address)
{
    int status = fcx_address_decode(bytes, len, address);
    return status ? status : fcx_ep_check_address(ep, address);
}

int fcx_ep_check_isolation(const struct fabctx_ep *ep, const struct fcx_address *address)
{
    struct fcx_transport *transport = ep->base.transport;
    bool isolated = ep->settings.host && address->host && address->host != ep->settings.host &&
                    fcx_same_kernel(ep->settings.host, address->host);
    return isolated && transport->ops.peer_isolated
               ? transport->ops.peer_isolated(transport, address->native, address->native_len)
               : 0;
}

struct fcx_peer fcx_ep_peer_at(const struct fabctx_ep *ep, const struct fcx_address *address)
{
    bool narrow = address->lost_tag_bits > ep->settings.lost_tag_bits;
    return (struct fcx_peer){
        .rank = address->rank,
        .pid = ep->settings.host && address->host == ep->settings.host ? address->pid : 0,
        .domain_id = address->domain_id,
        .token = address->token,
        .flags = FCX_PEER_UNCONNECTED | (narrow ? FCX_PEER_NARROW_TAGS : 0),
    };
}

static fabctx_peer find_same(const struct fabctx_ep *ep, const struct newcomer *newcomer)
{
    const struct fcx_peers *peers = &ep->base.peers;
    if (!newcomer->socket)
        return newcomer->address.incarnation
                   ? fcx_peers_search(peers, FCX_BY_INCARNATION, newcomer->address.incarnation)
                   : FABCTX_PEER_ANY;
    for (size_t id = 0; id < peers->count; id++)
        if (peers->table[id].ext && !(peers->table[id].flags & FCX_PEER_REMOVED) &&
            peers->table[id].ext->socket_hash == newcomer->address.socket_hash)
            return id;
    return FABCTX_PEER_ANY;
}

/* With -EEXIST it sets `*holder`. */
static int check_unique(const struct fabctx_ep *ep, const struct newcomer *newcomer,
                        fabctx_peer *holder)
{
    bool ranked = ep->base.attrs.features & FCX_RANKED_FEATURES;
    uint32_t rank = ranked ? newcomer->address.rank : FABCTX_RANK_NONE;
    if (!ranked && !ep->settings.channel_version)
        return 0;
    if (rank >= ep->base.attrs.tags.rank_limit &&
        (rank != FABCTX_RANK_NONE || !ep->settings.channel_version))
        return fcx_fail(-EINVAL, "the peer's rank is %" PRIu32 "; ranks must be below %u", rank,
                        ep->base.attrs.tags.rank_limit);
    *holder = rank == FABCTX_RANK_NONE ? FABCTX_PEER_ANY : fcx_peers_by_rank(&ep->base.peers, rank);
    if (*holder != FABCTX_PEER_ANY)
        return fcx_fail(-EEXIST,
                        "peer %" PRIu64 " has rank %" PRIu32 " already; give each endpoint its own "
                        "`rank` at open, or FABCTX_RANK_NONE, and add it once",
                        *holder, rank);
    /* One may arrive again before the user has removed it, or through a second host:port. */
    *holder = newcomer->origin == FCX_ARRIVED ? FABCTX_PEER_ANY : find_same(ep, newcomer);
    if (*holder == FABCTX_PEER_ANY)
        return 0;
    return fcx_fail(-EEXIST, "peer %" PRIu64 " has this %s already%s", *holder,
                    newcomer->socket ? "host and port" : "address",
                    ep->base.peers.table[*holder].flags & FCX_PEER_FAILED
                        ? ", and has failed; remove it first"
                        : "; use that number, or remove it first");
}

/* Aliases come in turn from the upper half of the ranks, so one is not used again for millions of
 * peers, and a message that a former peer has left behind names nobody. */
static uint32_t next_alias(struct fabctx_ep *ep)
{
    uint32_t half = ep->base.attrs.tags.rank_limit / 2;
    do
        ep->last_alias = half + (ep->last_alias + 1) % half;
    while (fcx_peers_by_rank(&ep->base.peers, ep->last_alias) != FABCTX_PEER_ANY);
    return ep->last_alias;
}

static unsigned introduction_flags(const struct fabctx_ep *ep, const struct newcomer *newcomer)
{
    if (!ep->settings.channel_version || !(newcomer->address.domain_id || newcomer->socket))
        return 0;
    if (newcomer->origin == FCX_ARRIVED)
        return FCX_PEER_UNACCEPTED;
    if (newcomer->origin == FCX_LOOKED_UP || ep->base.attrs.rank == FABCTX_RANK_NONE)
        return FCX_PEER_UNINTRODUCED | FCX_PEER_UNACCEPTED;
    return newcomer->origin == FCX_ADDED ? FCX_PEER_UNINTRODUCED : 0;
}

static int keep_max_message(struct fabctx_ep *ep, uint32_t id, const struct fcx_address *address)
{
    if (!address->max_message || address->max_message == ep->settings.max_arrival)
        return 0;
    struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, id);
    if (!ext)
        return -ENOMEM;
    ext->max_message = address->max_message;
    fcx_ep_limit_fast_sends(ep, ext->max_message);
    return 0;
}

static int keep_socket(struct fabctx_ep *ep, uint32_t id, const struct fcx_address *address)
{
    struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, id);
    if (!ext)
        return -ENOMEM;
    ext->socket_hash = address->socket_hash;
    return 0;
}

/* Gives the peer a number, but no handle yet. */
static int insert_peer(struct fabctx_ep *ep, const struct newcomer *newcomer, fabctx_peer *id)
{
    const struct fcx_address *address = &newcomer->address;
    struct fcx_peers *peers = &ep->base.peers;
    if (ep->base.core.closing)
        return fcx_fail(-ESHUTDOWN, "no peer can be added once closing has begun");
    int status = check_unique(ep, newcomer, id);
    if (!status)
        status = fcx_ep_check_isolation(ep, address);
    if (!status)
        status = fcx_peers_reserve(peers);
    if (status)
        return status;
    struct fcx_peer peer = fcx_ep_peer_at(ep, address);
    peer.flags |= introduction_flags(ep, newcomer);
    if (peer.rank == FABCTX_RANK_NONE && ep->base.attrs.tags.envelope_mask)
        peer.rank = next_alias(ep);
    *id = fcx_peers_insert(peers, &peer,
                           newcomer->socket ? address->socket_hash : address->incarnation);
    status = keep_max_message(ep, (uint32_t)*id, address);
    if (!status && address->socket_hash && newcomer->origin != FCX_OF_JOB)
        status = keep_socket(ep, (uint32_t)*id, address);
    if (status)
        fcx_peers_withdraw(peers, (uint32_t)*id);
    return status;
}

static int notify_layers(struct fabctx_ep *ep, uint32_t id, const struct newcomer *newcomer)
{
    int status = 0;
    FCX_FOR_EACH_LAYER (layer, ep, meet)
        status = layer->class->meet(layer, id, &newcomer->address, newcomer->origin);
    if (status)
        return status;
    fcx_ep_log_peer(ep, FABCTX_LOG_DEBUG, id, "is added", "");
    FCX_FOR_EACH_LAYER (layer, ep, peer_added)
        layer->class->peer_added(layer, id);
    return 0;
}

static int add_locked(struct fabctx_ep *ep, const struct newcomer *newcomer, fabctx_peer *id)
{
    struct fcx_transport *transport = ep->base.transport;
    fabctx_peer inserted = FABCTX_PEER_ANY;
    /* A receive that named a removed peer must not match the one that takes its rank. */
    fcx_ep_finish_removals(ep);
    int status = insert_peer(ep, newcomer, &inserted);
    if (status == -EEXIST)
        *id = inserted;
    if (status)
        return status;
    uint64_t *handle = &ep->base.peers.table[inserted].handle;
    status = newcomer->socket ? transport->ops.peer_add_socket(transport, newcomer->socket, handle)
                              : transport->ops.peer_add(transport, newcomer->address.native,
                                                        newcomer->address.native_len, handle);
    if (!status) {
        status = notify_layers(ep, (uint32_t)inserted, newcomer);
        if (status)
            transport->ops.peer_remove(transport, *handle);
    }
    if (status)
        fcx_peers_withdraw(&ep->base.peers, (uint32_t)inserted);
    else
        *id = inserted;
    return status;
}

static int add(struct fabctx_ep *ep, const struct newcomer *newcomer, fabctx_peer *id)
{
    fcx_lock(&ep->base.core);
    return fcx_end_call(&ep->base.core, add_locked(ep, newcomer, id));
}

int fcx_ep_add(struct fabctx_ep *ep, const void *bytes, size_t len, enum fcx_peer_origin origin,
               fabctx_peer *id)
{
    struct newcomer newcomer = {.origin = origin};
    int status = read_address(ep, bytes, len, &newcomer.address);
    return status ? status : add(ep, &newcomer, id);
}

int fcx_ep_add_socket(struct fabctx_ep *ep, const union fcx_socket_address *socket, fabctx_peer *id)
{
    struct newcomer newcomer = {
        .address = {.rank = FABCTX_RANK_NONE, .socket_hash = fcx_host_port_hash(socket)},
        .origin = FCX_LOOKED_UP,
        .socket = socket};
    return add(ep, &newcomer, id);
}

int fcx_ep_admit(struct fabctx_ep *ep, const struct fcx_address *address, fabctx_peer *id)
{
    fcx_ep_probe_local_peers(ep, PROBES_PER_ARRIVAL);
    fabctx_peer earlier =
        fcx_peers_search(&ep->base.peers, FCX_BY_INCARNATION, address->incarnation);
    int status = add_locked(ep, &(struct newcomer){.address = *address, .origin = FCX_ARRIVED}, id);
    /* From now on its address finds the new number. */
    if (!status && earlier != FABCTX_PEER_ANY)
        fcx_peers_set_incarnation(&ep->base.peers, (uint32_t)earlier, 0);
    return status;
}

int fcx_ep_identify(struct fabctx_ep *ep, uint32_t id, const struct fcx_address *address)
{
    int status = fcx_peers_reserve(&ep->base.peers);
    if (!status)
        status = keep_max_message(ep, id, address);
    if (status)
        return status;
    struct fcx_peer *peer = &ep->base.peers.table[id], told = fcx_ep_peer_at(ep, address);
    peer->pid = told.pid;
    peer->domain_id = told.domain_id;
    peer->token = told.token;
    fcx_peers_set_incarnation(&ep->base.peers, id, address->incarnation);
    return 0;
}

static int insert_all(struct fabctx_ep *ep, const uint8_t *addresses, size_t count, size_t size,
                      struct fcx_native_peer *natives)
{
    for (size_t rank = 0; rank < count; rank++) {
        struct newcomer newcomer = {.origin = FCX_OF_JOB};
        fabctx_peer id;
        int status = read_address(ep, addresses + rank * size, size, &newcomer.address);
        if (!status)
            status = insert_peer(ep, &newcomer, &id);
        if (status)
            return fcx_fail(status, "cannot add rank %zu: %s", rank, fabctx_last_error());
        natives[rank] =
            (struct fcx_native_peer){newcomer.address.native, newcomer.address.native_len, 0};
    }
    return 0;
}

static int get_handles(struct fcx_transport *transport, struct fcx_native_peer *natives,
                       size_t count)
{
    if (transport->ops.peer_add_all)
        return transport->ops.peer_add_all(transport, natives, count);
    for (size_t rank = 0; rank < count; rank++) {
        struct fcx_native_peer *peer = &natives[rank];
        int status = transport->ops.peer_add(transport, peer->address, peer->len, &peer->handle);
        if (status)
            return fcx_fail(status, "cannot add rank %zu: %s", rank, fabctx_last_error());
    }
    return 0;
}

int fcx_ep_add_all(struct fabctx_ep *ep, const uint8_t *addresses, size_t count, size_t size)
{
    struct fcx_native_peer *natives = calloc(count, sizeof(*natives));
    if (!natives)
        return fcx_fail_memory("the ranks' addresses");
    fcx_lock(&ep->base.core);
    int status = insert_all(ep, addresses, count, size, natives);
    if (!status)
        status = get_handles(ep->base.transport, natives, count);
    for (uint32_t id = 0; status && id < ep->base.peers.count; id++)
        fcx_peers_withdraw(&ep->base.peers, id);
    for (uint32_t id = 0; !status && id < count; id++)
        ep->base.peers.table[id].handle = natives[id].handle;
    for (uint32_t id = 0; !status && id < count; id++) {
        struct newcomer newcomer = {.origin = FCX_OF_JOB};
        fcx_address_decode(addresses + id * size, size, &newcomer.address);
        status = notify_layers(ep, id, &newcomer);
    }
    free(natives);
    return fcx_end_call(&ep->base.core, status);
}

int fabctx_peer_add(struct fabctx_ep *ep, const void *bytes, size_t len, fabctx_peer *peer)
{
    if (!ep || !peer)
        return fcx_fail_null(__func__, ep ? "the result" : "the endpoint");
    return fcx_ep_add(ep, bytes, len, FCX_ADDED, peer);
}

int fabctx_peer_add_native(struct fabctx_ep *ep, const void *bytes, size_t len, uint32_t rank,
                           fabctx_peer *peer)
{
    if (!ep || !bytes || !peer)
        return fcx_fail_null(__func__, !ep ? "the endpoint" : bytes ? "the result" : "the address");
    uint64_t barring = ep->base.attrs.features & (FABCTX_DEVICE | FABCTX_MATCH);
    if (barring)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: with %s every peer must use fabctx; open a second "
                        "endpoint without it for this one",
                        __func__, fcx_feature_name(barring));
    if (ep->settings.local_setting.defaulted)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: fabctx's default for %s differs from the provider's, and a mismatch "
                        "corrupts large messages; set it to the same value in both programs",
                        __func__, ep->settings.local_setting.variable);
    if (ep->base.attrs.features & FABCTX_SOURCE &&
        (rank == FABCTX_RANK_NONE || ep->base.attrs.rank == FABCTX_RANK_NONE))
        return fcx_fail(
            -EINVAL,
            "%s: with FABCTX_SOURCE, a peer that does not use fabctx needs a rank on both sides",
            __func__);
    return add(ep,
               &(struct newcomer){.address = {.rank = rank, .native = bytes, .native_len = len}},
               peer);
}
