/* From the transport's completions to callbacks. */
#include "endpoint/endpoint.h"

#include "core/error.h"
#include "endpoint/inject.h"
#include "endpoint/spill.h"

#include <fabctx/progress.h>

#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>

#include <inttypes.h>
#include <string.h>

void fcx_ep_finish(struct fabctx_ep *ep, struct fcx_record *record, int status)
{
    if (status == -EIO)
        snprintf(ep->io_error, sizeof(ep->io_error), "%s", fabctx_last_error());
    if (status && status != -EMSGSIZE)
        record->len = 0;
    record->state = (record->state & ~(uint32_t)(FCX_PHASE_MASK | FCX_STATUS_MASK)) | FCX_READY |
                    FCX_CAREFUL | (uint32_t)-status << FCX_STATUS_SHIFT;
    fcx_list_remove(&record->link);
    fcx_list_append(&ep->core.ready, &record->link);
}

void fcx_ep_finish_refused(struct fabctx_ep *ep, struct fcx_record *record, int error)
{
    bool peer_gone = error == -ECONNRESET || error == -ENOENT;
    fcx_ep_finish(ep, record, peer_gone ? -ECONNRESET : error == -ESHUTDOWN ? -ECANCELED : -EIO);
}

void fcx_ep_hold(struct fabctx_ep *ep, struct fcx_record *record)
{
    fcx_set_phase(record, FCX_HELD);
    fcx_list_remove(&record->link);
    fcx_list_append(&ep->core.flight, &record->link);
}

/* Moves a completion's outcome into its record, and returns the status. */
static int absorb(struct fabctx_ep *ep, struct fcx_record *record,
                  const struct fcx_completion *completion, int status)
{
    ep->counted_receives -= (record->state & FCX_COUNTED) != 0;
    if (status == -EMSGSIZE && ep->transport->truncation_copies_nothing)
        record->len = 0;
    if (fcx_kind(record) == FCX_RECV && (!status || status == -EMSGSIZE)) {
        record->tag = completion->tag;
        if (!status && completion->len <= record->len) {
            record->len = completion->len;
        } else if (!status) {
            fcx_spill_discard(completion->len - record->len);
            status = -EMSGSIZE;
        }
    }
    /* Unasked, this is how rxm reports a lost connection. */
    if (status == -ECANCELED && (fcx_kind(record) != FCX_RECV || !(record->state & FCX_CANCELLING)))
        status = -ECONNRESET;
    if (status == -ECONNRESET && record->peer != FCX_NO_PEER)
        fcx_ep_peer_failed(ep, record->peer, "the provider lost its connection");
    return status;
}

/* Takes an entry out of the batch. NULL if it has no record that is waiting for it. */
static struct fcx_record *take(struct fabctx_ep *ep, struct fcx_completion *completion)
{
    struct fcx_record *record = fcx_record_of(completion->req);
    completion->req = NULL;
    if (!record || (fcx_initialised(record) && fcx_phase(record) == FCX_AT_PROVIDER))
        return record;
    ep->core.counters.stray++;
    fcx_defer_error(&ep->core, fcx_fail(-EFAULT,
                                        "the record at %p was written while it was in flight; "
                                        "leave a record alone until its `complete`",
                                        (void *)record));
    return NULL;
}

static void settle(struct fabctx_ep *ep, struct fcx_completion *completion, int status)
{
    if (status == -ECONNRESET && !completion->req)
        fcx_ep_handle_failed(ep, completion->tag);
    else if (status && !completion->req)
        fcx_defer_error(&ep->core, -EIO);
    /* So rxm reports that a long message's sender has left. The receive then stays in flight. */
    else if (status && ep->transport->fails_own_contexts &&
             !fcx_initialised(fcx_record_of(completion->req)))
        completion->req = NULL;
    struct fcx_record *record = take(ep, completion);
    if (!record)
        return;
    fcx_ep_finish(ep, record, absorb(ep, record, completion, status));
    /* Inside a callback no round will come to make room for the next inject. */
    if (record->ops == &fcx_injection_ops)
        fcx_ep_deliver_early(ep, record);
    else
        ep->harvested = true;
}

