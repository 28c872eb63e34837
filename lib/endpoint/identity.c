/* Who is who: the endpoint's own address and name, whether it can talk to another, and finding
 * peers. */
#include "endpoint/private.h"

#include "core/error.h"
#include "core/options.h"
#include "memory/domain.h"

#include <string.h>
#include <unistd.h>

size_t fcx_ep_write_address(const struct fabctx_ep *ep, uint8_t bytes[FABCTX_ADDRESS_MAX])
{
    const struct fcx_transport *transport = ep->base.transport;
    struct fcx_address address = {
        .features = (uint16_t)ep->base.attrs.features,
        .local_setting = ep->settings.local_setting.value,
        .setting_in_effect = ep->settings.local_setting.in_effect,
        .rank = ep->base.attrs.rank,
        .job = ep->base.attrs.job,
        .host = ep->settings.host,
        .pid = (uint32_t)getpid(),
        .domain_id = ep->base.attrs.domain->id,
        .native = transport->address,
        .native_len = transport->address_len,
        .max_message = ep->settings.max_arrival,
        .token = ep->settings.token,
        .lost_tag_bits = transport->lost_tag_bits,
        .incarnation = ep->base.attrs.incarnation,
        .socket_hash = ep->base.attrs.socket_hash,
        .channel_version = ep->settings.channel_version,
    };
    memcpy(address.wire, ep->base.attrs.fabric->wire, sizeof(address.wire));
    FCX_FOR_EACH_LAYER (layer, ep, describe)
        layer->class->describe(layer, &address);
    return fcx_address_encode(&address, bytes);
}

static int check_open(const struct fabctx_ep *ep, const char *call)
{
    if (!ep)
        return fcx_fail_null(call, "the endpoint");
    return ep->base.transport ? 0 : fcx_fail(-ESHUTDOWN, "a closed endpoint has no address");
}

int fabctx_ep_address(struct fabctx_ep *ep, void *buf, size_t *len)
{
    uint8_t bytes[FABCTX_ADDRESS_MAX];
    int status = check_open(ep, __func__);
    return status ? status
                  : fcx_copy_out("address", buf, len, bytes, fcx_ep_write_address(ep, bytes));
}

int fabctx_ep_native_address(struct fabctx_ep *ep, void *buf, size_t *len)
{
    int status = check_open(ep, __func__);
    return status ? status
                  : fcx_copy_out("address", buf, len, ep->base.transport->address,
                                 ep->base.transport->address_len);
}

int fabctx_ep_name(struct fabctx_ep *ep, char *text, size_t *len)
{
    uint8_t bytes[FABCTX_ADDRESS_MAX];
    char name[FABCTX_NAME_MAX];
    int status = check_open(ep, __func__);
    if (status)
        return status;
    return fcx_copy_out("name", text, len, name,
                        fcx_name_encode(bytes, fcx_ep_write_address(ep, bytes), name));
}

/* Between tags of different widths only tagged messages are sure to work: a provider may mark its
 * other messages in the bits above the tag, as psm2 does. */
static int check_tag_width(const struct fabctx_ep *ep, const struct fcx_address *address)
{
    const uint64_t beyond_plain = FABCTX_AM | FABCTX_RMA | FABCTX_MATCH;
    if (address->lost_tag_bits == ep->settings.lost_tag_bits ||
        !(ep->base.attrs.features & address->features & beyond_plain))
        return 0;
    return fcx_fail(-EPROTO, "the peer's tags on %s have another width%s",
                    ep->base.attrs.fabric->provider,
                    fcx_advice_text(ep->settings.tag_width_advice));
}

int fcx_ep_check_address(const struct fabctx_ep *ep, const struct fcx_address *address)
{
    /* These come first, since they may also give the two another wire. */
    uint64_t differing = address->features ^ ep->base.attrs.features;
    if (differing & FABCTX_MATCH && address->features & ep->base.attrs.features & FABCTX_DEVICE)
        return fcx_fail(-EPROTO, "the peer has an earlier protocol for GPU messages; with "
                                 "FABCTX_DEVICE, run the same fabctx release on both sides");
    if (differing & FABCTX_MATCH && !(differing & FABCTX_DEVICE))
        return fcx_fail(-EPROTO, "only one of the two endpoints has FABCTX_MATCH; open both with "
                                 "it, or neither, and give both the same FABCTX_MATCHING");
    if (strcmp(address->wire, ep->base.attrs.fabric->wire) != 0)
        return fcx_fail(-EPROTO,
                        "the address is for the provider %s, and this endpoint is on %s%s%s; "
                        "open both with the same provider and features",
                        address->wire, ep->base.attrs.fabric->wire,
                        *ep->base.attrs.fabric->skipped ? ", since " : "",
                        ep->base.attrs.fabric->skipped);
    if (address->job != ep->base.attrs.job)
        return fcx_fail(-EPROTO, "the address belongs to another job; if the two should meet, "
                                 "give both the same `job` option or FABCTX_JOB");
    if (ep->settings.local_setting.variable && address->host == ep->settings.host &&
        (address->setting_in_effect
             ? address->setting_in_effect != ep->settings.local_setting.in_effect
             : address->local_setting != ep->settings.local_setting.value))
        return fcx_fail(-EPROTO,
                        "the peer is on this host but has another %s, which would corrupt large "
                        "messages; give both the same, and the same build of the provider",
                        ep->settings.local_setting.variable);
    if (differing & FCX_RANKED_FEATURES)
        return fcx_fail(-EPROTO,
                        "only one of the two endpoints has %s; open both with it, or neither",
                        fcx_feature_name(differing & FCX_RANKED_FEATURES));
    if (address->channel_version != ep->settings.channel_version)
        return fcx_fail(
            -EPROTO,
            "the peer has channel version %u, and this library has version %u; with "
            "FABCTX_AM, FABCTX_DEVICE or FABCTX_MATCH, run the same fabctx release on both sides",
            address->channel_version, ep->settings.channel_version);
    return check_tag_width(ep, address);
}

