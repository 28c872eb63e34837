/* Giving out the endpoint's address, and adding peers by theirs. */
#include "endpoint/private.h"

#include "core/error.h"
#include "core/options.h"
#include "endpoint/address.h"
#include "memory/domain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int copy_address(struct fabctx_ep *ep, bool native, void *buf, size_t *len)
{
    const struct fcx_transport *transport = ep->base.transport;
    if (!transport)
        return fcx_fail(-ESHUTDOWN, "a closed endpoint has no address");
    if (native)
        return fcx_copy_out("address", buf, len, transport->address, transport->address_len);

    struct fcx_address address = {
        .features = (uint16_t)ep->base.attrs.features,
        .local_setting = ep->settings.local_setting.value,
        .rank = ep->base.attrs.rank,
        .job = ep->settings.job,
        .host = ep->settings.host,
        .pid = (uint32_t)getpid(),
        .domain_id = ep->base.attrs.domain->id,
        .native = transport->address,
        .native_len = transport->address_len,
        .max_message = ep->settings.max_arrival,
        .token = ep->settings.token,
        .lost_tag_bits = transport->lost_tag_bits,
    };
    uint8_t bytes[FABCTX_ADDRESS_MAX];
    memcpy(address.wire, ep->base.attrs.fabric->wire, sizeof(address.wire));
    return fcx_copy_out("address", buf, len, bytes, fcx_address_encode(&address, bytes));
}

int fabctx_ep_address(struct fabctx_ep *ep, void *buf, size_t *len)
{
    return ep ? copy_address(ep, false, buf, len) : fcx_fail_null(__func__, "the endpoint");
}

int fabctx_ep_native_address(struct fabctx_ep *ep, void *buf, size_t *len)
{
    return ep ? copy_address(ep, true, buf, len) : fcx_fail_null(__func__, "the endpoint");
}

/* Decodes an address, and checks that the two endpoints can talk. */
static int read_address(const struct fabctx_ep *ep, const void *bytes, size_t len,
                        struct fcx_address *address)
{
    int status = fcx_address_decode(bytes, len, address);
    if (status)
        return status;
    if (strcmp(address->wire, ep->base.attrs.fabric->wire) != 0)
        return fcx_fail(-EPROTO,
                        "the address is for the provider %s, and this endpoint is on %s%s%s; "
                        "open both with the same provider and features",
                        address->wire, ep->base.attrs.fabric->wire,
                        *ep->base.attrs.fabric->skipped ? ", since " : "",
                        ep->base.attrs.fabric->skipped);
    if (address->job != ep->settings.job)
        return fcx_fail(-EPROTO, "the address belongs to another job; if the two should meet, "
                                 "give both the same `job` option or FABCTX_JOB");
    if (ep->settings.local_setting.variable && address->host == ep->settings.host &&
        address->local_setting != ep->settings.local_setting.value)
        return fcx_fail(-EPROTO,
                        "the peer is on this host but has another %s, which would corrupt "
                        "large messages; give both the same",
                        ep->settings.local_setting.variable);
    uint64_t differing = (address->features ^ ep->base.attrs.features) & FCX_RANKED_FEATURES;
    if (differing)
        return fcx_fail(-EPROTO,
                        "only one of the two endpoints has %s; open both with it, or neither",
                        fcx_feature_name(differing));
    return 0;
}

/* Between tags of different widths only tagged messages are sure to work: a provider may mark its
 * other messages in the bits above the tag, as psm2 does. */
static int check_tag_width(const struct fabctx_ep *ep, const struct fcx_address *address)
{
    const uint64_t beyond_plain = FABCTX_AM | FABCTX_DEVICE | FABCTX_RMA;
    if (address->lost_tag_bits == ep->base.transport->lost_tag_bits ||
        !(ep->base.attrs.features & address->features & beyond_plain))
        return 0;
    return fcx_fail(-EPROTO, "the peer's tags on %s have another width%s",
                    ep->base.attrs.fabric->provider,
                    fcx_advice_text(ep->base.transport->advice.tag_width));
}

/* All that may refuse a peer before the transport has its address. */
static int check_peer_fits(struct fabctx_ep *ep, const struct fcx_address *address, fabctx_peer *id)
{
    if (ep->base.core.closing)
        return fcx_fail(-ESHUTDOWN, "no peer can be added once closing has begun");
    if (ep->base.peers.ranked) {
        if (address->rank >= ep->base.attrs.tags.rank_limit)
            return fcx_fail(-EINVAL, "the peer's rank is %" PRIu32 "; ranks must be below %u",
                            address->rank, ep->base.attrs.tags.rank_limit);
        fabctx_peer holder = fcx_peers_by_rank(&ep->base.peers, address->rank);
        if (holder != FABCTX_PEER_ANY) {
            *id = holder;
            return fcx_fail(-EEXIST,
                            "peer %" PRIu64 " has rank %" PRIu32 " already; "
                            "give each endpoint its own `rank` at open, and add it once",
                            holder, address->rank);
        }
    }
    struct fcx_transport *transport = ep->base.transport;
    bool isolated = ep->settings.host && address->host && address->host != ep->settings.host &&
                    fcx_same_kernel(ep->settings.host, address->host);
    return isolated && transport->ops.peer_isolated
               ? transport->ops.peer_isolated(transport, address->native, address->native_len)
               : 0;
}

