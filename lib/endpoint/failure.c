/* Peers that fail or are removed. Either is first only recorded, since it may happen in the middle
 * of any list of records. The peer's records are cancelled at the next safe point. */
#include "endpoint/private.h"

#include "core/error.h"

#include <inttypes.h>
#include <stdlib.h>

/* What a failed peer sent may still be on its way through the provider for this long. */
#define LAST_MESSAGES (100 * FCX_MS)

const char fcx_peer_has_closed[] = "it has closed its endpoint";

int fcx_ep_check_peer(struct fabctx_ep *ep, const char *call, fabctx_peer id)
{
    if (id >= ep->base.peers.count || ep->base.peers.table[id].flags & FCX_PEER_REMOVED)
        return fcx_fail(-ENOENT,
                        "%s: this endpoint has no peer %" PRId64
                        "; use a number from fabctx_peer_add that has not been removed",
                        call, (int64_t)id);
    const struct fcx_peer *peer = &ep->base.peers.table[id];
    if (peer->flags & FCX_PEER_FAILED)
        return fcx_fail(-ECONNRESET, "%s: peer %" PRIu64 " has failed: %s; remove it", call, id,
                        peer->ext->failure_cause);
    return 0;
}

void fcx_ep_peer_failed(struct fabctx_ep *ep, uint32_t id, const char *cause)
{
    if (ep->base.peers.table[id].flags & FCX_PEER_GONE)
        return;
    struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, id);
    if (!ext)
        return;
    ep->base.peers.table[id].flags |= FCX_PEER_FAILED;
    ext->failure_cause = cause;
    fcx_ep_log_peer(ep, cause == fcx_peer_has_closed ? FABCTX_LOG_INFO : FABCTX_LOG_WARN, id,
                    "has failed: ", cause);
    ep->base.core.counters.failed_peers++;
    if (fcx_list_empty(&ep->failures.failed))
        ep->failures.announce_by = fcx_now_coarse() + LAST_MESSAGES;
    fcx_list_append(&ep->failures.failed, &ext->gone);
    fcx_ep_update_fast_paths(ep);
}

void fcx_ep_peer_unreachable(struct fabctx_ep *ep, uint32_t id, const char *cause)
{
    fcx_ep_peer_failed(ep, id, cause);
    if (ep->base.peers.table[id].ext)
        ep->base.peers.table[id].ext->unreachable = true;
}

void fcx_ep_handle_failed(struct fabctx_ep *ep, uint64_t handle)
{
    for (uint32_t id = 0; id < ep->base.peers.count; id++)
        if (ep->base.peers.table[id].handle == handle)
            fcx_ep_peer_unreachable(ep, id, "the provider lost its connection");
}

static void mark_peer_lost(struct fabctx_ep *ep, struct fcx_record *record)
{
    if (record->state & FCX_PEER_LOST)
        return;
    fcx_record_set(record, FCX_PEER_LOST);
    ep->base.peers.table[record->peer].ext->references++;
    ep->failures.any_lost = true;
}

/* A receive from a failed peer is cancelled only after its last messages have had time to come. So
 * is any operation that its other end may be about to finish. */
static void cancel_for_lost_peer(struct fabctx_ep *ep, struct fcx_record *record)
{
    const struct fcx_peer *peer = &ep->base.peers.table[record->peer];
    mark_peer_lost(ep, record);
    bool may_finish = record->state & FCX_COMMITTED ||
                      (fcx_kind(record) == FCX_RECV && !(peer->flags & FCX_PEER_REMOVED));
    if (may_finish && fcx_start_timer(&ep->base.core, record, LAST_MESSAGES) == 0)
        return;
    fcx_ep_cancel(ep, record);
    if (fcx_phase(record) != FCX_READY)
        fcx_start_grace_period(&ep->base.core, record);
}

void fcx_ep_check_peer_lost(struct fabctx_ep *ep, struct fcx_record *record)
{
    if (record->peer != FCX_NO_PEER && fcx_ep_peer(ep, record->peer)->flags & FCX_PEER_FAILED)
        cancel_for_lost_peer(ep, record);
}

static bool names_peer(const struct fabctx_ep *ep, const struct fcx_record *record, uint32_t peer)
{
    (void)ep;
    return record->peer == peer;
}

static bool names_removed_peer(const struct fabctx_ep *ep, const struct fcx_record *record,
                               uint32_t peer)
{
    (void)peer;
    if (record->peer == FCX_NO_PEER)
        return false;
    const struct fcx_peer *named = &ep->base.peers.table[record->peer];
    return named->flags & FCX_PEER_REMOVED && named->ext && !fcx_list_empty(&named->ext->gone);
}

static void cancel_records(struct fabctx_ep *ep, fcx_record_filter *selects, uint32_t peer)
{
    fcx_ep_for_records(ep, &ep->base.core.flight, peer, selects, cancel_for_lost_peer);
    fcx_ep_for_records(ep, &ep->base.core.internal, peer, selects, cancel_for_lost_peer);
    /* A layer may continue a READY record, so its peer's number must stay in use too. */
    FCX_FOR_EACH (link, &ep->base.core.ready)
        if (selects(ep, fcx_record_at(link), peer))
            mark_peer_lost(ep, fcx_record_at(link));
}

