/* Imported keys, and the peers that they belong to. */
#include "rma/rma.h"

#include "core/error.h"
#include "memory/key.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static struct fcx_rma *from_layer(struct fcx_layer *layer)
{
    return (struct fcx_rma *)layer;
}

static struct fcx_rma_peer *hold_peer(struct fcx_rma *rma, uint32_t id)
{
    struct fcx_rma_peer *peer = fcx_ep_peer_slot(rma->ep, id, FCX_RMA_SLOT);
    if (!peer) {
        peer = fcx_ep_create_peer_slot(rma->ep, id, FCX_RMA_SLOT, sizeof(*peer), "an imported key");
        if (!peer)
            return NULL;
        *peer = (struct fcx_rma_peer){.id = id,
                                      .references = 1,
                                      .ep = rma->ep,
                                      .flush_key.handle = fcx_ep_peer(rma->ep, id)->handle};
        fcx_list_init(&peer->active);
        fcx_list_init(&peer->parts);
        fcx_list_append(&rma->peers, &peer->link);
    }
    peer->references++;
    return peer;
}

void fcx_rma_peer_drop(struct fcx_rma *rma, struct fcx_rma_peer *peer)
{
    if (--peer->references)
        return;
    fcx_list_remove(&peer->link);
    fcx_list_remove(&peer->active);
    fcx_ep_clear_peer_slot(rma->ep, peer->id, FCX_RMA_SLOT);
    free(peer);
}

static int check_key(const struct fabctx_ep *ep, fabctx_peer id, const struct fcx_key *key)
{
    uint32_t owner = fcx_ep_peer(ep, id)->domain_id;
    if (strcmp(key->wire, fcx_ep_attrs(ep)->fabric->wire) != 0)
        return fcx_fail(-EPROTO,
                        "the key is for the provider %s, and this endpoint is on %s; "
                        "export it from the peer's own domain",
                        key->wire, fcx_ep_attrs(ep)->fabric->wire);
    /* A peer that was added by its native address has an adopted domain, whose id is 0. */
    if (owner && key->domain_id != owner)
        return fcx_fail(-EINVAL,
                        "the key was not exported by peer %" PRIu64
                        "; import it for the peer that made it",
                        id);
    return 0;
}

static int import_keys(struct fabctx_remote *remote, uint64_t handle, const struct fcx_key *key)
{
    struct fcx_transport *transport = fcx_ep_transport(remote->ep);
    int status = transport->ops.key_import(transport, handle, key->native, key->native_len,
                                           key->offset, &remote->rkey);
    remote->rkey.region_id = key->region_id;
    remote->rkey.revocable = key->access & FABCTX_MEM_UNCACHED;
    if (status || !key->guard_value)
        return status;
    status = transport->ops.key_import(transport, handle, key->guard_native, key->guard_native_len,
                                       key->guard_offset, &remote->guard);
    if (status)
        transport->ops.key_release(transport, &remote->rkey);
    return status;
}

static void release_keys(struct fabctx_remote *remote)
{
    struct fcx_transport *transport = fcx_ep_transport(remote->ep);
    if (!remote->staged_only)
        transport->ops.key_release(transport, &remote->rkey);
    if (remote->guard_value)
        transport->ops.key_release(transport, &remote->guard);
}

static int import_locked(struct fabctx_ep *ep, fabctx_peer id, const struct fcx_key *key,
                         struct fabctx_remote **imported)
{
    if (fcx_ep_core(ep)->closing)
        return fcx_fail(-ESHUTDOWN, "no key can be imported once closing has begun");
    int status = fcx_ep_check_peer(ep, "fabctx_remote_import", id);
    if (!status)
        status = check_key(ep, id, key);
    if (status)
        return status;
    struct fabctx_remote *remote = malloc(sizeof(*remote));
    struct fcx_rma_peer *peer = remote ? hold_peer(fcx_rma_of(ep), (uint32_t)id) : NULL;
    if (!peer) {
        free(remote);
        return fcx_fail_memory("an imported key");
    }
    *remote = (struct fabctx_remote){
        .ep = ep,
        .len = key->len,
        .addr = key->addr,
        .access = key->access,
        .fast_access = key->access & (FABCTX_MEM_UNCACHED | FCX_KEY_STAGED_ONLY) ? 0 : key->access,
        .staging_id = key->staging_id,
        .staged_only = key->access & FCX_KEY_STAGED_ONLY,
        .guard_value = key->guard_value,
        .references = 1,
        .peer = peer};
    status = remote->staged_only ? 0 : import_keys(remote, fcx_ep_peer(ep, id)->handle, key);
    if (status) {
        fcx_rma_peer_drop(fcx_rma_of(ep), peer);
        free(remote);
        return status;
    }
    if (!remote->staged_only)
        peer->flush_key = remote->rkey;
    fcx_list_append(&fcx_rma_of(ep)->remotes, &remote->link);
    *imported = remote;
    return 0;
}