/* `count` is the result of a poll. */
static void settle_all(struct fabctx_ep *ep, struct fcx_completion *batch, int count)
{
    for (int i = 0; i < count; i++)
        settle(ep, &batch[i], 0);
    if (count < 0)
        settle(ep, &batch[0], count);
}

void fcx_ep_harvest(struct fabctx_ep *ep)
{
    /* From a callback, the rest of the batch being delivered comes first. */
    settle_all(ep, ep->batch, ep->batch_count);
    ep->batch_count = 0;

    struct fcx_completion batch[FCX_EP_BATCH];
    for (int count;
         ep->transport && (count = ep->transport->ops.poll(ep->transport, batch, FCX_EP_BATCH));) {
        bool transport_failed = count < 0 && count != -ECONNRESET && !batch[0].req;
        settle_all(ep, batch, count);
        if (transport_failed)
            return;
    }
}

FCX_INLINE void open_envelope(const struct fabctx_ep *ep, struct fabctx_event *event, uint64_t tag)
{
    uint32_t rank = (uint32_t)(tag >> ep->envelope_shift) & (FABCTX_RANK_LIMIT - 1);
    event->tag = tag & ep->tag_mask;
    event->source = fcx_peers_by_rank(&ep->peers, rank);
    event->valid =
        FABCTX_EV_LEN | FABCTX_EV_TAG | (event->source == FABCTX_PEER_ANY ? 0 : FABCTX_EV_SOURCE);
}

static struct fabctx_event event_of(const struct fabctx_ep *ep, const struct fcx_record *record,
                                    int status)
{
    struct fabctx_event event = {.status = status, .buf = record->buf, .source = FABCTX_PEER_ANY};
    if (status && status != -EMSGSIZE)
        return event;
    event.len = record->len;
    event.valid = FABCTX_EV_LEN;
    if (fcx_kind(record) == FCX_RECV) {
        event.tag = record->tag;
        event.valid |= FABCTX_EV_TAG;
        if (ep->envelope_mask)
            open_envelope(ep, &event, record->tag);
    }
    return event;
}

static FCX_OUT_OF_LINE void explain_failure(const struct fabctx_ep *ep,
                                            const struct fcx_record *record, int status)
{
    bool lost = status == -ECONNRESET || (status == -ECANCELED && record->state & FCX_PEER_LOST);
    if (status == -EIO)
        fcx_describe(0, "%s", ep->io_error);
    if (!lost || record->state & FCX_INTERNAL)
        return;
    const struct fcx_peer *peer =
        record->peer == FCX_NO_PEER ? NULL : &ep->peers.table[record->peer];
    if (!peer)
        fcx_describe(0, "the sender left in the middle of the message");
    else if (peer->obstacles & FCX_PEER_FAILED && peer->work)
        fcx_describe(0, "peer %" PRIu32 " has failed: %s", record->peer, peer->work->failure_cause);
    else
        fcx_describe(0, "peer %" PRIu32 " was removed", record->peer);
}

static void deliver(struct fabctx_ep *ep, struct fcx_record *record, int status)
{
    struct fabctx_event event = event_of(ep, record, status);
    if (record->state & FCX_HAS_SIDE) {
        struct fcx_ep_side *side = fcx_ep_side(record);
        if (side->bounce) {
            size_t all_or_none = status ? 0 : SIZE_MAX;
            fcx_bounce_end(side->bounce, fcx_kind(record) == FCX_RECV ? event.len : all_or_none);
            side->bounce = NULL;
        }
        if (side->escort && side->escort->finishing && side->escort->finishing(ep, record, &event))
            return;
        if (side->packed)
            event.buf = NULL;
        fcx_ep_clear_side(side, fcx_kind(record) == FCX_RECV ? event.len : 0);
    }
    if (fcx_unlikely(event.status))
        explain_failure(ep, record, event.status);
    if (fcx_unlikely(record->state & FCX_PEER_LOST))
        fcx_ep_release_peer(ep, record->peer);
    fcx_complete(&ep->core, record, &event);
}

