/* Misuse, cancel, time-outs, waits and release on an adopted queue. */
#include "adopted/raw.h"

#include <pthread.h>
#include <stdlib.h>

static void nest(struct op *op)
{
    struct raw *raw = op->arg;
    CHECK_EQ(fabctx_cq_poll(raw->rx, 8), 0);
    CHECK_ERROR(fabctx_cq_release(raw->rx), -EDEADLK, "from a callback");
    CHECK_EQ(fabctx_cq_wait(raw->rx, 0), -EDEADLK);
}

JOB_TEST(lifetime, misuse_is_refused_and_harms_nothing, .no_endpoint = true)
{
    static const struct fabctx_req blank;
    struct raw raw;
    struct op op, idle;
    struct fabctx_cq *cq;
    raw_pair(rank, &raw, (struct raw_options){.separate_queues = true});
    CHECK_ERROR(fabctx_cq_adopt(raw.rx_fid,
                                &(struct fabctx_cq_opts){.size = sizeof(struct fabctx_cq_opts)},
                                &cq),
                -EINVAL, "info");
    raw_recv(&raw, 1, NULL, 0, op_start(&op));
    op.then = nest;
    op.arg = &raw;
    CHECK(!fabctx_arm(raw.rx, &op.req, FABCTX_ARM_RECV) && errno == EBUSY &&
          strstr(fabctx_last_error(), "in flight"));
    CHECK(!fabctx_arm(raw.rx, (struct fabctx_req *)&blank, 0) && errno == EINVAL);
    CHECK(!fabctx_arm(raw.rx, op_start(&idle), 8) && !fabctx_arm(raw.rx, NULL, 0) &&
          !fabctx_arm(NULL, &idle.req, 0));
    CHECK(!fabctx_arm(raw.rx, &idle.req, FABCTX_ARM_MULTI) &&
          strstr(fabctx_last_error(), "partial"));
    CHECK_ERROR(fabctx_cq_cancel(raw.rx, raw.ep, &idle.req), -EALREADY, "idle");
    CHECK_ERROR(fabctx_cq_cancel(raw.tx, raw.ep, &op.req), -EINVAL, "elsewhere");
    fabctx_disarm(raw.tx, &op.req);
    CHECK(fabctx_arm(raw.tx, &idle.req, 0));
    CHECK_ERROR(fabctx_cq_cancel(raw.tx, raw.ep, &idle.req), -EOPNOTSUPP, "FABCTX_ARM_RECV");
    fabctx_disarm(raw.tx, &idle.req);

    struct fi_cq_tagged_entry stray = {.op_context = &idle.req};
    CHECK_ERROR(fabctx_cq_dispatch(raw.rx, &stray, 1, NULL), -EFAULT, "not a record armed");
    CHECK_ERROR(fabctx_cq_dispatch(raw.rx, &stray, (size_t)-FI_EAGAIN, NULL), -EINVAL, "pass 0");
    raw_send_now(&raw, 1, NULL, 0);
    CHECK_EQ(raw_await(&raw, &op), 0);
    raw_close(&raw);
    CHECK_EQ(idle.completions, 0);
}

/* Polling psm2's transmit queue finishes a receive unseen and frees its handle, which the next
 * receive gets. A plain fi_cancel would then cancel that one. */
JOB_TEST(lifetime, cancelling_a_finished_receive_harms_no_other, .no_endpoint = true)
{
    struct raw raw;
    struct op finished, next;
    raw_pair(rank, &raw, (struct raw_options){.separate_queues = true});
    if (rank->id == 0) {
        raw_send_now(&raw, 1, NULL, 0);
        raw_barrier(&raw);
        raw_barrier(&raw);
        raw_send_now(&raw, 2, NULL, 0);
    } else {
        raw_recv(&raw, 1, NULL, 0, op_start(&finished));
        job_barrier_with(raw_poll, &(struct raw){.tx = raw.tx, .rx = raw.tx});
        raw_poll_for(&(struct raw){.tx = raw.tx, .rx = raw.tx}, 20);
        raw_recv(&raw, 2, NULL, 0, op_start(&next));
        if (!finished.completions)
            CHECK_OK(fabctx_cq_cancel(raw.rx, raw.ep, &finished.req));
        raw_barrier(&raw);
        CHECK(raw_await(&raw, &finished) == 0 && raw_await(&raw, &next) == 0);
    }
    raw_close(&raw);
}

