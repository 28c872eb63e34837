/* libpsm2 spins while a local peer's queue is full. It must stop once that peer is gone. */
#include "support/op.h"

#include <stdlib.h>
#include <unistd.h>

/* Many times what the queues hold. */
#define LONG ((size_t)16 << 20)

static void nap(void *unused)
{
    (void)unused;
    usleep(1000);
}

/* Rank 2 accepts a long message of rank 0's, which has not polled since it offered it. */
static void match_long_message(struct rank *rank, char *buf, struct op *op)
{
    if (rank->id == 0)
        send_now(rank, 2, 2, NULL, 0);
    if (rank->id == 2)
        recv_now(rank, 2, NULL, 0);
    job_barrier(rank);
    job_barrier_with(nap, NULL);
    if (rank->id == 0)
        CHECK_OK(fabctx_send(rank->ep, 2, 1, buf, LONG, NULL, op_start(op)));
    job_barrier_with(nap, NULL);
    if (rank->id == 2) {
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, buf, LONG, NULL, op_start(op)));
        for (int round = 0; round < 4; round++)
            progress_once(rank);
    }
    job_barrier_with(nap, NULL);
}

static void go_on_without_rank_2(struct rank *rank, const struct op *op)
{
    while (rank->id == 0 && !op->completions && !op->overdues)
        progress_once(rank);
    greet(rank);
    job_barrier(rank);
    job_leave();
}

JOB_TEST(full_queues, a_receiver_dies_after_it_has_matched_a_long_message, .ranks = 3)
{
    struct op op;
    match_long_message(rank, zeroed(LONG), &op);
    if (rank->id == 2)
        job_die();
    job_await_end(2);
    go_on_without_rank_2(rank, &op);
}

JOB_TEST(full_queues, a_receiver_closes_after_it_has_matched_a_long_message, .ranks = 3)
{
    struct op op;
    match_long_message(rank, zeroed(LONG), &op);
    if (rank->id == 2)
        job_close(rank, 0);
    job_barrier_with(nap, NULL);
    go_on_without_rank_2(rank, &op);
}

JOB_TEST(full_queues, a_receiver_that_only_pauses_loses_nothing, .ranks = 3)
{
    char *buf = rank->id == 0 ? patterned(LONG, 3) : zeroed(LONG);
    struct op op;
    match_long_message(rank, buf, &op);
    /* Long enough for the sender to look at it several times. */
    if (rank->id == 2)
        usleep(800000);
    if (rank->id != 1)
        CHECK(op_await(rank, &op) == 0 && pattern_holds(buf, LONG, 3));
    free(buf);
}

JOB_TEST(full_queues, a_flood_to_a_dead_peer_ends_in_an_error, 0)
{
    int status = 0;
    if (!job_on_psm2())
        job_skip("psm3 goes on spinning");
    greet(rank);
    job_barrier(rank);
    if (rank->id == 1)
        job_die();
    job_await_end(1);
    for (int i = 0; i < 5000; i++)
        CHECK((status = fabctx_inject(rank->ep, 1, 1, "x", 1)) == 0 || status == -ECONNRESET);
    while (!status) {
        progress_for(rank, 20);
        status = fabctx_inject(rank->ep, 1, 1, "x", 1);
    }
    CHECK_EQ(status, -ECONNRESET);
    job_leave();
}
