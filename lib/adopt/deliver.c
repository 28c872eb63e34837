/* Turning a provider's entries into events and callbacks. */
#include "adopt/queue.h"

#include "core/error.h"
#include "ofi/quirks.h"

#include <stdlib.h>
#include <string.h>

/* Entries with none of these describe a transmit, and only their context and flags are set. */
#define INCOMING (FI_RECV | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA | FI_MULTI_RECV)

static uint32_t valid_fields(enum fi_cq_format format, uint64_t flags)
{
    if (format < FI_CQ_FORMAT_MSG || !(flags & INCOMING))
        return 0;
    return FABCTX_EV_LEN |
           (format >= FI_CQ_FORMAT_DATA && flags & FI_REMOTE_CQ_DATA ? FABCTX_EV_DATA : 0) |
           (format >= FI_CQ_FORMAT_TAGGED && flags & FI_TAGGED ? FABCTX_EV_TAG : 0);
}

static void dispatch_event(struct fabctx_cq *cq, void *context, uint64_t flags,
                           struct fabctx_event *event)
{
    struct fcx_dispatcher *d = &cq->core;
    struct fcx_record *record = context;
    if (!record) {
        d->counters.unowned++;
        if (cq->unowned) {
            fcx_before_callback(d);
            cq->unowned(cq->arg, event);
            fcx_after_callback(d);
        }
    } else if (!fcx_in_flight(record) || fcx_owner(record) != d) {
        d->counters.stray++;
        fcx_defer_error(d, fcx_fail(-EFAULT,
                                    "the context %p of an entry is not a record armed on this "
                                    "queue; pass NULL or the result of fabctx_arm to each fi_* "
                                    "call, and arm on the queue that gets the entry",
                                    context));
    } else if (fcx_kind(record) == FCX_MULTI) {
        fcx_multi_deliver(cq, record, flags, event);
    } else {
        fcx_complete(d, record, event);
    }
}

static struct fabctx_event event_of(const struct fi_cq_tagged_entry *entry,
                                    enum fi_cq_format format, const void *native)
{
    struct fabctx_event event = {
        .valid = valid_fields(format, entry->flags), .source = FABCTX_PEER_ANY, .native = native};
    if (event.valid) {
        event.len = entry->len;
        event.buf = entry->buf;
        event.data = event.valid & FABCTX_EV_DATA ? entry->data : 0;
        event.tag = event.valid & FABCTX_EV_TAG ? entry->tag : 0;
    }
    return event;
}

FCX_OUT_OF_LINE void fcx_queue_deliver(struct fabctx_cq *cq, const void *entry, fi_addr_t source)
{
    struct fi_cq_tagged_entry full = {0};
    memcpy(&full, entry, cq->entry_size);
    struct fabctx_event event = event_of(&full, cq->format, entry);
    if (source != FI_ADDR_NOTAVAIL && (event.valid || cq->format == FI_CQ_FORMAT_CONTEXT)) {
        event.source = source;
        event.valid |= FABCTX_EV_SOURCE;
    }
    dispatch_event(cq, full.op_context, full.flags, &event);
}

void fcx_queue_deliver_error(struct fabctx_cq *cq, const struct fi_cq_err_entry *entry)
{
    struct fi_cq_tagged_entry full;
    memcpy(&full, entry, sizeof(full));
    /* With this error the message has arrived, and only its sender is unknown. psm2 then fills
     * just the fields of the queue's format. */
    bool arrived = abs(entry->err) == FI_EADDRNOTAVAIL;
    struct fabctx_event event = event_of(&full, arrived ? cq->format : FI_CQ_FORMAT_TAGGED, entry);
    if (!arrived) {
        event.status = fcx_status_of_fi_error(entry->err);
        if (cq->quirks & FCX_QUIRK_TRUNCATED_LEN_WHOLE && event.len >= entry->olen)
            event.len -= entry->olen;
        if (cq->quirks & FCX_QUIRK_TRUNCATION_COPIES_NOTHING)
            event.len = 0;
        /* Most providers report a length of 0 for a truncated message, whatever they placed. */
        if (event.status != -EMSGSIZE || !event.len) {
            event.len = 0;
            event.valid &= event.status == -EMSGSIZE ? ~(uint32_t)FABCTX_EV_LEN : 0;
        }
    }
    /* fcx_complete sets the error text for `complete`, but nothing does for the other callbacks. */
    if (event.status == -EMSGSIZE)
        fcx_describe_fixed("a message was truncated; post a larger buffer");
    else if (event.status == -EIO || event.status == -ECONNRESET)
        fcx_describe(0, "%s failed an operation: %s (its own code is %d)", cq->provider,
                     fi_strerror(abs(entry->err)), entry->prov_errno);
    dispatch_event(cq, entry->op_context, entry->flags, &event);
}

