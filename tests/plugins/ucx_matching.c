/* The receives that "ucx" holds back until their message has arrived. */
#include "plugins/ucx_settings.h"

TestSuite(ucx_matching, .init = use_ucx);

/* Receives on either side of the size at which they start to wait for their message's length, with
 * and without wildcards, must pair with messages as one queue would. */
static void match_mixed_sizes(struct rank *rank)
{
    enum {
        COUNT = 240,
        TAGS = 4
    };
    static const size_t sizes[] = {8, 8192, 8193, 1 << 20};
    static struct op ops[COUNT];
    static struct {
        uint64_t tag, ignore;
        size_t room, len;
        char *buf;
    } plan[COUNT];
    unsigned seed = 7;
    for (size_t i = 0; i < COUNT; i++) {
        plan[i].tag = rand_r(&seed) % TAGS;
        plan[i].ignore = rand_r(&seed) % 3 ? 0 : TAGS - 1;
        plan[i].room = sizes[rand_r(&seed) % 4];
        plan[i].len = sizes[rand_r(&seed) % 4];
        plan[i].buf = rank->id == 0 ? patterned(plan[i].len, i) : zeroed(plan[i].room + 1);
    }
    for (size_t i = 0; i < COUNT; i++) {
        /* The first third of the receives is surely early, and the rest races. */
        if (i == (rank->id == 0 ? 0 : COUNT / 3))
            job_barrier(rank);
        CHECK_OK(rank->id == 0 ? fabctx_send(rank->ep, 1, plan[i].tag, plan[i].buf, plan[i].len,
                                             NULL, op_start(&ops[i]))
                               : fabctx_recv(rank->ep, FABCTX_PEER_ANY, plan[i].tag, plan[i].ignore,
                                             plan[i].buf, plan[i].room, NULL, op_start(&ops[i])));
        if (i % 7 == 0)
            progress_once(rank);
    }
    for (size_t i = 0; i < COUNT; i++) {
        bool cut = rank->id == 1 && plan[i].len > plan[i].room;
        size_t len = cut ? plan[i].room : plan[i].len;
        CHECK_EQ(op_await(rank, &ops[i]), cut ? -EMSGSIZE : 0);
        CHECK(ops[i].event.len == len && pattern_holds(plan[i].buf, len, i));
        CHECK(rank->id == 0 || (ops[i].event.tag == plan[i].tag && !plan[i].buf[plan[i].room]));
        free(plan[i].buf);
    }
}

JOB_TEST(ucx_matching, small_and_large_receives_keep_one_order, .ranks = 2)
{
    match_mixed_sizes(rank);
}

JOB_TEST(ucx_matching, small_and_large_receives_keep_one_order_without_error_handling,
         .configure = without_error_handling)
{
    match_mixed_sizes(rank);
}

JOB_TEST(ucx_matching, small_and_large_receives_keep_one_order_over_tcp, .configure = over_tcp)
{
    match_mixed_sizes(rank);
}

JOB_TEST(ucx_matching, cancelling_a_large_receive_frees_the_one_behind_it, .ranks = 1,
         .features = FABCTX_SLEEP)
{
    static char large[1 << 16];
    char small[8];
    struct op first, second, third, send;
    CHECK_OK(
        fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, large, sizeof(large), NULL, op_start(&first)));
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, small, sizeof(small), NULL,
                         op_start(&second)));
    CHECK_OK(
        fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, large, sizeof(large), NULL, op_start(&third)));
    CHECK_OK(fabctx_cancel(rank->ep, &first.req));
    CHECK_EQ(op_await(rank, &first), -ECANCELED);
    send_now(rank, 0, 1, "second", 7);
    /* This arrives inside the send, and so no event tells a sleeper of it. */
    CHECK_OK(fabctx_send(rank->ep, 0, 1, "third", 6, NULL, op_start(&send)));
    while (!third.completions)
        CHECK(fabctx_wait(rank->ep, -1) >= 0);
    CHECK(second.completions && strcmp(small, "second") == 0 && strcmp(large, "third") == 0);
    CHECK_OK(op_await(rank, &send));
}