/* Gives the peer a number, but no handle yet. */
static int insert_peer(struct fabctx_ep *ep, const struct fcx_address *address, fabctx_peer *id)
{
    int status = check_peer_fits(ep, address, id);
    if (!status)
        status = check_tag_width(ep, address);
    if (!status)
        status = fcx_peers_reserve(&ep->base.peers);
    if (status)
        return status;
    struct fcx_peer peer = {
        .rank = address->rank,
        .pid = ep->settings.host && address->host == ep->settings.host ? address->pid : 0,
        .domain_id = address->domain_id,
        .token = address->token,
        .flags = FCX_PEER_UNCONNECTED,
    };
    if (address->lost_tag_bits > ep->base.transport->lost_tag_bits)
        peer.flags |= FCX_PEER_NARROW_TAGS;
    uint32_t inserted = fcx_peers_insert(&ep->base.peers, &peer);
    if (address->max_message && address->max_message != ep->settings.max_arrival) {
        struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, inserted);
        if (!ext) {
            fcx_peers_withdraw(&ep->base.peers, inserted);
            return -ENOMEM;
        }
        ext->max_message = address->max_message;
        fcx_ep_limit_fast_sends(ep, ext->max_message);
    }
    *id = inserted;
    return 0;
}

static void notify_layers(struct fabctx_ep *ep, uint32_t id)
{
    FCX_FOR_EACH_LAYER (layer, ep, peer_added)
        layer->class->peer_added(layer, id);
}

static int add_locked(struct fabctx_ep *ep, const struct fcx_address *address, fabctx_peer *id)
{
    fabctx_peer inserted = FABCTX_PEER_ANY;
    /* A receive that named a removed peer must not match the one that takes its rank. */
    fcx_ep_finish_removals(ep);
    int status = insert_peer(ep, address, &inserted);
    if (status == -EEXIST)
        *id = inserted;
    if (status)
        return status;
    status =
        ep->base.transport->ops.peer_add(ep->base.transport, address->native, address->native_len,
                                         &ep->base.peers.table[inserted].handle);
    if (status) {
        fcx_peers_withdraw(&ep->base.peers, (uint32_t)inserted);
        return status;
    }
    *id = inserted;
    notify_layers(ep, (uint32_t)inserted);
    return 0;
}

static int add(struct fabctx_ep *ep, const struct fcx_address *address, fabctx_peer *id)
{
    fcx_lock(&ep->base.core);
    return fcx_end_call(&ep->base.core, add_locked(ep, address, id));
}

static int insert_all(struct fabctx_ep *ep, const uint8_t *addresses, size_t count, size_t size,
                      struct fcx_native_peer *natives)
{
    for (size_t rank = 0; rank < count; rank++) {
        struct fcx_address address;
        fabctx_peer id;
        int status = read_address(ep, addresses + rank * size, size, &address);
        if (!status)
            status = insert_peer(ep, &address, &id);
        if (status)
            return fcx_fail(status, "cannot add rank %zu: %s", rank, fabctx_last_error());
        natives[rank] = (struct fcx_native_peer){address.native, address.native_len, 0};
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
    for (uint32_t id = 0; !status && id < count; id++)
        notify_layers(ep, id);
    free(natives);
    return fcx_end_call(&ep->base.core, status);
}

int fabctx_peer_add(struct fabctx_ep *ep, const void *bytes, size_t len, fabctx_peer *peer)
{
    if (!ep || !peer)
        return fcx_fail_null(__func__, ep ? "the result" : "the endpoint");
    struct fcx_address address;
    int status = read_address(ep, bytes, len, &address);
    return status ? status : add(ep, &address, peer);
}

int fabctx_peer_add_native(struct fabctx_ep *ep, const void *bytes, size_t len, uint32_t rank,
                           fabctx_peer *peer)
{
    if (!ep || !bytes || !peer)
        return fcx_fail_null(__func__, !ep ? "the endpoint" : bytes ? "the result" : "the address");
    if (ep->base.attrs.features & FABCTX_DEVICE)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: with FABCTX_DEVICE every peer must use fabctx; open a second "
                        "endpoint without it for this one",
                        __func__);
    if (ep->settings.local_setting.defaulted)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: fabctx's default for %s differs from the provider's, and a mismatch "
                        "corrupts large messages; set it to the same value in both programs",
                        __func__, ep->settings.local_setting.variable);
    return add(ep, &(struct fcx_address){.rank = rank, .native = bytes, .native_len = len}, peer);
}
