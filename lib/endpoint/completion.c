/* The slow path of completion. A record first becomes READY, which may happen anywhere, and is then
 * delivered, which runs its callback and so happens only inside a round. */
#include "endpoint/private.h"

#include "core/error.h"

#include <inttypes.h>

void fcx_ep_finish(struct fabctx_ep *ep, struct fcx_record *record, int status)
{
    if (status == -EIO)
        snprintf(ep->completions.io_error, sizeof(ep->completions.io_error), "%s",
                 fabctx_last_error());
    if (status && status != -EMSGSIZE)
        record->len = 0;
    fcx_record_make_ready(record, status, &ep->base.core.ready);
}

void fcx_ep_finish_refused(struct fabctx_ep *ep, struct fcx_record *record, int error)
{
    bool peer_gone = error == -ECONNRESET || error == -ENOENT;
    fcx_ep_finish(ep, record, peer_gone ? -ECONNRESET : error == -ESHUTDOWN ? -ECANCELED : -EIO);
}

/* Moves a completion's outcome into its record, and returns the status. */
static int apply_completion(struct fabctx_ep *ep, struct fcx_record *record,
                            const struct fcx_completion *completion, int status)
{
    struct fcx_transport *transport = ep->base.transport;
    if (status == -EMSGSIZE && transport->truncation_copies_nothing)
        record->len = 0;
    if (fcx_kind(record) == FCX_RECV && (!status || status == -EMSGSIZE)) {
        record->tag = completion->tag;
        if (!status && completion->len <= record->len) {
            record->len = completion->len;
        } else if (!status) {
            if (transport->ops.overflowed)
                transport->ops.overflowed(transport, completion->len - record->len);
            status = -EMSGSIZE;
        }
    }
    /* A receive may have matched the unfinished message of an earlier peer with this rank. So a
     * peer on this host is looked at instead. */
    if (status == -ECONNRESET && record->peer != FCX_NO_PEER && fcx_kind(record) == FCX_RECV &&
        !(record->state & FCX_INTERNAL) && fcx_ep_peer(ep, record->peer)->pid)
        fcx_ep_probe_peer(ep, record->peer);
    else if (status == -ECONNRESET && record->peer != FCX_NO_PEER)
        fcx_ep_peer_unreachable(ep, record->peer, "the provider lost its connection");
    return status;
}

/* Takes an entry out of its batch. NULL if it was taken before, or its record was overwritten. */
static struct fcx_record *take(struct fabctx_ep *ep, struct fcx_completion *completion)
{
    struct fcx_record *record = fcx_record_of(completion->req);
    completion->req = NULL;
    if (!record || (fcx_initialised(record) && fcx_phase(record) == FCX_AT_PROVIDER))
        return record;
    ep->base.core.counters.stray++;
    fcx_defer_error(&ep->base.core, fcx_fail(-EFAULT,
                                             "the request record at %p was written while it was in "
                                             "flight; leave it alone until its `complete`",
                                             (void *)record));
    return NULL;
}

static void mark_ready(struct fabctx_ep *ep, struct fcx_completion *completion, int status)
{
    if (status == -ECONNRESET && !completion->req)
        fcx_ep_handle_failed(ep, completion->tag);
    else if (status && !completion->req)
        fcx_defer_error(&ep->base.core, -EIO);
    struct fcx_record *record = take(ep, completion);
    if (!record)
        return;
    fcx_ep_finish(ep, record, apply_completion(ep, record, completion, status));
    /* A callback that injects in a loop needs its copies back before any round could free them. */
    if (record->ops == &fcx_injection_ops)
        fcx_ep_deliver(ep, record);
    else
        ep->completions.queued = true;
}

void fcx_ep_mark_ready(struct fabctx_ep *ep, struct fcx_completion *batch, int count)
{
    for (int i = 0; i < count; i++)
        mark_ready(ep, &batch[i], 0);
    if (count < 0)
        mark_ready(ep, &batch[0], count);
}

