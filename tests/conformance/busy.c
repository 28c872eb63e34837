/* Peers that are slow to answer a first message, and peers that never will. */
#include "support/op.h"

#include <stdlib.h>
#include <unistd.h>

static void short_default(struct fabctx_ep_opts *opts)
{
    (void)opts;
    setenv("FABCTX_CONNECT_TIMEOUT_MS", "100", 1);
}

JOB_TEST(busy, a_local_peer_that_computes_has_not_failed, .configure = short_default)
{
    if (rank->id == 0) {
        send_now(rank, 1, 1, NULL, 0);
    } else {
        usleep(800000);
        CHECK_OK(recv_now(rank, 1, NULL, 0).status);
    }
}

static void no_limit(struct fabctx_ep_opts *opts)
{
    opts->connect_timeout_ms = -1;
}

JOB_TEST(busy, a_closed_endpoint_fails_with_no_time_out_and_the_cause_is_named,
         .configure = no_limit)
{
    struct op op;
    if (rank->id == 1)
        job_close(rank, 0);
    job_barrier(rank);
    if (rank->id == 1)
        return;
    int status = fabctx_send(rank->ep, 1, 1, NULL, 0, NULL, op_start(&op));
    CHECK_ERROR(status ? status : op_await(rank, &op), -ECONNRESET, "peer 1 has failed: ");
}
