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
    fcx_list_append(&ep->failures, &work->failure);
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

static bool names_peer(const struct fcx_record *record, uint32_t peer)
{
    return record->peer == peer;
}

static void abandon(struct fabctx_ep *ep, uint32_t id)
{
    fcx_ep_for_records(ep, &ep->core.flight, id, names_peer, fcx_ep_orphan);
    fcx_ep_for_records(ep, &ep->core.internal, id, names_peer, fcx_ep_orphan);
    /* An escort may post a ready record again, and must find its peer's slot unchanged. */
    FCX_FOR_EACH (link, &ep->core.ready) {
        struct fcx_record *record = fcx_record_at(link);
        if (names_peer(record, id) && !(record->state & FCX_PEER_LOST)) {
            record->state |= FCX_PEER_LOST;
            ep->peers.table[id].work->holds++;
        }
    }
    for (struct fcx_layer *layer = ep->layers; layer; layer = layer->next)
        if (layer->ops->peer_gone)
            layer->ops->peer_gone(layer, id);
}

void fcx_ep_announce_failures(struct fabctx_ep *ep)
{
    while (!fcx_list_empty(&ep->failures)) {
        struct fcx_peer_work *work =
            fabctx_container_of(ep->failures.next, struct fcx_peer_work, failure);
        uint32_t id = work->id;
        fcx_list_detach(&work->failure);
        if (ep->transport->ops.peer_failed)
            ep->transport->ops.peer_failed(ep->transport, ep->peers.table[id].handle);
        abandon(ep, id);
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

/* An address that was added twice may have got the same handle both times. */
static bool handle_is_shared(const struct fcx_peers *peers, uint32_t id)
{
    for (size_t other = 0; other < peers->count; other++) {
        const struct fcx_peer *peer = &peers->table[other];
        bool vacant = peer->obstacles & FCX_PEER_REMOVED && !peer->work;
        if (other != id && !vacant && peer->handle == peers->table[id].handle)
            return true;
    }
    return false;
}

void fcx_ep_release_peer(struct fabctx_ep *ep, uint32_t id)
{
    struct fcx_peer *peer = &ep->peers.table[id];
    if (--peer->work->holds || !(peer->obstacles & FCX_PEER_REMOVED))
        return;
    if (ep->transport && !handle_is_shared(&ep->peers, id))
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
    fcx_list_detach(&work->failure);
    work->holds++;
    abandon(ep, id);
    fcx_peers_forget_rank(&ep->peers, id);
    fcx_ep_release_peer(ep, id);
    return 0;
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

static size_t count_posted_receives(struct fcx_link *list)
{
    size_t count = 0;
    FCX_FOR_EACH (link, list)
        count += fcx_kind(fcx_record_at(link)) == FCX_RECV &&
                 fcx_phase(fcx_record_at(link)) == FCX_AT_PROVIDER;
    return count;
}

static void check_stall(struct fabctx_ep *ep)
{
    size_t posted =
        count_posted_receives(&ep->core.flight) + count_posted_receives(&ep->core.internal);
    bool refusing = !fcx_list_empty(&ep->recv_backlog);
    int status =
        posted || refusing ? ep->transport->ops.check_stall(ep->transport, posted, refusing) : 0;
    if (status)
        fcx_defer_error(&ep->core, status);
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
    if (silent)
        fcx_ep_overtake_receives(ep);
    if (ep->silent_ticks >= LONG_TICKS && ep->transport->ops.check_stall) {
        ep->silent_ticks = 0;
        check_stall(ep);
    }
    fcx_domain_sweep(ep->domain, now);
}