static int lookup_port(struct fabctx_ep *ep, const char *text, fabctx_peer *peer)
{
    struct fcx_host_addresses found;
    if (!ep->base.attrs.fabric->has_ports)
        return fcx_fail(
            -EOPNOTSUPP,
            "\"%.40s\" is taken for a host:port, and %s has no ports; use a provider over IP, or "
            "the name from fabctx_ep_name",
            text, ep->base.attrs.fabric->provider);
    if (ep->base.attrs.features & FABCTX_SOURCE && !ep->settings.channel_version)
        return fcx_fail(-EOPNOTSUPP,
                        "with FABCTX_SOURCE, a peer can be found by its port only if both "
                        "endpoints also have FABCTX_AM; add that, or use its name");
    int status = fcx_host_port_resolve(text, &found);
    if (status)
        return status;
    if (!fcx_port_of(&found.list[0]))
        return fcx_fail(-EINVAL, "nothing listens on port 0; pass the `listen` that the peer's "
                                 "fabctx_ep_query gives");
    if (fcx_host_is_wildcard(&found.list[0]))
        return fcx_fail(-EINVAL,
                        "\"%.40s\" names no host, and serves only for listening; pass the `listen` "
                        "that the peer's fabctx_ep_query gives",
                        text);
    status = fcx_ep_add_socket(ep, &found.list[0], peer);
    return status == -EAFNOSUPPORT && found.count > 1 ? fcx_ep_add_socket(ep, &found.list[1], peer)
                                                      : status;
}

int fabctx_peer_lookup(struct fabctx_ep *ep, const char *name, fabctx_peer *peer)
{
    char text[FABCTX_NAME_MAX];
    uint8_t address[FABCTX_ADDRESS_MAX];
    size_t len;
    if (!ep || !name || !peer)
        return fcx_fail_null(__func__, !ep ? "the endpoint" : name ? "the result" : "the name");
    int status = fcx_setting_text(name, NULL, text, sizeof(text));
    if (status)
        return status;
    if (strchr(text, ':'))
        return lookup_port(ep, text, peer);
    status = fcx_name_decode(text, address, &len);
    return status ? status : fcx_ep_add(ep, address, len, FCX_LOOKED_UP, peer);
}

static int find_locked(struct fabctx_ep *ep, uint64_t incarnation, fabctx_peer *peer)
{
    int status = fcx_peers_want_index(&ep->base.peers, FCX_BY_INCARNATION);
    if (status)
        return status;
    fabctx_peer found = fcx_peers_search(&ep->base.peers, FCX_BY_INCARNATION, incarnation);
    if (found == FABCTX_PEER_ANY)
        return fcx_fail(-ENOENT, "fabctx_peer_find: no peer has this address");
    *peer = found;
    return 0;
}

int fabctx_peer_find(struct fabctx_ep *ep, const void *bytes, size_t len, fabctx_peer *peer)
{
    struct fcx_address address;
    if (!ep || !peer)
        return fcx_fail_null(__func__, ep ? "the result" : "the endpoint");
    int status = fcx_address_decode(bytes, len, &address);
    if (status)
        return status;
    fcx_lock(&ep->base.core);
    status = find_locked(ep, address.incarnation, peer);
    fcx_unlock(&ep->base.core);
    return status;
}

static int set_data_locked(struct fabctx_ep *ep, fabctx_peer peer, void *data)
{
    if (fcx_ep_check_peer(ep, "fabctx_peer_set_data", peer) == -ENOENT)
        return -ENOENT;
    struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, (uint32_t)peer);
    if (!ext)
        return -ENOMEM;
    ext->data = data;
    return 0;
}

int fabctx_peer_set_data(struct fabctx_ep *ep, fabctx_peer peer, void *data)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    fcx_lock(&ep->base.core);
    int status = set_data_locked(ep, peer, data);
    fcx_unlock(&ep->base.core);
    return status;
}

void *fabctx_peer_data(struct fabctx_ep *ep, fabctx_peer id)
{
    if (!ep)
        return NULL;
    fcx_lock(&ep->base.core);
    const struct fcx_peer *peer = id < ep->base.peers.count ? &ep->base.peers.table[id] : NULL;
    void *data = peer && peer->ext && !(peer->flags & FCX_PEER_REMOVED) ? peer->ext->data : NULL;
    fcx_unlock(&ep->base.core);
    return data;
}
