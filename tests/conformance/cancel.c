/* Cancelling, on request and by time-out. */
#include "support/op.h"

#include <stdlib.h>

JOB_TEST(cancel, a_cancelled_receive_leaves_the_message_to_the_next, 0)
{
    struct op first, second;
    int lost = 0, got = 0;
    if (rank->id == 1) {
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, &lost, 4, NULL, op_start(&first)));
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, &got, 4, NULL, op_start(&second)));
        CHECK_OK(fabctx_cancel(rank->ep, &first.req));
        CHECK_OK(fabctx_cancel(rank->ep, &first.req));
        CHECK_EQ(first.completions, 0);
    }
    job_barrier(rank);
    if (rank->id == 0) {
        send_now(rank, 1, 1, &(int){5}, 4);
        return;
    }
    CHECK(op_await(rank, &first) == -ECANCELED && op_await(rank, &second) == 0 && got == 5 &&
          !lost);
    CHECK_EQ(fabctx_cancel(rank->ep, &first.req), -EALREADY);
}

struct race {
    struct rank *rank;
    struct op first, second, others[4];
};

/* On psm2 the second receive has finished unseen by now, and a new receive gets its handle.
 * Cancelling the second must not cancel the new one. */
static void cancel_the_finished_one(struct op *op)
{
    struct race *race = op->arg;
    for (int i = 0; i < 4; i++)
        CHECK_OK(fabctx_recv(race->rank->ep, FABCTX_PEER_ANY, 2, 0, NULL, 0, NULL,
                             op_start(&race->others[i])));
    if (!race->second.completions)
        CHECK_OK(fabctx_cancel(race->rank->ep, &race->second.req));
}

JOB_TEST(cancel, cancelling_a_finished_receive_harms_no_other, 0)
{
    struct race race = {.rank = rank};
    greet(rank);
    if (rank->id == 1) {
        CHECK_OK(
            fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&race.first)));
        CHECK_OK(
            fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&race.second)));
        race.first.then = cancel_the_finished_one;
        race.first.arg = &race;
    }
    job_barrier_with(NULL, NULL);
    struct op sends[6];
    for (int i = 0; rank->id == 0 && i < 2; i++)
        CHECK_OK(fabctx_send(rank->ep, 1, 1, NULL, 0, NULL, op_start(&sends[i])));
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        CHECK(op_await(rank, &race.first) == 0 && op_await(rank, &race.second) != -EIO);
    job_barrier(rank);
    for (int i = 2; rank->id == 0 && i < 6; i++)
        CHECK_OK(fabctx_send(rank->ep, 1, 2, NULL, 0, NULL, op_start(&sends[i])));
    op_await_all(rank, rank->id == 0 ? sends : race.others, rank->id == 0 ? 6 : 4);
}

JOB_TEST(cancel, the_peer_never_sees_a_send_cancelled_in_the_backlog, 0)
{
    struct fabctx_counters counters = {.size = sizeof(counters)};
    static const int values[] = {0, 1, 2};
    struct op ops[3];
    if (job_on_psm() || job_provider_is("ucx"))
        job_skip("it takes every send at once, so there is no backlog");
    for (int i = 0; rank->id == 0 && i < 3; i++)
        CHECK_OK(fabctx_send(rank->ep, 1, 1, &values[i], 4, NULL, op_start(&ops[i])));
    if (rank->id == 0) {
        CHECK(fabctx_ep_counters(rank->ep, &counters) == 0 && counters.backlog == 3);
        CHECK_OK(fabctx_cancel(rank->ep, &ops[1].req));
    }
    job_barrier_with(NULL, NULL);
    for (int i = 0, got; i < 3; i++) {
        if (rank->id == 0)
            CHECK_EQ(op_await(rank, &ops[i]), i == 1 ? -ECANCELED : 0);
        else if (i != 1)
            CHECK(recv_now(rank, 1, &got, 4).status == 0 && got == i);
    }
}

/* Providers answer a cancel at once, so the receive is never overdue. But while fabctx-strict holds
 * the answer back, a stall of this process can use up the grace period. */
static bool timed_out_promptly(const struct op *op)
{
    return op->event.status == -ETIMEDOUT && op->overdues <= (job_has_delays() ? 1 : 0);
}

JOB_TEST(timeout, receives_time_out_in_order_and_never_early, .ranks = 1)
{
    static const int timeouts[] = {120, 0, 40};
    struct op ops[3], untimed;
    int64_t start = now_ms();
    for (int i = 0; i < 3; i++)
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL,
                             op_start_timed(&ops[i], timeouts[i])));
    CHECK_OK(fabctx_req_timeout(op_start_timed(&untimed, 1), -1));
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, &untimed.req));
    for (int step = 1; step <= 3; step++) {
        int i = step % 3;
        while (!ops[i].completions)
            CHECK(fabctx_wait(rank->ep, -1) > 0);
        CHECK(timed_out_promptly(&ops[i]) && now_ms() - start >= timeouts[i]);
    }
    send_now(rank, 0, 1, NULL, 0);
    CHECK_EQ(op_await(rank, &untimed), 0);
}

JOB_TEST(timeout, it_holds_for_one_accepted_post, .ranks = 1)
{
    struct op op;
    CHECK_EQ(fabctx_send(rank->ep, 7, 1, NULL, 0, NULL, op_start_timed(&op, 1)), -ENOENT);
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, &op.req));
    CHECK_ERROR(op_await(rank, &op), -ETIMEDOUT, "time-out");
    op.completions = 0;
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, &op.req));
    progress_for(rank, 30);
    send_now(rank, 0, 1, NULL, 0);
    CHECK_EQ(op_await(rank, &op), 0);
}

JOB_TEST(timeout, more_receives_than_the_provider_holds_all_time_out, .ranks = 1)
{
    enum {
        COUNT = 5000
    };
    struct op *ops = zeroed(COUNT * sizeof(*ops));
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL,
                             op_start_timed(&ops[i], i % 50)));
    for (int i = 0; i < COUNT; i++)
        CHECK(op_await(rank, &ops[i]) == -ETIMEDOUT && timed_out_promptly(&ops[i]));
    free(ops);
}

JOB_TEST(timeout, a_send_that_the_provider_holds_is_overdue_once_and_then_arrives, 0)
{
    const size_t len = 32 << 20;
    char *buf = zeroed(len);
    struct op op;
    greet(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(fabctx_send(rank->ep, 1, 1, buf, len, NULL, op_start_timed(&op, 10)));
        while (!op.overdues && !op.completions)
            CHECK(fabctx_wait(rank->ep, -1) > 0);
        progress_for(rank, 40);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 0)
        CHECK(op_await(rank, &op) == 0 && op.overdues == 1);
    else
        CHECK_EQ(recv_now(rank, 1, buf, len).len, len);
    free(buf);
}
