/* Rounds of progress, and the fast path of completion, which takes plain records straight from the
 * transport's batch to their callbacks. */
#include "endpoint/private.h"

#include "core/error.h"

#include <fabctx/progress.h>

#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>

#include <string.h>

void fcx_ep_init_completions(struct fabctx_ep *ep)
{
    ep->completions.inline_cq = ep->base.transport->inline_calls.cq;
    ep->completions.sent = (struct fabctx_event){.valid = FABCTX_EV_LEN, .source = FABCTX_PEER_ANY};
    ep->completions.received =
        (struct fabctx_event){.valid = FABCTX_EV_LEN | FABCTX_EV_TAG, .source = FABCTX_PEER_ANY};
    ep->completions.matched.valid = FABCTX_EV_LEN | FABCTX_EV_TAG | FABCTX_EV_SOURCE;
}

/* `general` is a constant in these inline functions. Without it, the compiler leaves out the tests
 * for an envelope, a trace and the lock. */
FCX_INLINE void complete_plain(struct fabctx_ep *ep, struct fcx_record *record,
                               struct fabctx_event *event, bool general)
{
    if (general)
        fcx_trace_add(ep->base.core.trace, record, FCX_TRACE_COMPLETE, 0);
    fcx_complete_plain(&ep->base.core, record, event, general);
}

/* `buf` follows `len` in both structs, so one vector move copies the two. */
FCX_INLINE void copy_len_and_buf(struct fabctx_event *event, const struct fcx_record *record)
{
    memcpy((char *)event + offsetof(struct fabctx_event, len),
           (const char *)record + offsetof(struct fcx_record, len),
           sizeof(size_t) + sizeof(void *));
}

FCX_INLINE void complete_plain_send(struct fabctx_ep *ep, struct fcx_record *record, bool general)
{
    copy_len_and_buf(&ep->completions.sent, record);
    complete_plain(ep, record, &ep->completions.sent, general);
}

/* A receive that a layer has matched is plain only while its sender is a peer. The fence has the
 * state read anew, since keeping it in a register would cost each plain send an instruction. */
FCX_INLINE bool is_plain_match(const struct fcx_record *record)
{
    atomic_signal_fence(memory_order_acquire);
    return record->state == (FCX_PLAIN_READY | FCX_RECV | FCX_COMMITTED);
}

FCX_INLINE void complete_plain_match(struct fabctx_ep *ep, struct fcx_record *record, bool general)
{
    struct fabctx_event *event = &ep->completions.matched;
    copy_len_and_buf(event, record);
    event->tag = record->tag;
    event->source = record->peer;
    fcx_complete_plain(&ep->base.core, record, event, general);
}

static FCX_OUT_OF_LINE void complete_internal_receive(struct fabctx_ep *ep,
                                                      struct fcx_record *record,
                                                      const struct fcx_completion *completion)
{
    ep->completions.received.len = completion->len;
    ep->completions.received.buf = record->buf;
    ep->completions.received.tag = completion->tag;
    fcx_record_release(record);
    record->ops->complete(fcx_req_of(record), &ep->completions.received);
}

FCX_INLINE void deliver_ready(struct fabctx_ep *ep, bool general)
{
    /* Callbacks may make more records ready, and those wait for the next round. */
    struct fcx_link *last = ep->base.core.ready.prev, *link;
    ep->completions.queued = false;
    do {
        link = ep->base.core.ready.next;
        struct fcx_record *record = fcx_record_at(link);
        if (fcx_likely((record->state & ~(uint32_t)FCX_KIND_MASK) == FCX_PLAIN_READY))
            complete_plain_send(ep, record, general);
        else if (is_plain_match(record))
            complete_plain_match(ep, record, general);
        else
            fcx_ep_deliver(ep, record);
    } while (link != last);
}

void fcx_ep_deliver_ready(struct fabctx_ep *ep)
{
    if (fcx_list_empty(&ep->base.core.ready))
        return;
    if (fcx_fast_path_open(&ep->base.core, ~(unsigned)(FCX_NEEDS_LOCK | FCX_NEEDS_TRACE)))
        deliver_ready(ep, false);
    else
        deliver_ready(ep, true);
}

FCX_INLINE void deliver_batch(struct fabctx_ep *ep, int count, bool general)
{
    ep->completions.batch_count = count;
    for (struct fcx_completion *at = ep->completions.batch, *end = at + count; at != end; at++) {
        struct fcx_record *record = fcx_record_of(at->req);
        if (fcx_unlikely(!record))
            continue;
        if (record->state == (FCX_PLAIN_POSTED | FCX_RECV) && fcx_likely(at->len <= record->len)) {
            at->req = NULL;
            ep->completions.received.len = at->len;
            ep->completions.received.buf = record->buf;
            if (general && ep->base.attrs.tags.envelope_mask)
                fcx_ep_read_envelope(ep, &ep->completions.received, at->tag);
            else
                ep->completions.received.tag = at->tag;
            complete_plain(ep, record, &ep->completions.received, general);
        } else if (fcx_likely(record->state == (FCX_PLAIN_POSTED | FCX_SEND))) {
            at->req = NULL;
            complete_plain_send(ep, record, general);
        } else if (record->state == (FCX_PLAIN_POSTED | FCX_RECV | FCX_INTERNAL) &&
                   at->len <= record->len && !(general && ep->base.attrs.tags.envelope_mask)) {
            at->req = NULL;
            complete_internal_receive(ep, record, at);
        } else {
            fcx_ep_deliver_completion(ep, at);
        }
    }
    ep->completions.batch_count = 0;
}

