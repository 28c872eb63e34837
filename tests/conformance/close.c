/* Closing: every request gets one result, whatever the peer does. */
#include "support/op.h"

#include <stdlib.h>

static void post_while_closing(struct op *op)
{
    struct fabctx_ep *ep = op->arg;
    CHECK_ERROR(fabctx_send(ep, 0, 1, NULL, 0, NULL, &op->req), -ESHUTDOWN, "closing");
    CHECK_EQ(fabctx_recv(ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, &op->req), -ESHUTDOWN);
    CHECK_EQ(fabctx_inject(ep, 0, 1, "x", 1), -ESHUTDOWN);
    CHECK_EQ(fabctx_progress(ep), 0);
    CHECK_EQ(fabctx_ep_close(ep, 0), -EDEADLK);
}

JOB_TEST(close, receives_are_cancelled_and_new_posts_refused, .ranks = 1)
{
    enum {
        COUNT = 3000
    };
    struct op *ops = zeroed(COUNT * sizeof(*ops));
    for (int i = 0; i < COUNT; i++) {
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&ops[i])));
        ops[i].then = i % 500 ? NULL : post_while_closing;
        ops[i].arg = rank->ep;
    }
    job_close(rank, -1);
    for (int i = 0; i < COUNT; i++)
        CHECK(ops[i].completions == 1 && ops[i].event.status == -ECANCELED);
    free(ops);
}

JOB_TEST(close, it_drains_sends_and_injects, 0)
{
    enum {
        COUNT = 2000
    };
    const size_t large = 8 << 20;
    if (job_provider_is("sockets;ofi_rxm"))
        job_skip("its receiver drops messages that it has acknowledged when the sender closes");
    char *buf = rank->id == 0 ? patterned(large, 1) : zeroed(large);
    struct op *ops = zeroed(COUNT * sizeof(*ops));
    if (rank->id == 0) {
        for (int i = 0; i < COUNT; i++) {
            while (i < 100 && fabctx_inject(rank->ep, 1, 2, &i, sizeof(i)) == -EAGAIN)
                progress_once(rank);
            CHECK_OK(
                fabctx_send(rank->ep, 1, 1, buf, i == 99 ? large : 100, NULL, op_start(&ops[i])));
        }
        job_close(rank, -1);
        for (int i = 0; i < COUNT; i++)
            CHECK(ops[i].completions == 1 && ops[i].event.status == 0);
    }
    for (int i = 0, got; rank->id == 1 && i < COUNT; i++) {
        CHECK(i >= 100 || (recv_now(rank, 2, &got, sizeof(got)).status == 0 && got == i));
        CHECK(pattern_holds(buf, recv_now(rank, 1, buf, large).len, 1));
    }
    job_close(rank, 0);
    free(buf);
    free(ops);
}

static void close_with_sends_pending(struct rank *rank, bool both)
{
    const size_t len = 32 << 20;
    char *buf = zeroed(len);
    struct op ops[3];
    greet(rank);
    job_barrier_with(NULL, NULL);
    if (both || rank->id == 0) {
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 9, 0, NULL, 0, NULL, op_start(&ops[0])));
        CHECK_OK(fabctx_send(rank->ep, rank->other, 1, buf, len, NULL, op_start(&ops[1])));
        CHECK_OK(fabctx_send(rank->ep, rank->other, 1, buf, len, NULL, op_start(&ops[2])));
        job_close(rank, 50);
        for (int i = 0; i < 3; i++)
            CHECK(ops[i].completions == 1 && (both || ops[i].event.status == -ECANCELED));
    }
    job_barrier_with(NULL, NULL);
    job_close(rank, 0);
    free(buf);
}

JOB_TEST(close, while_the_peer_closes_too, 0)
{
    if (job_provider_is("tcp") && fi_version() >= FI_VERSION(1, 22))
        job_skip("tcp can crash at close if the sender of an unmatched message left halfway");
    close_with_sends_pending(rank, true);
}

JOB_TEST(close, while_the_peer_no_longer_polls, 0)
{
    close_with_sends_pending(rank, false);
}

JOB_TEST(close, everything_can_be_opened_again_and_again, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    for (int round = 0; round < (job_on_psm2() ? 18 : 4); round++) {
        job_open(rank, &opts);
        greet(rank);
        job_barrier_with(NULL, NULL);
        job_close(rank, 1000);
        job_barrier(rank);
    }
}
