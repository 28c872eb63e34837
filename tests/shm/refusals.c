/* shm refuses a send in the same way whether the peer is dead, closed or busy. */
#include "support/op.h"
#include "support/shm_files.h"

#include <stdlib.h>
#include <unistd.h>

static void inject_until_refused(struct op *op)
{
    struct rank *rank = op->arg;
    int status;
    while ((status = fabctx_inject(rank->ep, 2, 1, "x", 1)) == 0 || status == -EAGAIN)
        CHECK_EQ(fabctx_progress(rank->ep), 0);
    CHECK_ERROR(status, -ECONNRESET, "peer 2 has failed");
}

static void lose_peer_in_callback(struct rank *rank, bool dies)
{
    struct op op;
    if (rank->id == 0)
        send_now(rank, 2, 2, NULL, 0);
    if (rank->id == 2)
        recv_now(rank, 2, NULL, 0);
    job_barrier(rank);
    if (rank->id == 2 && dies)
        job_die();
    if (rank->id == 2)
        job_close(rank, 0);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(fabctx_send(rank->ep, 1, 3, NULL, 0, NULL, op_start(&op)));
        op.then = inject_until_refused;
        op.arg = rank;
        CHECK_OK(op_await(rank, &op));
    } else if (rank->id == 1) {
        CHECK_OK(recv_now(rank, 3, NULL, 0).status);
    }
}

JOB_TEST(refusals, a_retry_loop_in_a_callback_ends_when_the_peer_has_died, .ranks = 3)
{
    lose_peer_in_callback(rank, true);
}

JOB_TEST(refusals, a_retry_loop_in_a_callback_ends_when_the_peer_has_closed, .ranks = 3)
{
    lose_peer_in_callback(rank, false);
}

JOB_TEST(refusals, a_send_that_was_taken_for_a_closed_peer_is_reported, 0)
{
    static char buf[1 << 20];
    struct op op;
    greet(rank);
    job_barrier(rank);
    if (rank->id == 1)
        job_close(rank, 0);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        return;
    CHECK_OK(fabctx_send(rank->ep, 1, 1, buf, sizeof(buf), NULL, op_start(&op)));
    while (!op.overdues)
        CHECK(fabctx_wait(rank->ep, -1) >= 0);
    CHECK_ERROR(fabctx_inject(rank->ep, 1, 1, NULL, 0), -ECONNRESET, "closed its endpoint");
    job_close(rank, -1);
}

JOB_TEST(refusals, a_live_peer_whose_file_was_removed_fails, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct op op;
    setenv("FABCTX_CONNECT_TIMEOUT_MS", "100", 1);
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    if (rank->id == 1)
        shm_files_remove(getpid());
    CHECK_OK(fabctx_connect_all(rank->ep, 2, job_allgather, rank));
    if (rank->id == 1)
        return;
    int status = fabctx_send(rank->ep, 1, 1, NULL, 0, NULL, op_start(&op));
    CHECK_EQ(status ? status : op_await(rank, &op), -ECONNRESET);
}
