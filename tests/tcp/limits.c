/* Memory, and the pools of rxm. FABCTX_ATOMIC selects rxm on every release of libfabric. */
#include "support/op.h"
#include "support/process.h"

#include <stdlib.h>
#include <sys/resource.h>

#define MANY 5000
#define LONG_LEN 200000

JOB_TEST(limits, it_maps_nothing_huge_and_loses_no_length_to_a_limit, .ranks = 1,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    size_t before = process_memory("VmSize:");
    process_limit(RLIMIT_AS, "VmSize:", 4200 * MIB);
    job_open(rank, &opts);
    CHECK(process_memory("VmSize:") - before < 256 * MIB);
    CHECK_EQ(rank->info.max_message, 65536 * MIB);
}

/* Rank 1 posts a receive for each tag below `count`, and only the last one's message is sent. */
static struct op *await_the_last_receive(struct rank *rank, int count)
{
    struct op *ops = zeroed((size_t)count * sizeof(*ops));
    for (int i = 0; rank->id == 1 && i < count; i++)
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, (uint64_t)i, 0, NULL, 0, NULL,
                             op_start(&ops[i])));
    job_barrier(rank);
    if (rank->id == 0)
        send_now(rank, 1, (uint64_t)count - 1, NULL, 0);
    return ops;
}

/* Rank 0 sends `count` long messages, and then a short one with the tag 2. */
static struct op *send_ahead(struct rank *rank, int count)
{
    static char buf[LONG_LEN];
    struct op *ops = zeroed((size_t)(count + 1) * sizeof(*ops));
    for (int i = 0; rank->id == 0 && i <= count; i++)
        CHECK_OK(fabctx_send(rank->ep, 1, i < count ? 1 : 2, buf, i < count ? LONG_LEN : 0, NULL,
                             op_start(&ops[i])));
    return ops;
}

static void finish(struct rank *rank, struct op *ops)
{
    job_barrier(rank);
    job_close(rank, 0);
    free(ops);
}

JOB_TEST(limits, the_last_of_thousands_of_receives_matches, .features = FABCTX_ATOMIC)
{
    CHECK(!rank->info.max_receives || rank->info.max_receives >= 16384);
    struct op *ops = await_the_last_receive(rank, MANY);
    CHECK(rank->id == 0 || op_await(rank, &ops[MANY - 1]) == 0);
    finish(rank, ops);
}

JOB_TEST(limits, a_short_send_passes_thousands_of_unreceived_ones, .features = FABCTX_ATOMIC)
{
    CHECK(rank->info.max_sends >= 16384);
    struct op *ops = send_ahead(rank, MANY);
    CHECK_OK(rank->id == 0 ? op_await(rank, &ops[MANY]) : recv_now(rank, 2, NULL, 0).status);
    finish(rank, ops);
}

static void small_pools(struct fabctx_ep_opts *opts)
{
    (void)opts;
    setenv("FI_OFI_RXM_RX_SIZE", "64", 1);
    setenv("FI_OFI_RXM_TX_SIZE", "64", 1);
}

static void await_stall(struct rank *rank, const char *setting)
{
    int result;
    while ((result = fabctx_wait(rank->ep, -1)) >= 0)
        continue;
    CHECK_ERROR(result, -ENOBUFS, setting);
}

/* Ends a test. The rank `stalled` makes no more progress, since that could report the stall
 * again. */
static void finish_stalled(struct rank *rank, struct op *ops, int stalled)
{
    if (rank->id == stalled)
        job_barrier_with(NULL, NULL);
    else
        job_barrier(rank);
    job_close(rank, 0);
    free(ops);
}

JOB_TEST(limits, a_message_for_a_receive_past_the_pool_matches_or_is_reported,
         .features = FABCTX_ATOMIC, .configure = small_pools)
{
    struct op *ops = await_the_last_receive(rank, 100);
    if (rank->id == 1 && !rank->info.max_receives) {
        CHECK_OK(op_await(rank, &ops[99]));
    } else if (rank->id == 1) {
        CHECK_EQ(rank->info.max_receives, 64);
        await_stall(rank, "FI_OFI_RXM_RX_SIZE");
    }
    finish_stalled(rank, ops, 1);
}

JOB_TEST(limits, receives_past_the_pool_are_no_stall_by_themselves, .ranks = 1,
         .features = FABCTX_ATOMIC, .configure = small_pools)
{
    struct op *ops = zeroed(100 * sizeof(*ops));
    for (int i = 0; i < 100; i++)
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&ops[i])));
    CHECK_EQ(fabctx_wait(rank->ep, 6500), 0);
    finish(rank, ops);
}

JOB_TEST(limits, sends_that_fill_the_pool_are_reported, .features = FABCTX_ATOMIC,
         .configure = small_pools)
{
    CHECK_EQ(rank->info.max_sends, 64);
    struct op *ops = send_ahead(rank, 100);
    if (rank->id == 0)
        await_stall(rank, "FI_OFI_RXM_TX_SIZE");
    finish_stalled(rank, ops, 0);
}

static void use_net(struct fabctx_ep_opts *opts)
{
    /* From libfabric 1.18 on, the "net" provider is named "tcp". */
    if (fi_version() < FI_VERSION(1, 18))
        opts->provider = "net";
}

JOB_TEST(limits, a_message_passes_hundreds_of_unmatched_ones, .configure = use_net)
{
    for (int i = 0; rank->id == 0 && i <= 500; i++)
        send_now(rank, 1, i == 500, NULL, 0);
    CHECK(rank->id == 0 || recv_now(rank, 1, NULL, 0).status == 0);
}
