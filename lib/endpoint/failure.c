/* Peers that fail or are removed, and the periodic checks that find the ones that fail silently. */
#include "endpoint/endpoint.h"

#include "core/error.h"
#include "endpoint/process.h"
#include "memory/domain.h"

#include <inttypes.h>

/* What a failed peer sent may still be on its way through the provider for this long. */
#define LAST_MESSAGES (100 * FCX_MS)
#define PROBES_PER_TICK 16
#define PEERS_SEARCHED_PER_TICK 8192
#define LONG_TICKS ((unsigned)(5 * FCX_SECOND / FCX_TICK))

int fcx_ep_check_peer(struct fabctx_ep *ep, const char *call, fabctx_peer id)
{
    if (id >= ep->peers.count || ep->peers.table[id].obstacles & FCX_PEER_REMOVED)
        return fcx_fail(-ENOENT,
                        "%s: this endpoint has no peer %" PRId64
                        "; use a number from fabctx_peer_add that has not been removed",
                        call, (int64_t)id);
    const struct fcx_peer *peer = &ep->peers.table[id];
    if (peer->obstacles & FCX_PEER_FAILED)
        return fcx_fail(-ECONNRESET, "%s: peer %" PRIu64 " has failed: %s; remove it", call, id,
                        peer->work->failure_cause);
    return 0;
}

/* The rest waits for the next round, because this may be called in the middle of anything. */
void fcx_ep_peer_failed(struct fabctx_ep *ep, uint32_t id, const char *cause)
{
    struct fcx_peer_work *work;
    if (ep->peers.table[id].obstacles & FCX_PEER_GONE || !(work = fcx_peers_work(&ep->peers, id)))
        return;
    ep->peers.table[id].obstacles |= FCX_PEER_FAILED;
    work->failure_cause = cause;
    ep->core.counters.failed_peers++;
    fcx_list_append(&ep->failures, &work->gone);
    fcx_ep_review(ep);
}

void fcx_ep_handle_failed(struct fabctx_ep *ep, uint64_t handle)
{
    for (uint32_t id = 0; id < ep->peers.count; id++)
        if (ep->peers.table[id].handle == handle)
            fcx_ep_peer_failed(ep, id, "the provider lost its connection");
}

void fcx_ep_orphan(struct fabctx_ep *ep, struct fcx_record *record)
{
    const struct fcx_peer *peer = &ep->peers.table[record->peer];
    if (!(record->state & FCX_PEER_LOST)) {
        record->state |= FCX_PEER_LOST;
        peer->work->holds++;
    }
    if (fcx_kind(record) == FCX_RECV && !(peer->obstacles & FCX_PEER_REMOVED) &&
        fcx_start_timer(&ep->core, record, LAST_MESSAGES) == 0)
        return;
    fcx_ep_stop(ep, record);
    if (fcx_phase(record) != FCX_READY)
        fcx_grant_grace(&ep->core, record);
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
    const struct fcx_peer *named = &ep->peers.table[record->peer];
    return named->obstacles & FCX_PEER_REMOVED && named->work &&
           !fcx_list_empty(&named->work->gone);
}

static void abandon_records(struct fabctx_ep *ep, fcx_record_filter *selects, uint32_t peer)
{
    fcx_ep_for_records(ep, &ep->core.flight, peer, selects, fcx_ep_orphan);
    fcx_ep_for_records(ep, &ep->core.internal, peer, selects, fcx_ep_orphan);
    /* An escort may post a ready record again, and must find its peer's slot unchanged. */
    FCX_FOR_EACH (link, &ep->core.ready) {
        struct fcx_record *record = fcx_record_at(link);
        if (selects(ep, record, peer) && !(record->state & FCX_PEER_LOST)) {
            record->state |= FCX_PEER_LOST;
            ep->peers.table[record->peer].work->holds++;
        }
    }
}

static void tell_layers(struct fabctx_ep *ep, uint32_t id)
{
    for (struct fcx_layer *layer = ep->layers; layer; layer = layer->next)
        if (layer->ops->peer_gone)
            layer->ops->peer_gone(layer, id);
}

static struct fcx_peer_work *take_first(struct fcx_link *list)
{
    struct fcx_peer_work *work = fabctx_container_of(list->next, struct fcx_peer_work, gone);
    fcx_list_detach(&work->gone);
    return work;
}

