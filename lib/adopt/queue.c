/* Adopting and releasing a queue, and its share of the waiting and observing calls. */
#include "adopt/queue.h"

#include "core/error.h"
#include "core/log.h"
#include "core/observe.h"
#include "core/options.h"
#include "core/wait.h"
#include "ofi/quirks.h"

#include <fabctx/progress.h>

#include <inttypes.h>
#include <stdlib.h>

void fabctx_hints(struct fi_info *hints)
{
    const uint64_t modes = FI_CONTEXT | FI_CONTEXT2;
    if (!hints)
        return;
    hints->mode |= modes;
    /* A mode of 0 in these attributes inherits `hints->mode`, and any other overrides it. */
    if (hints->tx_attr && hints->tx_attr->mode)
        hints->tx_attr->mode |= modes;
    if (hints->rx_attr && hints->rx_attr->mode)
        hints->rx_attr->mode |= modes;
}

static void init_ext(struct fcx_op_ext *core)
{
    struct fcx_queue_ext *ext = (struct fcx_queue_ext *)core;
    ext->ep = NULL;
    ext->coverage = (struct fcx_coverage){0};
}

static bool may_sleep(struct fcx_dispatcher *d, bool *poll_soon)
{
    struct fabctx_cq *cq = fcx_queue_of(d);
    struct fid *fid = &cq->fid->fid;
    /* Another thread's fabctx_arm wakes a sleeper, but its fi_* call comes later and does not. */
    if (d->threads && !fcx_list_empty(&d->flight))
        *poll_soon = true;
    return fcx_list_empty(&cq->stash) &&
           (d->waiters.provider_fd < 0 || fi_trywait(cq->fabric, &fid, 1) == 0);
}

static const struct fcx_dispatcher_ops ops = {
    .init_ext = init_ext,
    .progress = fcx_queue_progress,
    .may_sleep = may_sleep,
    .expire = fcx_queue_expire,
};

