/* Where GPU transfers meet the limits of injects and of the provider's pools. */
#include "transfer/fixture.h"

#include <stdlib.h>

#define WAITING_MAX 4096

static void inject_to_the_limit(struct op *op)
{
    struct rank *rank = op->arg;
    for (int i = 0, status; i <= WAITING_MAX; i++) {
        while ((status = fabctx_inject(rank->ep, 1, 1, &i, sizeof(i))) == -EAGAIN)
            CHECK_EQ(fabctx_progress(rank->ep), 0);
        CHECK_EQ(status, i < WAITING_MAX ? 0 : -EDEADLK);
    }
}

DEVICE_TEST(limits, an_inject_in_a_callback_keeps_its_place_behind_a_send, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, SMALL, rank->id ? 0 : 1);
    struct op send, trigger;
    if (rank->id == 1) {
        CHECK(recv_now(rank, 1, buf, SMALL).len == SMALL && gpu_holds(buf, SMALL, 1));
        for (int i = 0, got; i < WAITING_MAX; i++)
            CHECK(recv_now(rank, 1, &got, sizeof(got)).status == 0 && got == i);
        return;
    }
    CUstream stream = gpu_stream_create();
    struct gate gate = gate_on(stream);
    CHECK_OK(fabctx_stream_send(rank->ep, stream, 1, 1, buf, SMALL, NULL, op_start(&send)));
    CHECK_OK(fabctx_recv(rank->ep, 1, 2, 0, NULL, 0, NULL, op_start(&trigger)));
    trigger.then = inject_to_the_limit;
    trigger.arg = rank;
    CHECK_OK(fabctx_cancel(rank->ep, &trigger.req));
    CHECK_EQ(op_await(rank, &trigger), -ECANCELED);
    gate_open(gate);
    CHECK_OK(op_await(rank, &send));
}

DEVICE_TEST(limits, a_thousand_idle_receives_are_no_stall, .ranks = 1)
{
    struct op *ops = zeroed(1000 * sizeof(*ops));
    for (int i = 0; i < 1000; i++)
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&ops[i])));
    /* fabctx looks for stalls after 5 s, and must report none here. Only shm has so small a pool
     * that some of these receives wait. */
    bool some_wait = job_provider_is("shm");
    CHECK_EQ(fabctx_wait(rank->ep, some_wait ? 6500 : 0), 0);
    job_close(rank, 0);
    free(ops);
}
