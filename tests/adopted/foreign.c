/* A completion entry whose request is in flight on another queue, or on an endpoint. */
#include "adopted/raw.h"

#include <sched.h>

#define REFUSED "not a record armed on this queue"

static void await_refusal(struct raw *raw, struct fabctx_cq *reader)
{
    int result;
    while (!(result = fabctx_cq_poll(reader, 8))) {
        CHECK_EQ(fabctx_cq_poll(reader == raw->rx ? raw->tx : raw->rx, 8), 0);
        sched_yield();
    }
    CHECK_ERROR(result, -EFAULT, REFUSED);
}

JOB_TEST(foreign, a_record_armed_on_the_wrong_queue_is_reported, .no_endpoint = true)
{
    struct raw raw;
    struct op op;
    raw_pair(rank, &raw, (struct raw_options){.separate_queues = true});
    if (rank->id == 0) {
        void *context = fabctx_arm(raw.rx, op_start(&op), 0);
        RETRY(&raw, fi_tsend(raw.ep, NULL, 0, NULL, raw.other, 1, context));
        await_refusal(&raw, raw.tx);
    } else {
        void *context = fabctx_arm(raw.tx, op_start(&op), FABCTX_ARM_RECV);
        RETRY(&raw, fi_trecv(raw.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, context));
        await_refusal(&raw, raw.rx);
    }
    CHECK(!op.completions && fabctx_req_in_flight(&op.req));
    raw_close(&raw);
    CHECK(op.completions == 1 && op.event.status == -ECANCELED);
}

static struct fabctx_cq *adopt(const struct raw *raw, enum fi_cq_format format, uint64_t features)
{
    struct fabctx_cq *cq;
    struct fabctx_cq_opts opts = {
        .size = sizeof(opts), .info = raw->info, .format = format, .features = features};
    CHECK_OK(fabctx_cq_adopt(raw->tx_fid, &opts, &cq));
    return cq;
}

static void check_refused(struct fabctx_cq *cq, struct op *op, uint64_t flags)
{
    struct fi_cq_tagged_entry entry = {.op_context = &op->req, .flags = flags};
    struct fi_cq_err_entry error = {.op_context = &op->req, .flags = flags, .err = FI_EIO};
    CHECK_ERROR(fabctx_cq_dispatch(cq, &entry, 1, NULL), -EFAULT, REFUSED);
    CHECK_ERROR(fabctx_cq_dispatch(cq, &entry, 1, &(fi_addr_t){0}), -EFAULT, REFUSED);
    CHECK_ERROR(fabctx_cq_dispatch_error(cq, &error), -EFAULT, REFUSED);
    CHECK(!op->completions && fabctx_req_in_flight(&op->req));
}

static void no_message(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req, (void)event;
    job_fail(__FILE__, __LINE__, "another queue's entry reached `partial`");
}

JOB_TEST(foreign, every_kind_of_record_is_refused_in_every_format, .ranks = 1, .no_endpoint = true)
{
    struct raw raw;
    struct op send, exported, receive, timed, multi, on_endpoint;
    struct fabctx_req_ops multi_ops = op_vtable;
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = "tcp", .nic = "lo"};
    char buffer[64];
    multi_ops.partial = no_message;
    raw_open(&raw, (struct raw_options){.separate_queues = true});
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&on_endpoint)));
    CHECK(fabctx_arm(raw.rx, op_start(&send), 0));
    CHECK((fabctx_arm)(raw.rx, op_start(&exported), 0));
    CHECK(fabctx_arm_on(raw.rx, raw.ep, op_start(&receive), FABCTX_ARM_RECV));
    CHECK(fabctx_arm(raw.rx, op_start_timed(&timed, 1000 * JOB_SECONDS), FABCTX_ARM_RECV));
    fabctx_req_init(op_start(&multi), &multi_ops);
    CHECK(fabctx_arm_multi(raw.rx, raw.ep, &multi.req, buffer, sizeof(buffer)));

    for (enum fi_cq_format format = FI_CQ_FORMAT_UNSPEC; format <= FI_CQ_FORMAT_TAGGED; format++) {
        for (uint64_t features = 0; features <= FABCTX_THREADS; features += FABCTX_THREADS) {
            CHECK_OK(fabctx_cq_release(raw.tx));
            raw.tx = adopt(&raw, format, features);
            check_refused(raw.tx, &send, FI_SEND);
            check_refused(raw.tx, &exported, FI_SEND);
            check_refused(raw.tx, &receive, FI_RECV);
            check_refused(raw.tx, &timed, FI_RECV);
            check_refused(raw.tx, &multi, FI_RECV | FI_MULTI_RECV);
            check_refused(raw.tx, &on_endpoint, FI_RECV);
        }
    }
    job_close(rank, 0);
    raw_close(&raw);
    CHECK(on_endpoint.completions == 1 && send.completions == 1 && multi.completions == 1);
}
