/* FABCTX_SOURCE: receiving from one peer, and learning the sender. */
#include "support/op.h"

#include <stdlib.h>

JOB_TEST(source, a_receive_takes_only_its_own_sender, .ranks = 3, .features = FABCTX_SOURCE)
{
    for (int round = 0; round < 2; round++) {
        struct op ops[3];
        int got[3] = {0};
        /* In the first round the messages are there before the receives. */
        if (rank->id && round == 0)
            send_now(rank, 0, 9, &rank->id, sizeof(int));
        progress_for(rank, 10);
        job_barrier(rank);
        for (int from = 2; rank->id == 0 && from > 0; from--)
            CHECK_OK(fabctx_recv(rank->ep, from, 9, 0, &got[from], sizeof(int), NULL,
                                 op_start(&ops[from])));
        for (int from = 1; from < 3; from++) {
            job_barrier(rank);
            if (rank->id == from && round == 1)
                send_now(rank, 0, 9, &rank->id, sizeof(int));
            if (rank->id == 0)
                CHECK(op_await(rank, &ops[from]) == 0 && got[from] == from &&
                      ops[from].event.tag == 9 && ops[from].event.valid & FABCTX_EV_SOURCE &&
                      ops[from].event.source == (fabctx_peer)from);
        }
    }
}

static void scatter_ranks(struct fabctx_ep_opts *opts)
{
    opts->rank = FABCTX_RANK_LIMIT - 1 - 4099 * opts->rank;
}

JOB_TEST(source, any_receive_learns_its_sender_whatever_the_ranks, .ranks = 3,
         .features = FABCTX_SOURCE, .configure = scatter_ranks)
{
    static int message[5000];
    struct op sends[3];
    static int got[5000];
    message[0] = rank->id;
    for (int to = 0; to < 3; to++)
        CHECK_OK(fabctx_send(rank->ep, to, 1, message, to == 1 ? sizeof(message) : 4, NULL,
                             op_start(&sends[to])));
    for (int i = 0; i < 3; i++) {
        struct fabctx_event event = recv_now(rank, 1, got, sizeof(got));
        CHECK(event.valid & FABCTX_EV_SOURCE && event.source == (fabctx_peer)got[0] &&
              event.tag == 1);
    }
    op_await_all(rank, sends, 3);
}

JOB_TEST(source, a_sender_that_is_no_peer_has_no_number, .features = FABCTX_SOURCE)
{
    if (rank->id == 1)
        CHECK_OK(fabctx_peer_remove(rank->ep, 0));
    job_barrier(rank);
    if (rank->id == 0) {
        send_now(rank, 1, 1, NULL, 0);
    } else {
        struct fabctx_event event = recv_now(rank, 1, NULL, 0);
        CHECK(event.status == 0 && !(event.valid & FABCTX_EV_SOURCE) &&
              event.source == FABCTX_PEER_ANY);
    }
}

JOB_TEST(source, naming_a_sender_needs_the_feature, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct op op;
    unsetenv("FABCTX_MATCHING");
    job_open(rank, &opts);
    CHECK_ERROR(fabctx_recv(rank->ep, 0, 1, 0, NULL, 0, NULL, op_start(&op)), -EINVAL,
                "FABCTX_SOURCE");
}