static void arm_again(struct op *op)
{
    CHECK(!fabctx_arm(op->arg, &op->req, 0) && errno == ESHUTDOWN);
}

JOB_TEST(lifetime, time_outs_cancel_or_report_and_release_returns_the_rest, .no_endpoint = true)
{
    struct fabctx_counters counters = {.size = sizeof(counters)};
    struct raw raw;
    struct op cancelled, kept, untimed;
    char *text;
    size_t len;
    raw_pair(rank, &raw, (struct raw_options){.features = FABCTX_SLEEP});
    raw_recv(&raw, 1, NULL, 0, op_start_timed(&cancelled, 10));
    raw_recv(&raw, 1, NULL, 0, op_start(&untimed));
    untimed.then = arm_again;
    untimed.arg = raw.rx;
    CHECK(fabctx_arm(raw.rx, op_start_timed(&kept, 10), FABCTX_ARM_RECV));
    fabctx_disarm(raw.rx, &kept.req);
    void *context = fabctx_arm(raw.rx, &kept.req, FABCTX_ARM_RECV);
    RETRY(&raw, fi_trecv(raw.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, context));
    while (!cancelled.completions || !kept.overdues)
        CHECK(fabctx_cq_wait(raw.rx, -1) > 0);
    CHECK_EQ(fabctx_cq_wait(raw.rx, 30), 0);
    CHECK(cancelled.event.status == -ETIMEDOUT && !cancelled.overdues && kept.overdues == 1 &&
          !kept.completions);

    FILE *out = open_memstream(&text, &len);
    fabctx_cq_dump(raw.rx, out);
    fclose(out);
    CHECK(strstr(text, "2 outstanding") &&
          strstr(text, "\"test op\" recv state=posted,timed-out,overdue"));
    free(text);
    CHECK(fabctx_cq_counters(raw.rx, &counters) == 0 && counters.posted == 3 &&
          counters.overdue == 1);
    raw_close(&raw);
    CHECK(kept.completions == 1 && kept.event.status == -ECANCELED);
    CHECK(untimed.completions == 1 && untimed.event.status == -ECANCELED);
}

struct worker {
    struct fabctx_req req;
    struct raw *raw;
    uint64_t tag;
    _Atomic bool done;
};

static void mark_done(struct fabctx_req *req, const struct fabctx_event *event)
{
    CHECK_EQ(event->status, 0);
    fabctx_container_of(req, struct worker, req)->done = true;
}

static void *exchange(void *arg)
{
    static const struct fabctx_req_ops ops = {.complete = mark_done};
    struct worker *worker = arg;
    struct raw *raw = worker->raw;
    fabctx_req_init(&worker->req, &ops);
    for (int round = 0; round < 100; round++) {
        worker->done = false;
        raw_recv(raw, worker->tag, NULL, 0, &worker->req);
        RETRY(raw, fi_tinject(raw->ep, NULL, 0, raw->other, worker->tag));
        while (!worker->done)
            CHECK(fabctx_cq_wait(raw->rx, -1) >= 0);
    }
    return NULL;
}

JOB_TEST(lifetime, threads_arm_and_wait_at_once, .no_endpoint = true)
{
    struct raw raw;
    struct worker workers[3];
    pthread_t threads[3];
    struct op op;
    raw_pair(rank, &raw, (struct raw_options){.features = FABCTX_THREADS | FABCTX_SLEEP});
    raw_recv(&raw, 9, NULL, 0, op_start(&op));
    raw_send_now(&raw, 9, NULL, 0);
    raw_await(&raw, &op);
    for (int i = 0; i < 3; i++) {
        workers[i] = (struct worker){.raw = &raw, .tag = i};
        CHECK_OK(pthread_create(&threads[i], NULL, exchange, &workers[i]));
    }
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    fabctx_cq_wake(raw.rx);
    CHECK_EQ(fabctx_cq_wait(raw.rx, -1), 0);
    raw_close(&raw);
}
