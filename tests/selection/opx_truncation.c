/* opx copies nothing of a message that does not fit, though it reports a full buffer. */
#include "support/op.h"
#include "support/scripted.h"

#define PIECES 8

JOB_TEST(opx_truncation, no_bytes_are_claimed_and_none_are_copied_on, .ranks = 1,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    char out[100], in[PIECES] = {0};
    struct iovec pieces[PIECES];
    struct op op;
    opts.provider = "opx";
    opts.nic = "hfi1_0";
    script_provider("opx", "nics=hfi1_0");
    job_open(rank, &opts);
    memset(out, 1, sizeof(out));
    for (int i = 0; i < 2; i++)
        send_now(rank, 0, 1, out, sizeof(out));
    /* The scripted opx runs on tcp, which truncates safely only what arrived before its receive. */
    send_now(rank, 0, 2, NULL, 0);
    CHECK_OK(recv_now(rank, 2, NULL, 0).status);

    /* A receive of this many pieces goes through a bounce buffer. */
    for (int i = 0; i < PIECES; i++)
        pieces[i] = (struct iovec){&in[i], 1};
    CHECK_OK(fabctx_recvv(rank->ep, FABCTX_PEER_ANY, 1, 0, pieces, PIECES, op_start(&op)));
    CHECK(op_await(rank, &op) == -EMSGSIZE && op.event.len == 0 && all_bytes_are(in, PIECES, 0));
    struct fabctx_event event = recv_now(rank, 1, in, sizeof(in));
    CHECK(event.status == -EMSGSIZE && event.len == 0 && event.tag == 1);
}
