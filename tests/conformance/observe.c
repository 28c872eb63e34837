/* Dumps, counters and the watchdog. */
#include "support/op.h"

#include <stdlib.h>

JOB_TEST(observe, a_dump_lists_each_record_and_counters_add_up, .ranks = 1,
         .features = FABCTX_SOURCE | FABCTX_AM)
{
    struct fabctx_counters counters = {.size = sizeof(counters)};
    struct op ops[4];
    char *text, byte;
    size_t len;
    CHECK_OK(fabctx_recv(rank->ep, 0, 0xabc, 0, &byte, 1, NULL, op_start(&ops[0])));
    CHECK_OK(
        fabctx_recv(rank->ep, FABCTX_PEER_ANY, 2, 0, NULL, 0, NULL, op_start_timed(&ops[1], 0)));
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 3, 0, NULL, 0, NULL, op_start(&ops[2])));
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 4, 0, &byte, 1, NULL, op_start(&ops[3])));
    FILE *out = open_memstream(&text, &len);
    fabctx_ep_dump(rank->ep, out);
    fclose(out);
    CHECK(strstr(text, "4 outstanding") &&
          strstr(text, "\"test op\" recv peer=0 tag=0xabc len=1 state=") &&
          strstr(text, "peer=any tag=0x3") && !strstr(text, "pack"));
    free(text);

    CHECK_OK(fabctx_cancel(rank->ep, &ops[2].req));
    send_now(rank, 0, 4, "ab", 2);
    for (int i = 1; i < 4; i++)
        op_await(rank, &ops[i]);
    CHECK_OK(fabctx_ep_counters(rank->ep, &counters));
    CHECK(counters.posted == 5 && counters.completed == 4 && counters.outstanding == 1);
    CHECK(counters.cancelled == 1 && counters.timed_out == 1 && counters.truncated == 1 &&
          !counters.failed);
    job_close(rank, 0);
}

static void count_firing(void *arg, int stalled_ms)
{
    CHECK(stalled_ms >= 30);
    ++*(int *)arg;
}

JOB_TEST(observe, the_watchdog_fires_once_for_each_stall, .ranks = 1,
         .features = FABCTX_SLEEP | FABCTX_AM)
{
    struct op op;
    int firings = 0;
    CHECK_ERROR(fabctx_ep_watchdog(rank->ep, 0, count_firing, &firings), -EINVAL, "positive");
    send_now(rank, 0, 2, NULL, 0);
    CHECK_OK(fabctx_ep_watchdog(rank->ep, 30, count_firing, &firings));
    progress_for(rank, 80);
    CHECK_EQ(firings, 0);
    for (int stall = 1; stall <= 2; stall++) {
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&op)));
        CHECK_EQ(fabctx_wait(rank->ep, -1), 1);
        progress_for(rank, 80);
        CHECK_EQ(firings, stall);
        CHECK(fabctx_cancel(rank->ep, &op.req) == 0 && op_await(rank, &op) == -ECANCELED);
    }
}
