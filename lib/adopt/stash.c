/* Reading the queue, and keeping entries whose callbacks cannot run yet. */
#include "adopt/queue.h"

#include "core/error.h"
#include "ofi/quirks.h"

#include <string.h>

static int fail_reading(const struct fabctx_cq *cq, ssize_t result)
{
    return fcx_fail(-EIO, "cannot read the completion queue of %s: %s", cq->provider,
                    fi_strerror((int)-result));
}

int fcx_queue_read(struct fabctx_cq *cq, void *entries, fi_addr_t *sources, size_t count)
{
    ssize_t got;
    if (cq->wants_source) {
        if (cq->quirks & FCX_QUIRK_ONE_SOURCE_PER_READ)
            count = 1;
        memset(sources, 0xff, count * sizeof(*sources));
        got = fi_cq_readfrom(cq->fid, entries, count, sources);
    } else {
        got = fi_cq_read(cq->fid, entries, count);
    }
    if (got >= 0 || got == -FI_EAVAIL)
        return (int)got;
    return got == -FI_EAGAIN ? 0 : fail_reading(cq, got);
}

static void mark_finished(struct fabctx_cq *cq, const void *entry, int status)
{
    struct fi_cq_msg_entry head = {0};
    memcpy(&head, entry, cq->format == FI_CQ_FORMAT_CONTEXT ? cq->entry_size : sizeof(head));
    struct fcx_record *record = head.op_context;
    if (record && fcx_in_flight(record) && fcx_owner(record) == &cq->core &&
        (fcx_kind(record) != FCX_MULTI || fcx_multi_releases(cq, record, head.flags, status)))
        fcx_record_set(record, FCX_FINISHED);
}

static void keep(struct fabctx_cq *cq, struct fcx_stashed *item, bool failed)
{
    struct fi_cq_err_entry *error = &item->entry.error;
    item->failed = failed;
    /* The provider's own copy lasts only until the next read. */
    if (failed && error->err_data && error->err_data != item->error_data) {
        if (error->err_data_size > sizeof(item->error_data))
            error->err_data_size = sizeof(item->error_data);
        memcpy(item->error_data, error->err_data, error->err_data_size);
        error->err_data = item->error_data;
    }
    mark_finished(cq, &item->entry, failed ? fcx_status_of_fi_error(error->err) : 0);
    fcx_list_append(&cq->stash, &item->link);
}

/* Taken before a read, so that no entry is read that cannot be kept. */
static struct fcx_stashed *new_item(struct fabctx_cq *cq)
{
    struct fcx_stashed *item = fcx_pool_take(&cq->stash_pool);
    if (item)
        *item = (struct fcx_stashed){.source = FI_ADDR_NOTAVAIL};
    else
        (void)fcx_fail_memory("a completion entry");
    return item;
}

int fcx_queue_stash(struct fabctx_cq *cq, const void *entry, fi_addr_t source, bool failed)
{
    struct fcx_stashed *item = new_item(cq);
    if (!item)
        return -ENOMEM;
    /* A caller built against older headers has an error entry that ends here. */
    size_t error_size = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t);
    memcpy(&item->entry, entry, failed ? error_size : cq->entry_size);
    item->source = source;
    keep(cq, item, failed);
    return 0;
}

int fcx_queue_stash_error(struct fabctx_cq *cq)
{
    struct fcx_stashed *item = new_item(cq);
    if (!item)
        return -ENOMEM;
    item->entry.error.err_data = item->error_data;
    item->entry.error.err_data_size = sizeof(item->error_data);
    ssize_t got = fi_cq_readerr(cq->fid, &item->entry.error, 0);
    if (got > 0) {
        keep(cq, item, true);
        return 1;
    }
    fcx_pool_give(&cq->stash_pool, item);
    return got == 0 || got == -FI_EAGAIN ? 0 : fail_reading(cq, got);
}

static int stash_next(struct fabctx_cq *cq)
{
    struct fcx_stashed *item = new_item(cq);
    if (!item)
        return -ENOMEM;
    int got = fcx_queue_read(cq, &item->entry, &item->source, 1);
    if (got > 0) {
        keep(cq, item, false);
        return got;
    }
    fcx_pool_give(&cq->stash_pool, item);
    return got == -FI_EAVAIL ? fcx_queue_stash_error(cq) : got;
}

int fcx_queue_drain_cq(struct fabctx_cq *cq)
{
    if (cq->current)
        for (const char *at = cq->current + cq->entry_size; at < cq->batch_end;
             at += cq->entry_size)
            mark_finished(cq, at, 0);
    int got;
    do
        got = stash_next(cq);
    while (got > 0);
    return got;
}

size_t fcx_queue_deliver_stash(struct fabctx_cq *cq, size_t max)
{
    size_t delivered = 0;
    /* Callbacks may add more, and those wait for the next round. */
    for (struct fcx_link *last = cq->stash.prev, *link = NULL;
         link != last && delivered < max && !fcx_list_empty(&cq->stash); delivered++) {
        link = cq->stash.next;
        struct fcx_stashed *item = (struct fcx_stashed *)link;
        fcx_list_remove(link);
        if (item->failed)
            fcx_queue_deliver_error(cq, &item->entry.error);
        else
            fcx_queue_deliver(cq, &item->entry, item->source);
        fcx_pool_give(&cq->stash_pool, item);
    }
    return delivered;
}