static void notify_layers(struct fabctx_ep *ep, uint32_t id)
{
    FCX_FOR_EACH_LAYER (layer, ep, peer_gone)
        layer->class->peer_gone(layer, id);
}

static struct fcx_peer_ext *take_first(struct fcx_link *list)
{
    struct fcx_peer_ext *ext = fabctx_container_of(list->next, struct fcx_peer_ext, gone);
    fcx_list_detach(&ext->gone);
    return ext;
}

void fcx_ep_announce_failures(struct fabctx_ep *ep)
{
    FCX_FOR_EACH_LAYER (layer, ep, is_receiving)
        if (layer->class->is_receiving(layer) && fcx_now_coarse() < ep->failures.announce_by)
            return;
    while (!fcx_list_empty(&ep->failures.failed)) {
        struct fcx_peer_ext *ext = take_first(&ep->failures.failed);
        uint32_t id = ext->id;
        if (ext->unreachable && ep->base.transport->ops.peer_failed)
            fcx_ep_leave_peer(ep, &ep->base.peers.table[id], ep->base.transport->ops.peer_failed);
        cancel_records(ep, names_peer, id);
        notify_layers(ep, id);
        fabctx_peer_failure *callback = ep->failures.callback;
        void *arg = ep->failures.arg;
        if (callback) {
            fcx_describe(0, "peer %" PRIu32 " has failed: %s", id, ext->failure_cause);
            fcx_before_callback(&ep->base.core);
            callback(arg, id, -ECONNRESET);
            fcx_after_callback(&ep->base.core);
        }
    }
    fcx_ep_update_fast_paths(ep);
}

int fabctx_ep_on_peer_failure(struct fabctx_ep *ep, fabctx_peer_failure *callback, void *arg)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    fcx_lock(&ep->base.core);
    ep->failures.callback = callback;
    ep->failures.arg = arg;
    return fcx_end_call(&ep->base.core, 0);
}

void fcx_ep_hold_peer(struct fcx_peer_ext *ext)
{
    ext->references++;
}

void fcx_ep_release_peer(struct fabctx_ep *ep, uint32_t id)
{
    struct fcx_peer *peer = &ep->base.peers.table[id];
    FCX_ASSERT(peer->ext->references);
    if (--peer->ext->references || !(peer->flags & FCX_PEER_REMOVED))
        return;
    fcx_ep_release_handle(ep, peer);
    fcx_peers_vacate(&ep->base.peers, id);
}

int fcx_ep_set_peer_slot(struct fabctx_ep *ep, uint32_t id, unsigned slot, void *state)
{
    struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, id);
    if (!ext)
        return -ENOMEM;
    FCX_ASSERT(!ext->slots[slot]);
    ext->references++;
    ext->slots[slot] = state;
    return 0;
}

void *fcx_ep_create_peer_slot(struct fabctx_ep *ep, uint32_t id, unsigned slot, size_t size,
                              const char *what)
{
    void *state = malloc(size);
    if (state && !fcx_ep_set_peer_slot(ep, id, slot, state))
        return state;
    free(state);
    (void)fcx_fail_memory(what);
    return NULL;
}

void fcx_ep_clear_peer_slot(struct fabctx_ep *ep, uint32_t id, unsigned slot)
{
    ep->base.peers.table[id].ext->slots[slot] = NULL;
    fcx_ep_release_peer(ep, id);
}

int fcx_ep_remove_peer(struct fabctx_ep *ep, fabctx_peer peer)
{
    int status = fcx_ep_check_peer(ep, "fabctx_peer_remove", peer);
    if (status == -ENOENT)
        return status;
    uint32_t id = (uint32_t)peer;
    struct fcx_peer_ext *ext = fcx_peers_ext_get(&ep->base.peers, id);
    if (!ext)
        return -ENOMEM;
    fcx_ep_log_peer(ep, FABCTX_LOG_DEBUG, id, "is removed", "");
    FCX_FOR_EACH_LAYER (layer, ep, before_removal)
        layer->class->before_removal(layer, id);
    ep->base.peers.table[id].flags |= FCX_PEER_REMOVED;
    /* A receive that has matched its message must not give the number as its source any more. */
    if (fcx_ep_matches_tags(ep))
        FCX_FOR_EACH (link, &ep->base.core.ready)
            fcx_record_set(fcx_record_at(link), FCX_SLOW_COMPLETION);
    /* Finding a peer's records takes a pass over all records, so removals share one, later. */
    fcx_list_detach(&ext->gone);
    fcx_list_append(&ep->failures.removed, &ext->gone);
    ext->references++;
    notify_layers(ep, id);
    fcx_peers_forget(&ep->base.peers, id);
    fcx_ep_update_fast_paths(ep);
    return 0;
}

void fcx_ep_finish_removals(struct fabctx_ep *ep)
{
    if (fcx_list_empty(&ep->failures.removed))
        return;
    cancel_records(ep, names_removed_peer, FCX_NO_PEER);
    while (!fcx_list_empty(&ep->failures.removed))
        fcx_ep_release_peer(ep, take_first(&ep->failures.removed)->id);
    fcx_ep_update_fast_paths(ep);
}

int fabctx_peer_remove(struct fabctx_ep *ep, fabctx_peer peer)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    fcx_lock(&ep->base.core);
    return fcx_end_call(&ep->base.core, fcx_ep_remove_peer(ep, peer));
}