static int status_of(const struct fcx_record *ready)
{
    return -(int)((ready->state & FCX_STATUS_MASK) >> FCX_STATUS_SHIFT);
}

void fcx_ep_deliver_early(struct fabctx_ep *ep, struct fcx_record *record)
{
    deliver(ep, record, status_of(record));
}

static FCX_OUT_OF_LINE void deliver_carefully(struct fabctx_ep *ep,
                                              struct fcx_completion *completion)
{
    struct fcx_record *record = take(ep, completion);
    if (record)
        deliver(ep, record, absorb(ep, record, completion, 0));
}

/* The hot paths have a copy for each value of `extras`: whether there may be an envelope or a
 * trace. */
FCX_INLINE void complete_plain(struct fabctx_ep *ep, struct fcx_record *record,
                               struct fabctx_event *event, bool extras)
{
    if (extras)
        fcx_trace_add(ep->core.trace, record, FCX_TRACE_COMPLETE, 0);
    fcx_list_remove(&record->link);
    record->state = FCX_PLAIN_IDLE;
    ep->core.callbacks++;
    record->ops->complete(fcx_req_of(record), event);
}

FCX_INLINE void complete_plain_send(struct fabctx_ep *ep, struct fcx_record *record, bool extras)
{
    /* `buf` follows `len` in both. */
    memcpy((char *)&ep->sent + offsetof(struct fabctx_event, len),
           (const char *)record + offsetof(struct fcx_record, len),
           sizeof(size_t) + sizeof(void *));
    complete_plain(ep, record, &ep->sent, extras);
}

static FCX_OUT_OF_LINE void complete_internal_receive(struct fabctx_ep *ep,
                                                      struct fcx_record *record,
                                                      const struct fcx_completion *completion)
{
    ep->received.len = completion->len;
    ep->received.buf = record->buf;
    ep->received.tag = completion->tag;
    fcx_list_remove(&record->link);
    record->state = FCX_PLAIN_IDLE;
    record->ops->complete(fcx_req_of(record), &ep->received);
}

FCX_INLINE void deliver_ready(struct fabctx_ep *ep, bool extras)
{
    /* Callbacks may make more records ready, and those wait for the next round. */
    struct fcx_link *last = ep->core.ready.prev, *link;
    ep->harvested = false;
    do {
        link = ep->core.ready.next;
        struct fcx_record *record = fcx_record_at(link);
        if (fcx_likely((record->state & ~(uint32_t)FCX_KIND_MASK) == FCX_PLAIN_READY))
            complete_plain_send(ep, record, extras);
        else
            deliver(ep, record, status_of(record));
    } while (link != last);
}

void fcx_ep_deliver_ready(struct fabctx_ep *ep)
{
    if (!fcx_list_empty(&ep->core.ready))
        deliver_ready(ep, true);
}

FCX_INLINE void deliver_batch(struct fabctx_ep *ep, int count, bool extras)
{
    ep->batch_count = count;
    for (struct fcx_completion *at = ep->batch, *end = at + count; at != end; at++) {
        struct fcx_record *record = fcx_record_of(at->req);
        if (fcx_unlikely(!record))
            continue;
        if (record->state == (FCX_PLAIN_POSTED | FCX_RECV) && fcx_likely(at->len <= record->len)) {
            at->req = NULL;
            ep->received.len = at->len;
            ep->received.buf = record->buf;
            if (extras && ep->envelope_mask)
                open_envelope(ep, &ep->received, at->tag);
            else
                ep->received.tag = at->tag;
            complete_plain(ep, record, &ep->received, extras);
        } else if (fcx_likely(record->state == (FCX_PLAIN_POSTED | FCX_SEND))) {
            at->req = NULL;
            complete_plain_send(ep, record, extras);
        } else if (record->state == (FCX_PLAIN_POSTED | FCX_RECV | FCX_INTERNAL) &&
                   at->len <= record->len && !(extras && ep->envelope_mask)) {
            at->req = NULL;
            complete_internal_receive(ep, record, at);
        } else {
            deliver_carefully(ep, at);
        }
    }
    ep->batch_count = 0;
}