void fcx_ep_drain_cq(struct fabctx_ep *ep)
{
    /* Inside a callback, the rest of the current batch is older, and comes first. */
    fcx_ep_mark_ready(ep, ep->completions.batch, ep->completions.batch_count);
    ep->completions.batch_count = 0;

    struct fcx_transport *transport = ep->base.transport;
    struct fcx_completion batch[FCX_EP_BATCH];
    for (bool more = transport; more;) {
        int count = transport->ops.poll(transport, batch, FCX_EP_BATCH);
        /* A transport that has failed as a whole may say so at every poll. */
        more = count > 0 || count == -ECONNRESET || (count < 0 && batch[0].req);
        fcx_ep_mark_ready(ep, batch, count);
    }
}

static void read_sender(const struct fabctx_ep *ep, struct fabctx_event *event, uint32_t sender)
{
    if (sender == FCX_NO_PEER || fcx_ep_peer(ep, sender)->flags & FCX_PEER_REMOVED)
        return;
    event->source = sender;
    event->valid |= FABCTX_EV_SOURCE;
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
        if (ep->base.attrs.tags.envelope_mask)
            fcx_ep_read_envelope(ep, &event, record->tag);
        else if (record->state & FCX_COMMITTED)
            read_sender(ep, &event, record->peer);
    }
    return event;
}

/* Sets the error text to the cause, for the callback. */
static FCX_OUT_OF_LINE void explain_failure(const struct fabctx_ep *ep,
                                            const struct fcx_record *record, int status)
{
    bool lost = status == -ECONNRESET || (status == -ECANCELED && record->state & FCX_PEER_LOST);
    if (status == -EIO)
        fcx_describe(0, "%s", ep->completions.io_error);
    if (!lost || record->state & FCX_INTERNAL)
        return;
    const struct fcx_peer *peer =
        record->peer == FCX_NO_PEER ? NULL : &ep->base.peers.table[record->peer];
    if (!peer || !(peer->flags & FCX_PEER_GONE))
        fcx_describe(0, "the %s left in the middle of the message",
                     fcx_kind(record) == FCX_RECV ? "sender" : "receiver");
    else if (peer->flags & FCX_PEER_FAILED && peer->ext)
        fcx_describe(0, "peer %" PRIu32 " has failed: %s", record->peer, peer->ext->failure_cause);
    else
        fcx_describe(0, "peer %" PRIu32 " was removed", record->peer);
}

static void deliver(struct fabctx_ep *ep, struct fcx_record *record, int status)
{
    struct fabctx_event event = event_of(ep, record, status);
    if (record->state & FCX_HAS_EXT) {
        struct fcx_ep_ext *ext = fcx_ep_ext(record);
        if (ext->bounce) {
            size_t all_or_none = status ? 0 : SIZE_MAX;
            fcx_bounce_end(ext->bounce, fcx_kind(record) == FCX_RECV ? event.len : all_or_none);
            ext->bounce = NULL;
        }
        const struct fcx_op_hooks *hooks = ext->base.hooks;
        if (hooks && hooks->before_complete && hooks->before_complete(ep, record, &event))
            return;
        if (ext->flat_copy)
            event.buf = NULL;
        fcx_ep_clear_ext(ext, fcx_kind(record) == FCX_RECV ? event.len : 0);
    }
    if (fcx_unlikely(event.status))
        explain_failure(ep, record, event.status);
    if (fcx_unlikely(record->state & FCX_PEER_LOST))
        fcx_ep_release_peer(ep, record->peer);
    fcx_complete(&ep->base.core, record, &event);
}

void fcx_ep_deliver(struct fabctx_ep *ep, struct fcx_record *record)
{
    deliver(ep, record, fcx_status(record));
}

void fcx_ep_deliver_completion(struct fabctx_ep *ep, struct fcx_completion *completion)
{
    struct fcx_record *record = take(ep, completion);
    if (record)
        deliver(ep, record, apply_completion(ep, record, completion, 0));
}