FCX_INLINE void complete_plain(struct fabctx_cq *cq, struct fcx_record *record,
                               struct fabctx_event *event, const char *entry, bool threads)
{
    event->native = entry;
    fcx_complete_plain(&cq->core, record, event, threads);
}

/* The fast path. The last three are constants in each copy of it, but that for threads. */
FCX_INLINE void deliver_batch(struct fabctx_cq *cq, const char *at, size_t count,
                              enum fi_cq_format format, size_t entry_size, bool threads)
{
    const char *end = cq->batch_end = at + count * entry_size;
    for (; at != end; at += entry_size) {
        const struct fi_cq_tagged_entry *entry = (const struct fi_cq_tagged_entry *)at;
        struct fcx_record *record = entry->op_context;
        cq->current = at;
        /* `owner` differs for a record of another queue, or with an extension: the slow path
         * takes those. */
        uint32_t state =
            fcx_likely(record) && fcx_likely(record->owner == &cq->core) ? record->state : 0;
        if (format == FI_CQ_FORMAT_CONTEXT
                ? (state | FCX_RECV) == (FCX_PLAIN_POSTED | FCX_RECV)
                : state == (FCX_PLAIN_POSTED | FCX_SEND) && !(entry->flags & INCOMING)) {
            complete_plain(cq, record, &cq->sent, at, threads);
        } else if (format != FI_CQ_FORMAT_CONTEXT &&
                   fcx_likely(state == (FCX_PLAIN_POSTED | FCX_RECV))) {
            if (fcx_unlikely(entry->flags != cq->received_flags)) {
                cq->received_flags = entry->flags;
                cq->received.valid = valid_fields(format, entry->flags);
            }
            const size_t skipped = offsetof(struct fi_cq_tagged_entry, len);
            memcpy(&cq->received.len, at + skipped,
                   entry_size > skipped ? entry_size - skipped : 0);
            complete_plain(cq, record, &cq->received, at, threads);
        } else {
            fcx_queue_deliver(cq, at, FI_ADDR_NOTAVAIL);
        }
    }
    cq->current = NULL;
}

_Static_assert(offsetof(struct fabctx_event, tag) - offsetof(struct fabctx_event, len) ==
                   offsetof(struct fi_cq_tagged_entry, tag) -
                       offsetof(struct fi_cq_tagged_entry, len),
               "len, buf, data and tag are copied as one block");

static void deliver_contexts(struct fabctx_cq *cq, const char *entries, size_t count)
{
    deliver_batch(cq, entries, count, FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry), false);
}

static void deliver_messages(struct fabctx_cq *cq, const char *entries, size_t count)
{
    deliver_batch(cq, entries, count, FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry), false);
}

static void deliver_data(struct fabctx_cq *cq, const char *entries, size_t count)
{
    deliver_batch(cq, entries, count, FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry), false);
}

static void deliver_tagged(struct fabctx_cq *cq, const char *entries, size_t count)
{
    deliver_batch(cq, entries, count, FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry),
                  false);
}

static void deliver_with_threads(struct fabctx_cq *cq, const char *entries, size_t count)
{
    deliver_batch(cq, entries, count, cq->format, cq->entry_size, true);
}

void fcx_queue_choose_delivery(struct fabctx_cq *cq, bool threads)
{
    cq->sent.source = cq->received.source = FABCTX_PEER_ANY;
    cq->deliver_batch = threads                             ? deliver_with_threads
                        : cq->format == FI_CQ_FORMAT_TAGGED ? deliver_tagged
                        : cq->format == FI_CQ_FORMAT_DATA   ? deliver_data
                        : cq->format == FI_CQ_FORMAT_MSG    ? deliver_messages
                                                            : deliver_contexts;
}