FCX_INLINE void run_layers(struct fabctx_ep *ep)
{
    ep->base.slow_work &= FCX_WORK_ALWAYS;
    FCX_FOR_EACH_LAYER (layer, ep, progress)
        layer->class->progress(layer);
}

static FCX_OUT_OF_LINE void prepare_round(struct fabctx_ep *ep)
{
    if (!fcx_list_empty(&ep->failures.removed))
        fcx_ep_finish_removals(ep);
    run_layers(ep);
}

/* After the poll, which is what makes room in the provider. */
static FCX_OUT_OF_LINE void run_slow_work(struct fabctx_ep *ep)
{
    if (fcx_ep_has_backlog(ep))
        fcx_ep_retry_backlogs(ep);
    if (!fcx_list_empty(&ep->failures.failed))
        fcx_ep_announce_failures(ep);
    run_layers(ep);
    if (!fcx_list_empty(&ep->farewells.unsent))
        fcx_ep_retry_farewells(ep);
}

/* Progress from a callback, or while another thread runs callbacks. */
static FCX_OUT_OF_LINE int drive_only(struct fabctx_ep *ep)
{
    fcx_ep_finish_removals(ep);
    fcx_ep_drain_cq(ep);
    if (ep->base.transport)
        fcx_ep_retry_backlogs(ep);
    return 0;
}

FCX_INLINE int poll_batch(struct fabctx_ep *ep)
{
    if (!ep->completions.inline_cq)
        return ep->base.transport->ops.poll(ep->base.transport, ep->completions.batch,
                                            FCX_EP_BATCH);
    ssize_t count = fi_cq_read(ep->completions.inline_cq, ep->completions.batch, FCX_EP_BATCH);
    if (count == -FI_EAGAIN)
        return 0;
    return fcx_likely(count >= 0) ? (int)count
                                  : ep->base.transport->inline_calls.read_failure(
                                        ep->base.transport, ep->completions.batch, count);
}

FCX_INLINE void poll_and_deliver(struct fabctx_ep *ep, bool general)
{
    if (!fcx_list_empty(&ep->base.core.ready))
        deliver_ready(ep, general);
    int count = poll_batch(ep);
    if (!count)
        return;
    if (fcx_likely(count > 0 && !ep->completions.queued)) {
        deliver_batch(ep, count, general);
    } else {
        fcx_ep_mark_ready(ep, ep->completions.batch, count);
        fcx_ep_deliver_ready(ep);
    }
}

FCX_INLINE int run_round(struct fabctx_ep *ep, bool general)
{
    uint64_t mark = fcx_begin_round(&ep->base.core);
    if (fcx_unlikely(ep->base.slow_work))
        prepare_round(ep);
    poll_and_deliver(ep, general);
    if (fcx_unlikely(ep->base.slow_work & (FCX_WORK_ALWAYS | FCX_WORK_SOON)))
        run_slow_work(ep);
    return fcx_end_round(&ep->base.core, mark);
}

FCX_OUT_OF_LINE int fcx_ep_progress(struct fcx_dispatcher *d)
{
    if (fcx_unlikely(d->dispatching))
        return drive_only(fcx_ep_of(d));
    if (fcx_unlikely(d->deferred_error))
        return fcx_take_deferred_error(d);
    return run_round(fcx_ep_of(d), true);
}

static FCX_OUT_OF_LINE int progress_slow(struct fabctx_ep *ep)
{
    if (!ep)
        return fcx_fail_null("fabctx_progress", "the endpoint");
    if (ep->base.core.threads && !fcx_lock_take_for_progress(&ep->base.core.lock))
        return 0;
    int result = fcx_ep_progress(&ep->base.core);
    fcx_unlock(&ep->base.core);
    return result;
}

int fabctx_progress(struct fabctx_ep *ep)
{
    if (fcx_unlikely(!ep) ||
        !fcx_fast_path_open(&ep->base.core, FCX_NEEDS_MR | FCX_NEEDS_REFUSAL | FCX_NEEDS_MATCHER) ||
        fcx_unlikely(ep->base.core.dispatching) || fcx_unlikely(ep->base.core.deferred_error))
        return progress_slow(ep);
    return run_round(ep, false);
}