void fcx_ep_announce_failures(struct fabctx_ep *ep)
{
    while (!fcx_list_empty(&ep->failures)) {
        struct fcx_peer_work *work = take_first(&ep->failures);
        uint32_t id = work->id;
        if (ep->transport->ops.peer_failed)
            ep->transport->ops.peer_failed(ep->transport, ep->peers.table[id].handle);
        abandon_records(ep, names_peer, id);
        tell_layers(ep, id);
        fabctx_peer_failure *callback = ep->on_failure;
        void *arg = ep->on_failure_arg;
        if (callback) {
            fcx_describe(0, "peer %" PRIu32 " has failed: %s", id, work->failure_cause);
            fcx_before_callback(&ep->core);
            callback(arg, id, -ECONNRESET);
            fcx_after_callback(&ep->core);
        }
    }
    fcx_ep_review(ep);
}

int fabctx_ep_on_peer_failure(struct fabctx_ep *ep, fabctx_peer_failure *callback, void *arg)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    fcx_lock(&ep->core);
    ep->on_failure = callback;
    ep->on_failure_arg = arg;
    return fcx_leave(&ep->core, 0);
}

void fcx_ep_release_peer(struct fabctx_ep *ep, uint32_t id)
{
    struct fcx_peer *peer = &ep->peers.table[id];
    if (--peer->work->holds || !(peer->obstacles & FCX_PEER_REMOVED))
        return;
    if (ep->transport)
        ep->transport->ops.peer_remove(ep->transport, peer->handle);
    fcx_peers_vacate(&ep->peers, id);
}

static int remove_locked(struct fabctx_ep *ep, fabctx_peer peer)
{
    int status = fcx_ep_check_peer(ep, "fabctx_peer_remove", peer);
    if (status == -ENOENT)
        return status;
    uint32_t id = (uint32_t)peer;
    struct fcx_peer_work *work = fcx_peers_work(&ep->peers, id);
    if (!work)
        return -ENOMEM;
    ep->peers.table[id].obstacles |= FCX_PEER_REMOVED;
    /* Finding its records takes a pass over all, so one pass serves every removal up to then. */
    fcx_list_detach(&work->gone);
    fcx_list_append(&ep->removals, &work->gone);
    work->holds++;
    tell_layers(ep, id);
    fcx_peers_forget_rank(&ep->peers, id);
    fcx_ep_review(ep);
    return 0;
}

void fcx_ep_finish_removals(struct fabctx_ep *ep)
{
    if (fcx_list_empty(&ep->removals))
        return;
    abandon_records(ep, names_removed_peer, FCX_NO_PEER);
    while (!fcx_list_empty(&ep->removals))
        fcx_ep_release_peer(ep, take_first(&ep->removals)->id);
    fcx_ep_review(ep);
}

int fabctx_peer_remove(struct fabctx_ep *ep, fabctx_peer peer)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    fcx_lock(&ep->core);
    return fcx_leave(&ep->core, remove_locked(ep, peer));
}

static void probe_local_peers(struct fabctx_ep *ep)
{
    size_t searched = 0, probed = 0;
    while (searched < ep->peers.count && searched++ < PEERS_SEARCHED_PER_TICK &&
           probed < PROBES_PER_TICK) {
        ep->next_probe = (ep->next_probe + 1) % ep->peers.count;
        const struct fcx_peer *peer = &ep->peers.table[ep->next_probe];
        if (!peer->pid || peer->obstacles & FCX_PEER_GONE)
            continue;
        probed++;
        if (fcx_process_ended(peer->pid))
            fcx_ep_peer_failed(ep, (uint32_t)ep->next_probe, "its process has ended");
    }
}

void fcx_ep_tick(struct fcx_dispatcher *d, int64_t now)
{
    struct fabctx_ep *ep = fcx_ep_of(d);
    bool silent = ep->callbacks_at_tick == d->callbacks;
    /* Silence counts only while the caller keeps polling, and so is waiting for something. */
    ep->silent_ticks = silent && now - ep->last_tick < 2 * FCX_TICK ? ep->silent_ticks + 1 : 0;
    ep->callbacks_at_tick = d->callbacks;
    ep->last_tick = now;

    /* Probing makes system calls, so it is rare while messages flow. */
    if (++ep->ticks % LONG_TICKS == 0 || silent || !fcx_list_empty(&ep->blocked_peers))
        probe_local_peers(ep);
    if (ep->ticks % LONG_TICKS == 0) {
        fcx_ep_probe_targets(ep, &d->flight, now);
        fcx_ep_probe_targets(ep, &d->internal, now);
    }
    if (silent)
        fcx_ep_overtake_receives(ep);
    if (ep->silent_ticks >= LONG_TICKS) {
        ep->silent_ticks = 0;
        fcx_ep_check_stall(ep);
    }
    fcx_domain_sweep(ep->domain, now);
}
