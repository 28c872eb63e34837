/* Correct but less common uses of libfabric, on which fabctx-strict must stay silent. */
#include "strict_rig.h"

#include <rdma/fi_trigger.h>
#include <sys/mman.h>

static struct fi_context2 contexts[2];
static char in[2][8];

static void one_sided_without_context_mode(void)
{
    rig.hints->mode = 0;
    rig.hints->caps = FI_RMA;
    rig.hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    open_endpoint();
}

static struct fid_cntr *open_counter(void)
{
    struct fid_cntr *counter;

    MUST(fi_cntr_open(rig.domain, &(struct fi_cntr_attr){0}, &counter, NULL));
    return counter;
}

static struct fid_ep *open_another_endpoint(struct fid_cntr *sends)
{
    struct fid_ep *ep;

    MUST(fi_endpoint(rig.domain, rig.info, &ep, NULL));
    MUST(fi_ep_bind(ep, &rig.av->fid, 0));
    MUST(fi_ep_bind(ep, &rig.cq->fid, FI_TRANSMIT | FI_RECV));
    if (sends)
        MUST(fi_ep_bind(ep, &sends->fid, FI_SEND));
    MUST(fi_enable(ep));
    return ep;
}

/* The counter says that the send is over, so its context is free before its entry is read. */
static void counted(void)
{
    open_to_self();
    struct fid_cntr *sends = open_counter();
    struct fid_ep *sender = open_another_endpoint(sends);
    for (uint64_t sent = 1; sent <= COUNT(in); sent++) {
        static struct fi_context2 reused;

        POST(fi_recv(rig.ep, in[sent - 1], 8, NULL, FI_ADDR_UNSPEC, &contexts[sent - 1]));
        POST(fi_send(sender, "counted", 8, NULL, rig.peer, &reused));
        while (fi_cntr_read(sends) < sent)
            progress();
        memset(&reused, 0, sizeof reused);
    }
    for (size_t i = 0; i < 2 * COUNT(in); i++)
        EXPECT(next_entry().err == 0);
    MUST(fi_close(&sender->fid) || fi_close(&sends->fid));
}

/* Without FI_CONTEXT a context may be shared, and a cancel concerns one endpoint's receive. */
static void cancel_shared_context(void)
{
    rig.hints->mode = 0;
    open_to_self();
    struct fid_ep *other = open_another_endpoint(NULL);
    POST(fi_recv(rig.ep, in[0], 8, NULL, FI_ADDR_UNSPEC, contexts));
    POST(fi_recv(other, in[1], 8, NULL, FI_ADDR_UNSPEC, contexts));
    MUST(fi_cancel(&rig.ep->fid, contexts));
    EXPECT(next_entry().err == FI_ECANCELED);
    MUST(fi_close(&other->fid));
}

static void deferred_send(void)
{
    struct fi_deferred_work work = {.threshold = 1, .op_type = FI_OP_SEND};
    struct fi_op_msg send = {
        .msg = {&(struct iovec){"delayed", 8}, NULL, 1, 0, &work.context, 0},
    };

    rig.hints->caps |= FI_TRIGGER;
    open_to_self();
    work.triggering_cntr = open_counter();
    work.completion_cntr = open_counter();
    work.op.msg = &send;
    send.ep = rig.ep;
    send.msg.addr = rig.peer;
    POST(fi_recv(rig.ep, in[0], 8, NULL, FI_ADDR_UNSPEC, contexts));
    MUST(fi_control(&rig.domain->fid, FI_QUEUE_WORK, &work));
    EXPECT(send.ep == rig.ep);
    MUST(fi_cntr_add(work.triggering_cntr, 1));
    await(contexts, 1);
    MUST(strcmp(in[0], "delayed"));
    while (fi_cntr_read(work.completion_cntr) == 0)
        progress();
    close_endpoint();
    MUST(fi_close(&work.triggering_cntr->fid) || fi_close(&work.completion_cntr->fid));
}

/* An info outlives the connection request that it names, and fi_domain ignores that member. */
static void stale_handle(void)
{
    struct fid_domain *second;

    open_domain();
    rig.info->handle = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(fi_domain(rig.fabric, rig.info, &second, NULL));
    MUST(fi_close(&second->fid));
    rig.info->handle = NULL;
}

/* Memory that is only reserved can be registered, unless FI_MR_ALLOCATED is in force. */
static void register_reserved(void)
{
    void *reserved = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct fid_mr *region;

    rig.hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
    open_domain();
    MUST(fi_mr_reg(rig.domain, reserved, 1, FI_RECV, 0, 1, 0, &region, NULL));
    MUST(fi_close(&region->fid));
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"one-sided", one_sided_without_context_mode},
        {"counted", counted},
        {"shared-context", cancel_shared_context},
        {"deferred", deferred_send},
        {"reserved", register_reserved},
        {"stale-handle", stale_handle},
    };

    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
