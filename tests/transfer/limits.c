/* Where GPU transfers meet the limits of injects. */
#include "transfer/fixture.h"

/* Release 1.0.0 promised room for so many. */
#define WAITING 4096

static void inject_many(struct op *op)
{
    struct rank *rank = op->arg;
    for (int i = 0; i < WAITING; i++)
        CHECK_OK(fabctx_inject(rank->ep, 1, 1, &i, sizeof(i)));
}

DEVICE_TEST(limits, an_inject_in_a_callback_keeps_its_place_behind_a_send, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, SMALL, rank->id ? 0 : 1);
    struct op send, trigger;
    if (rank->id == 1) {
        CHECK(recv_now(rank, 1, buf, SMALL).len == SMALL && gpu_holds(buf, SMALL, 1));
        for (int i = 0, got; i < WAITING; i++)
            CHECK(recv_now(rank, 1, &got, sizeof(got)).status == 0 && got == i);
        return;
    }
    CUstream stream = gpu_stream_create();
    struct gate gate = gate_on(stream);
    CHECK_OK(fabctx_stream_send(rank->ep, stream, 1, 1, buf, SMALL, NULL, op_start(&send)));
    CHECK_OK(fabctx_recv(rank->ep, 1, 2, 0, NULL, 0, NULL, op_start(&trigger)));
    trigger.then = inject_many;
    trigger.arg = rank;
    CHECK_OK(fabctx_cancel(rank->ep, &trigger.req));
    CHECK_EQ(op_await(rank, &trigger), -ECANCELED);
    gate_open(gate);
    CHECK_OK(op_await(rank, &send));
}
