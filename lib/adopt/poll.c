/* Rounds of progress on an adopted queue, whoever reads it. */
#include "adopt/queue.h"

#include "core/error.h"

static void deliver_with_sources(struct fabctx_cq *cq, const char *entries, size_t count,
                                 const fi_addr_t *sources)
{
    cq->batch_end = entries + count * cq->entry_size;
    for (size_t i = 0; i < count; i++) {
        cq->current = entries + i * cq->entry_size;
        fcx_queue_deliver(cq, cq->current, sources[i]);
    }
    cq->current = NULL;
}

/* For a read whose result `got` is an error, or has sources. Returns how many entries it used. */
static FCX_OUT_OF_LINE size_t deliver_slow(struct fabctx_cq *cq, size_t max, int got)
{
    if (got > 0) {
        deliver_with_sources(cq, (const char *)cq->batch, (size_t)got, cq->sources);
        return (size_t)got;
    }
    if (got == -FI_EAVAIL)
        got = fcx_queue_stash_error(cq);
    if (got < 0)
        fcx_defer_error(&cq->core, got);
    return fcx_queue_deliver_stash(cq, max);
}

FCX_INLINE void read_and_deliver(struct fabctx_cq *cq, size_t max)
{
    for (size_t used = 1; max && used; max -= used) {
        if (fcx_unlikely(!fcx_list_empty(&cq->stash))) {
            used = fcx_queue_deliver_stash(cq, max);
            continue;
        }
        size_t count = max < cq->read_limit ? max : cq->read_limit;
        int got = fcx_queue_read(cq, cq->batch, cq->sources, count);
        if (!got)
            return;
        if (fcx_unlikely(got < 0 || cq->wants_source)) {
            used = deliver_slow(cq, max, got);
            continue;
        }
        used = (size_t)got;
        cq->deliver_batch(cq, (const char *)cq->batch, used);
        /* A short read has emptied the queue, and another would only delay the caller. */
        if (used < count)
            return;
    }
}

FCX_INLINE int poll_locked(struct fabctx_cq *cq, size_t max)
{
    struct fcx_dispatcher *d = &cq->core;
    if (fcx_unlikely(d->dispatching || !max)) {
        /* A read of no entries only drives the provider. */
        if (!d->closing)
            fi_cq_read(cq->fid, NULL, 0);
        return 0;
    }
    if (fcx_unlikely(d->deferred_error))
        return fcx_take_deferred_error(d);
    uint64_t mark = fcx_begin_round(d);
    read_and_deliver(cq, max);
    return fcx_end_round(d, mark);
}

int fcx_queue_progress(struct fcx_dispatcher *d)
{
    return poll_locked(fcx_queue_of(d), FCX_QUEUE_BATCH);
}

static FCX_OUT_OF_LINE int poll_with_threads(struct fabctx_cq *cq, size_t max)
{
    if (!fcx_lock_take_for_progress(&cq->core.lock))
        return 0;
    int result = poll_locked(cq, max);
    fcx_unlock(&cq->core);
    return result;
}

int fabctx_cq_poll(struct fabctx_cq *cq, int max)
{
    if (fcx_unlikely(!cq))
        return fcx_fail_null(__func__, "the queue");
    if (fcx_unlikely(max < 0))
        return fcx_fail(-EINVAL, "%s: max is %d; it must not be negative", __func__, max);
    if (fcx_unlikely(cq->core.threads))
        return poll_with_threads(cq, (size_t)max);
    return poll_locked(cq, (size_t)max);
}

/* Older entries go first, so new ones queue behind any that are stashed. */
static bool must_stash(const struct fabctx_cq *cq)
{
    return cq->core.dispatching || !fcx_list_empty(&cq->stash);
}

static int deliver_stashed(struct fabctx_cq *cq, int status)
{
    if (status || cq->core.dispatching)
        return fcx_end_call(&cq->core, status);
    uint64_t mark = fcx_begin_round(&cq->core);
    fcx_queue_deliver_stash(cq, SIZE_MAX);
    return fcx_end_call(&cq->core, fcx_end_round(&cq->core, mark));
}

int fabctx_cq_dispatch(struct fabctx_cq *cq, const void *entries, size_t count,
                       const fi_addr_t *sources)
{
    if (fcx_unlikely(!cq || (count && !entries)))
        return fcx_fail_null(__func__, cq ? "the array of entries" : "the queue");
    if (fcx_unlikely(count > INT32_MAX))
        return fcx_fail(-EINVAL, "%s: the count is %zd; pass 0 when the read gave an error",
                        __func__, (ssize_t)count);
    if (fcx_unlikely(count > 1 && cq->read_limit == 1))
        return fcx_fail(-EINVAL,
                        "%s: the size of an entry is unknown; set `format` in the queue's options",
                        __func__);
    fcx_lock(&cq->core);
    if (fcx_unlikely(must_stash(cq) || !count)) {
        int status = 0;
        for (size_t i = 0; i < count && !status; i++)
            status = fcx_queue_stash(cq, (const char *)entries + i * cq->entry_size,
                                     sources ? sources[i] : FI_ADDR_NOTAVAIL, false);
        return deliver_stashed(cq, status);
    }
    uint64_t mark = fcx_begin_round(&cq->core);
    if (sources)
        deliver_with_sources(cq, entries, count, sources);
    else
        cq->deliver_batch(cq, entries, count);
    return fcx_end_call(&cq->core, fcx_end_round(&cq->core, mark));
}

int fabctx_cq_dispatch_error(struct fabctx_cq *cq, const struct fi_cq_err_entry *entry)
{
    if (!cq || !entry)
        return fcx_fail_null(__func__, cq ? "the entry" : "the queue");
    fcx_lock(&cq->core);
    if (must_stash(cq))
        return deliver_stashed(cq, fcx_queue_stash(cq, entry, FI_ADDR_NOTAVAIL, true));
    uint64_t mark = fcx_begin_round(&cq->core);
    fcx_queue_deliver_error(cq, entry);
    return fcx_end_call(&cq->core, fcx_end_round(&cq->core, mark));
}