FCX_INLINE void run_layers(struct fabctx_ep *ep)
{
    for (struct fcx_layer *layer = ep->layers; layer; layer = layer->next)
        if (layer->ops->progress)
            layer->ops->progress(layer);
}

static FCX_OUT_OF_LINE void prepare_round(struct fabctx_ep *ep)
{
    fcx_ep_finish_removals(ep);
    run_layers(ep);
}

/* After the poll, which is what makes room in the provider. */
static FCX_OUT_OF_LINE void run_errands(struct fabctx_ep *ep)
{
    if (!fcx_list_empty(&ep->blocked_peers) || !fcx_list_empty(&ep->recv_backlog))
        fcx_ep_retry_backlogs(ep);
    if (!fcx_list_empty(&ep->failures))
        fcx_ep_announce_failures(ep);
    run_layers(ep);
}

static FCX_OUT_OF_LINE int drive_only(struct fabctx_ep *ep)
{
    fcx_ep_finish_removals(ep);
    fcx_ep_harvest(ep);
    if (ep->transport)
        fcx_ep_retry_backlogs(ep);
    return 0;
}

FCX_INLINE int poll_batch(struct fabctx_ep *ep)
{
    if (!ep->direct_cq)
        return ep->transport->ops.poll(ep->transport, ep->batch, FCX_EP_BATCH);
    ssize_t count = fi_cq_read(ep->direct_cq, ep->batch, FCX_EP_BATCH);
    if (count == -FI_EAGAIN)
        return 0;
    return fcx_likely(count >= 0)
               ? (int)count
               : ep->transport->inline_calls.read_failure(ep->transport, ep->batch, count);
}

FCX_INLINE void poll_and_deliver(struct fabctx_ep *ep, bool extras)
{
    if (!fcx_list_empty(&ep->core.ready))
        deliver_ready(ep, extras);
    int count = poll_batch(ep);
    if (!count)
        return;
    if (fcx_likely(count > 0 && !ep->harvested)) {
        deliver_batch(ep, count, extras);
    } else {
        settle_all(ep, ep->batch, count);
        fcx_ep_deliver_ready(ep);
    }
}

FCX_INLINE int run_round(struct fabctx_ep *ep, bool extras)
{
    uint64_t mark = fcx_begin_round(&ep->core);
    if (fcx_unlikely(ep->has_errands))
        prepare_round(ep);
    poll_and_deliver(ep, extras);
    if (fcx_unlikely(ep->has_errands))
        run_errands(ep);
    return fcx_end_round(&ep->core, mark);
}

FCX_OUT_OF_LINE int fcx_ep_progress(struct fcx_dispatcher *d)
{
    if (fcx_unlikely(d->dispatching))
        return drive_only(fcx_ep_of(d));
    if (fcx_unlikely(d->deferred_error))
        return fcx_take_deferred_error(d);
    return run_round(fcx_ep_of(d), true);
}

static FCX_OUT_OF_LINE int progress_carefully(struct fabctx_ep *ep)
{
    if (!ep)
        return fcx_fail_null("fabctx_progress", "the endpoint");
    fcx_lock(&ep->core);
    int result = fcx_ep_progress(&ep->core);
    fcx_unlock(&ep->core);
    return result;
}

int fabctx_progress(struct fabctx_ep *ep)
{
    if (fcx_unlikely(!ep) || fcx_unlikely(ep->has_extras) || fcx_unlikely(ep->core.dispatching) ||
        fcx_unlikely(ep->core.deferred_error))
        return progress_carefully(ep);
    return run_round(ep, false);
}
