/* fabctx_inject where it sends copies. */
#include "support/op.h"
#include "support/process.h"

#define FLOOD 1000000

static char payload[256];

static int inject_numbered(struct rank *rank, fabctx_peer to, int number)
{
    memcpy(payload, &number, sizeof(number));
    return fabctx_inject(rank->ep, to, 1, payload, sizeof(payload));
}

static void receive_numbered(struct rank *rank, int count)
{
    for (int i = 0; i < count; i++)
        CHECK(recv_now(rank, 1, payload, sizeof(payload)).status == 0 &&
              memcmp(payload, &i, sizeof(i)) == 0);
}

JOB_TEST(inject, a_stalled_peer_pushes_back_and_holds_up_no_other, .ranks = 3)
{
    int accepted = 0, all[3];
    greet(rank);
    job_barrier(rank);
    if (rank->id == 0) {
        size_t before = process_memory("VmRSS:");
        while (accepted < FLOOD && inject_numbered(rank, 1, accepted) == 0) {
            accepted++;
            CHECK(accepted % 1024 || process_memory("VmRSS:") < before + 32 * MIB);
        }
        CHECK(accepted > 1000 && accepted < FLOOD);
        CHECK_OK(inject_numbered(rank, 2, 0));
    }
    job_allgather(rank, &accepted, all, sizeof(accepted));
    if (rank->id > 0)
        receive_numbered(rank, rank->id == 1 ? all[0] : 1);
}

JOB_TEST(inject, close_tells_of_one_that_it_drops, 0)
{
    if (rank->id == 0) {
        CHECK_OK(inject_numbered(rank, 1, 0));
        CHECK_ERROR(fabctx_ep_close(rank->ep, 50), FABCTX_UNCONFIRMED, "not yet taken");
        rank->ep = NULL;
    }
    job_barrier_with(NULL, NULL);
}

JOB_TEST(inject, close_tells_of_an_active_message_that_it_drops, .features = FABCTX_AM)
{
    if (rank->id == 0) {
        CHECK_OK(fabctx_am_send(rank->ep, 1, 0, payload, 8));
        CHECK_ERROR(fabctx_ep_close(rank->ep, 50), FABCTX_UNCONFIRMED, "not yet taken");
        rank->ep = NULL;
    }
    job_barrier_with(NULL, NULL);
}

static void inject_many(struct op *op)
{
    struct rank *rank = op->arg;
    for (int i = 0, status; i < 5000; i++) {
        while ((status = inject_numbered(rank, 1, i)) == -EAGAIN)
            CHECK_EQ(fabctx_progress(rank->ep), 0);
        CHECK_OK(status);
    }
}

JOB_TEST(inject, the_retry_loop_works_inside_a_callback, 0)
{
    struct op op;
    if (rank->id == 1) {
        receive_numbered(rank, 5000);
        return;
    }
    CHECK_OK(fabctx_send(rank->ep, 1, 2, NULL, 0, NULL, op_start(&op)));
    op.then = inject_many;
    op.arg = rank;
    CHECK_OK(op_await(rank, &op));
}
