#include "adopted/raw.h"

#include "support/idle.h"

#include <stdlib.h>

static void note_unowned(void *arg, const struct fabctx_event *event)
{
    struct raw *raw = arg;
    raw->unowned++;
    raw->last_unowned = *event;
}

static struct fi_info *find(const struct raw_options *options)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    fabctx_hints(hints);
    hints->caps = FI_MSG | FI_TAGGED | options->caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->data_progress = hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->av_type = FI_AV_TABLE;
    hints->domain_attr->cq_data_size = options->cq_data_size;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(job_provider());
    hints->domain_attr->name = job_provider_is("tcp") ? strdup("lo") : NULL;
    CHECK_OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    CHECK(!strstr(info->fabric_attr->prov_name, "rxd"));
    return info;
}

static struct fabctx_cq *open_queue(struct raw *raw, const struct raw_options *options,
                                    uint64_t directions, struct fid_cq **fid)
{
    enum fi_cq_format format = options->format ? options->format : FI_CQ_FORMAT_TAGGED;
    bool descriptor = options->features & FABCTX_SLEEP && !job_provider_is("shm");
    struct fi_cq_attr attr = {.format = format, .wait_obj = descriptor ? FI_WAIT_FD : FI_WAIT_NONE};
    struct fabctx_cq_opts opts = {.size = sizeof(opts),
                                  .info = raw->info,
                                  .format = format,
                                  .features = options->features,
                                  .unowned = note_unowned,
                                  .arg = raw,
                                  .fabric = raw->fabric,
                                  .trace_events = options->trace_events};
    struct fabctx_cq *cq;
    CHECK_OK(fi_cq_open(raw->domain, &attr, fid, NULL));
    CHECK_OK(fi_ep_bind(raw->ep, &(*fid)->fid, directions));
    CHECK_OK(fabctx_cq_adopt(*fid, &opts, &cq));
    return cq;
}

static void set_minimum(struct raw *raw, size_t minimum)
{
    if (minimum)
        CHECK_OK(fi_setopt(&raw->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
                           sizeof(minimum)));
}

void raw_open(struct raw *raw, struct raw_options options)
{
    *raw = (struct raw){.info = find(&options)};
    CHECK_OK(fi_fabric(raw->info->fabric_attr, &raw->fabric, NULL));
    CHECK_OK(fi_domain(raw->fabric, raw->info, &raw->domain, NULL));
    CHECK_OK(fi_av_open(raw->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &raw->av, NULL));
    CHECK_OK(fi_endpoint(raw->domain, raw->info, &raw->ep, NULL));
    CHECK_OK(fi_ep_bind(raw->ep, &raw->av->fid, 0));
    raw->tx = raw->rx = open_queue(
        raw, &options, FI_TRANSMIT | (options.separate_queues ? 0 : FI_RECV), &raw->tx_fid);
    raw->rx_fid = raw->tx_fid;
    if (options.separate_queues)
        raw->rx = open_queue(raw, &options, FI_RECV, &raw->rx_fid);
    /* shm 1.17 crashes if the minimum is set before enabling, and 2.6 ignores it afterwards. */
    bool early = fi_version() >= FI_VERSION(2, 0);
    if (early)
        set_minimum(raw, options.min_multi_recv);
    CHECK_OK(fi_enable(raw->ep));
    if (!early)
        set_minimum(raw, options.min_multi_recv);
}

void raw_pair(struct rank *rank, struct raw *raw, struct raw_options options)
{
    uint64_t mine[64] = {0}, theirs[64];
    size_t len = sizeof(mine);
    raw_open(raw, options);
    CHECK_OK(fi_getname(&raw->ep->fid, mine, &len));
    job_exchange(rank, mine, (int)rank->other, theirs, sizeof(theirs));
    CHECK_EQ(fi_av_insert(raw->av, theirs, 1, &raw->other, 0, NULL), 1);
    job_barrier_with(NULL, NULL);
}

void raw_close(struct raw *raw)
{
    raw_barrier(raw);
    job_barrier_with(NULL, NULL);
    CHECK_OK(fi_close(&raw->ep->fid));
    if (raw->rx != raw->tx) {
        CHECK_OK(fabctx_cq_release(raw->rx));
        CHECK_OK(fi_close(&raw->rx_fid->fid));
    }
    CHECK_OK(fabctx_cq_release(raw->tx));
    CHECK_OK(fi_close(&raw->tx_fid->fid));
    fi_close(&raw->av->fid);
    fi_close(&raw->domain->fid);
    fi_close(&raw->fabric->fid);
    fi_freeinfo(raw->info);
}

void raw_poll(void *arg)
{
    static _Thread_local unsigned idle_rounds;
    struct raw *raw = arg;
    int sent = fabctx_cq_poll(raw->tx, 16), received = fabctx_cq_poll(raw->rx, 16);
    CHECK(sent >= 0 && received >= 0);
    if (sent || received)
        idle_rounds = 0;
    else
        idle_round(&idle_rounds);
}

void raw_poll_for(struct raw *raw, int ms)
{
    for (int64_t end = now_ms() + ms; now_ms() < end;)
        raw_poll(raw);
}

void raw_barrier(struct raw *raw)
{
    job_barrier_with(raw_poll, raw);
}

int raw_await(struct raw *raw, struct op *op)
{
    while (!op->completions)
        raw_poll(raw);
    CHECK_EQ(op->completions, 1);
    return op->event.status;
}

void raw_send(struct raw *raw, uint64_t tag, const void *buf, size_t len, struct op *op)
{
    op_start(op);
    for (;; raw_poll(raw)) {
        void *context = fabctx_arm(raw->tx, &op->req, 0);
        CHECK(context);
        ssize_t result = tag == UNTAGGED
                             ? fi_send(raw->ep, buf, len, NULL, raw->other, context)
                             : fi_tsend(raw->ep, buf, len, NULL, raw->other, tag, context);
        if (!result)
            return;
        CHECK_EQ(result, -FI_EAGAIN);
        fabctx_disarm(raw->tx, &op->req);
    }
}

void raw_send_now(struct raw *raw, uint64_t tag, const void *buf, size_t len)
{
    struct op op;
    raw_send(raw, tag, buf, len, &op);
    CHECK_EQ(raw_await(raw, &op), 0);
}

void raw_recv(struct raw *raw, uint64_t tag, void *buf, size_t len, struct fabctx_req *req)
{
    void *context = fabctx_arm_on(raw->rx, raw->ep, req, FABCTX_ARM_RECV);
    CHECK(context);
    RETRY(raw, tag == UNTAGGED
                   ? fi_recv(raw->ep, buf, len, NULL, FI_ADDR_UNSPEC, context)
                   : fi_trecv(raw->ep, buf, len, NULL, FI_ADDR_UNSPEC, tag, 0, context));
}