static size_t entry_size_of(enum fi_cq_format format)
{
    switch (format) {
    case FI_CQ_FORMAT_UNSPEC:
    case FI_CQ_FORMAT_CONTEXT:
        return sizeof(struct fi_cq_entry);
    case FI_CQ_FORMAT_MSG:
        return sizeof(struct fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
        return sizeof(struct fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED:
        return sizeof(struct fi_cq_tagged_entry);
    default:
        return 0;
    }
}

static int check_options(const struct fabctx_cq_opts *opts)
{
    const uint64_t known = FABCTX_THREADS | FABCTX_SLEEP | FABCTX_SOURCE;
    if (!opts->info || !opts->info->fabric_attr || !opts->info->fabric_attr->prov_name)
        return fcx_fail(-EINVAL, "fabctx_cq_adopt: `info` names no provider; set it to the fi_info "
                                 "from fi_getinfo with which the domain was opened");
    if (!entry_size_of(opts->format))
        return fcx_fail(-EINVAL, "fabctx_cq_adopt: %d is no FI_CQ_FORMAT_* that fabctx knows",
                        (int)opts->format);
    if (opts->features & ~known)
        return fcx_fail(-EINVAL,
                        "fabctx_cq_adopt: features 0x%" PRIx64 " are not for queues; "
                        "use only FABCTX_THREADS, FABCTX_SLEEP and FABCTX_SOURCE",
                        opts->features & ~known);
    if (opts->features & FABCTX_SOURCE && !(opts->info->caps & FI_SOURCE))
        return fcx_fail(-EINVAL, "fabctx_cq_adopt: FABCTX_SOURCE needs FI_SOURCE in the "
                                 "capabilities; add it to the hints");
    return 0;
}

static int wait_fd_of(struct fid_cq *queue, const struct fabctx_cq_opts *opts, unsigned quirks)
{
    enum fi_wait_obj kind = FI_WAIT_FD;
    int fd;
    if (!(opts->features & FABCTX_SLEEP) || !opts->fabric || quirks & FCX_QUIRK_NO_WAIT_FD)
        return -1;
    /* FI_GETWAIT writes whatever the wait object is, so first make sure that it is an int. */
    if (fi_control(&queue->fid, FI_GETWAITOBJ, &kind) != 0 || kind != FI_WAIT_FD)
        return -1;
    return fi_control(&queue->fid, FI_GETWAIT, &fd) == 0 ? fd : -1;
}

int fabctx_cq_adopt(struct fid_cq *queue, const struct fabctx_cq_opts *given,
                    struct fabctx_cq **adopted)
{
    struct fabctx_cq_opts opts;
    if (!queue || !adopted)
        return fcx_fail_null("fabctx_cq_adopt", queue ? "the result" : "the queue");
    *adopted = NULL;
    int status = fcx_options_read("fabctx_cq_opts", &opts, sizeof(opts), given);
    if (!status)
        status = check_options(&opts);
    if (!status)
        status = fcx_log_read_level();
    if (status)
        return status;

    struct fabctx_cq *cq = calloc(1, sizeof(*cq));
    if (!cq)
        return fcx_fail_memory("a queue");
    cq->fid = queue;
    cq->format = opts.format == FI_CQ_FORMAT_UNSPEC ? FI_CQ_FORMAT_CONTEXT : opts.format;
    cq->entry_size = entry_size_of(opts.format);
    cq->read_limit = opts.format == FI_CQ_FORMAT_UNSPEC ? 1 : FCX_QUEUE_BATCH;
    cq->quirks = fcx_quirks_of(opts.info);
    cq->wants_source = opts.features & FABCTX_SOURCE;
    cq->fabric = opts.fabric;
    cq->unowned = opts.unowned;
    cq->arg = opts.arg;
    snprintf(cq->provider, sizeof(cq->provider), "%s", opts.info->fabric_attr->prov_name);
    fcx_list_init(&cq->stash);
    fcx_pool_init(&cq->stash_pool, sizeof(struct fcx_stashed));
    fcx_queue_choose_delivery(cq, opts.features & FABCTX_THREADS);

    status = fcx_dispatcher_init(&cq->core,
                                 &(struct fcx_dispatcher_config){
                                     .ops = &ops,
                                     .ext_size = sizeof(struct fcx_queue_ext),
                                     .needs = opts.features & FABCTX_THREADS ? FCX_NEEDS_LOCK : 0,
                                     .provider_fd = wait_fd_of(queue, &opts, cq->quirks),
                                     .trace_path = opts.trace_path,
                                     .trace_events = opts.trace_events,
                                 });
    if (status) {
        free(cq);
        return status;
    }
    fcx_log(FABCTX_LOG_INFO, "adopted a completion queue of the provider %s", cq->provider);
    *adopted = cq;
    return 0;
}

int fabctx_cq_release(struct fabctx_cq *cq)
{
    if (!cq)
        return 0;
    struct fcx_dispatcher *d = &cq->core;
    fcx_lock(d);
    int status = fcx_begin_closing(d, "fabctx_cq_release");
    if (status)
        return fcx_end_call(d, status);

    fcx_begin_round(d);
    fcx_queue_deliver_stash(cq, SIZE_MAX);
    while (!fcx_list_empty(&d->flight)) {
        struct fcx_record *record = fcx_record_at(d->flight.next);
        /* The status is -ECANCELED even if its time-out had passed before. */
        fcx_record_clear(record, FCX_TIMED_OUT);
        fcx_complete(d, record,
                     &(struct fabctx_event){.status = -ECANCELED, .source = FABCTX_PEER_ANY});
    }
    fcx_unlock(d);

    status = fcx_dispatcher_destroy(d);
    fcx_pool_destroy(&cq->stash_pool);
    free(cq);
    return status;
}

static struct fcx_dispatcher *core_of(struct fabctx_cq *cq)
{
    return cq ? &cq->core : NULL;
}

int fabctx_cq_wait(struct fabctx_cq *cq, int timeout_ms)
{
    return fcx_wait(core_of(cq), __func__, timeout_ms);
}

void fabctx_cq_wake(struct fabctx_cq *cq)
{
    fcx_wake(core_of(cq));
}

int fabctx_cq_fd(struct fabctx_cq *cq)
{
    return fcx_wait_fd(core_of(cq), __func__);
}

int fabctx_cq_trywait(struct fabctx_cq *cq, int *sleep_at_most_ms)
{
    return fcx_trywait(core_of(cq), __func__, sleep_at_most_ms);
}

void fabctx_cq_dump(struct fabctx_cq *cq, FILE *out)
{
    if (!cq || !out)
        return;
    fcx_lock(&cq->core);
    fprintf(out, "fabctx queue on %s", cq->provider);
    fcx_dump_records(&cq->core, out);
    fcx_unlock(&cq->core);
}

int fabctx_cq_counters(struct fabctx_cq *cq, struct fabctx_counters *counters)
{
    return fcx_read_counters(core_of(cq), __func__, counters);
}

int fabctx_cq_watchdog(struct fabctx_cq *cq, int stall_ms, fabctx_watchdog *callback, void *arg)
{
    return fcx_set_watchdog(core_of(cq), __func__, stall_ms, callback, arg);
}

int fabctx_cq_write_trace(struct fabctx_cq *cq, FILE *out)
{
    return fcx_write_trace(core_of(cq), __func__, out);
}