int fabctx_remote_import(struct fabctx_ep *ep, fabctx_peer peer, const void *bytes, size_t len,
                         struct fabctx_remote **remote)
{
    struct fcx_key key;
    if (!remote)
        return fcx_fail_null(__func__, "the result");
    *remote = NULL;
    int status = fcx_ep_require(ep, __func__, FABCTX_RMA);
    if (!status)
        status = fcx_key_decode(bytes, len, &key);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    return fcx_end_call(fcx_ep_core(ep), import_locked(ep, peer, &key, remote));
}

void fcx_remote_drop(struct fabctx_remote *remote)
{
    struct fabctx_ep *ep = remote->ep;
    if (--remote->references)
        return;
    if (fcx_ep_transport(ep))
        release_keys(remote);
    fcx_list_remove(&remote->link);
    fcx_rma_peer_drop(fcx_rma_of(ep), remote->peer);
    free(remote);
}

void fcx_remote_note_release(struct fabctx_remote *remote, const struct fcx_record *record)
{
    remote->released = true;
    fcx_describe(0, "the %s \"%s\" came too late: the peer has released the registration",
                 fcx_kind_name(record->state), fcx_record_name(record));
}

void fabctx_remote_release(struct fabctx_remote *remote)
{
    struct fabctx_ep *ep = remote ? remote->ep : NULL;
    if (!ep) {
        free(remote);
        return;
    }
    fcx_lock(fcx_ep_core(ep));
    fcx_remote_drop(remote);
    fcx_unlock(fcx_ep_core(ep));
}

size_t fabctx_remote_size(const struct fabctx_remote *remote)
{
    return remote ? remote->len : 0;
}

static void peer_gone(struct fcx_layer *layer, uint32_t id)
{
    struct fcx_rma *rma = from_layer(layer);
    const struct fcx_peer *peer = fcx_ep_peer(rma->ep, id);
    struct fcx_rma_peer *state = fcx_ep_peer_slot(rma->ep, id, FCX_RMA_SLOT);
    if (!state)
        return;
    struct fcx_transport *transport = fcx_ep_transport(rma->ep);
    if (!fcx_rma_is_idle(state) && transport && transport->ops.peer_abandoned)
        transport->ops.peer_abandoned(transport, peer->handle);
    fcx_flush_abandon(state);
    if (peer->flags & FCX_PEER_REMOVED) {
        fcx_list_detach(&state->active);
        fcx_rma_peer_drop(rma, state);
    }
}

static void before_transport_close(struct fcx_layer *layer)
{
    FCX_FOR_EACH (link, &from_layer(layer)->remotes)
        release_keys(fabctx_container_of(link, struct fabctx_remote, link));
}

static void destroy(struct fcx_layer *layer)
{
    struct fcx_rma *rma = from_layer(layer);
    FCX_FOR_EACH (link, &rma->remotes)
        fabctx_container_of(link, struct fabctx_remote, link)->ep = NULL;
    FCX_FOR_EACH (link, &rma->peers) {
        struct fcx_rma_peer *peer = fabctx_container_of(link, struct fcx_rma_peer, link);
        fcx_ep_clear_peer_slot(rma->ep, peer->id, FCX_RMA_SLOT);
        free(peer);
    }
    fcx_pool_destroy(&rma->parts);
    fcx_pool_destroy(&rma->accesses);
    free(rma);
}

static int create(struct fabctx_ep *ep, const struct fabctx_ep_opts *opts)
{
    (void)opts;
    struct fcx_rma *rma = malloc(sizeof(*rma));
    if (!rma)
        return fcx_fail_memory("one-sided operations");
    *rma = (struct fcx_rma){.ep = ep};
    fcx_list_init(&rma->remotes);
    fcx_list_init(&rma->peers);
    fcx_list_init(&rma->active);
    fcx_pool_init(&rma->parts, fcx_flush_part_size());
    fcx_pool_init(&rma->accesses, fcx_revocable_access_size());
    fcx_ep_add_layer(ep, &rma->layer, &fcx_rma_class);
    return 0;
}

const struct fcx_layer_class fcx_rma_class = {
    .features = FABCTX_RMA,
    .slot = FCX_RMA_SLOT,
    .op_size = sizeof(struct fcx_rma_op),
    .create = create,
    .destroy = destroy,
    .peer_gone = peer_gone,
    .before_transport_close = before_transport_close,
};
