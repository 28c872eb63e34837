/* The rules for requests and callbacks, and the errors that misuse gets. */
#include "support/op.h"

#include <stdlib.h>

static void free_record(struct op *op)
{
    ++*(int *)op->arg;
    free(op);
}

static struct fabctx_req *self_freeing(int *freed)
{
    struct op *op = zeroed(sizeof(*op));
    op_start(op);
    op->then = free_record;
    op->arg = freed;
    return &op->req;
}

JOB_TEST(contract, a_record_may_be_freed_in_its_callback, .ranks = 1)
{
    static char out[100000], in[100000];
    int freed = 0, posted = 0;
    for (int round = 0; round < 4; round++) {
        size_t len = round / 2 ? sizeof(out) : 8;
        for (int step = 0; step < 2; step++, posted++) {
            CHECK_OK(step == round % 2
                         ? fabctx_send(rank->ep, 0, 1, out, len, NULL, self_freeing(&freed))
                         : fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, in, len, NULL,
                                       self_freeing(&freed)));
            progress_for(rank, 5);
        }
        while (freed < posted)
            progress_once(rank);
    }
}

struct relay {
    struct rank *rank;
    int left;
};

static void post_again(struct op *op)
{
    struct relay *relay = op->arg;
    CHECK_EQ(op->event.status, 0);
    if (--relay->left == 0)
        return;
    CHECK_OK(relay->rank->id == 0
                 ? fabctx_send(relay->rank->ep, 1, 1, NULL, 0, NULL, &op->req)
                 : fabctx_recv(relay->rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, &op->req));
}

JOB_TEST(contract, a_record_may_be_posted_again_from_its_callback, 0)
{
    struct relay relay = {rank, 501};
    struct op op;
    op_start(&op);
    op.then = post_again;
    op.arg = &relay;
    post_again(&op);
    while (relay.left) {
        int before = op.completions, ran = fabctx_progress(rank->ep);
        CHECK_EQ(ran, op.completions - before);
    }
    CHECK_EQ(op.completions, 500);
}

static int depth;

static void try_to_nest(struct op *op)
{
    struct rank *rank = op->arg;
    int sleep_ms;
    CHECK_EQ(++depth, 1);
    CHECK_EQ(fabctx_progress(rank->ep), 0);
    CHECK_ERROR(fabctx_wait(rank->ep, 0), -EDEADLK, "from a callback");
    CHECK_ERROR(fabctx_ep_trywait(rank->ep, &sleep_ms), -EDEADLK, "from a callback");
    CHECK_ERROR(fabctx_ep_close(rank->ep, 0), -EDEADLK, "from a callback");
    depth--;
}

static void nest_in_every_callback(struct rank *rank)
{
    enum {
        COUNT = 200
    };
    struct op *ops = zeroed(sizeof(*ops) * 2 * COUNT);
    for (int i = 0; i < 2 * COUNT; i++) {
        op_start(&ops[i]);
        ops[i].then = try_to_nest;
        ops[i].arg = rank;
        CHECK_OK(i < COUNT
                     ? fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, &ops[i].req)
                     : fabctx_send(rank->ep, rank->other, 1, NULL, 0, NULL, &ops[i].req));
    }
    op_await_all(rank, ops, 2 * COUNT);
    free(ops);
}

JOB_TEST(contract, callbacks_never_nest, 0)
{
    nest_in_every_callback(rank);
}

JOB_TEST(contract, callbacks_never_nest_with_threads, .features = FABCTX_THREADS)
{
    nest_in_every_callback(rank);
}

JOB_TEST(contract, a_record_in_flight_is_refused_and_unharmed, .ranks = 1)
{
    struct op op;
    int got = 0, other = 0;
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, &got, sizeof(got), NULL, op_start(&op)));
    CHECK_ERROR(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 2, 0, &other, 4, NULL, &op.req), -EBUSY,
                "in flight");
    CHECK_ERROR(fabctx_send(rank->ep, 0, 2, &other, 4, NULL, &op.req), -EBUSY, "in flight");
    CHECK_ERROR(fabctx_req_timeout(&op.req, 1), -EBUSY, "in flight");
    send_now(rank, 0, 1, &(int){7}, sizeof(int));
    CHECK(op_await(rank, &op) == 0 && got == 7 && op.event.tag == 1);
}

JOB_TEST(contract, a_refused_post_gets_no_callback, .features = FABCTX_SOURCE)
{
    struct fabctx_ep *ep = rank->ep;
    struct fabctx_req blank = {.ops = NULL};
    struct op op;
    struct fabctx_req *req = op_start(&op);
    uint64_t bad_tag = rank->info.tag_mask + 1;
    char byte = 0;
    greet(rank);
    CHECK_ERROR(fabctx_send(ep, 2, 1, &byte, 1, NULL, req), -ENOENT, "no peer 2");
    CHECK_ERROR(fabctx_send(ep, FABCTX_PEER_ANY, 1, &byte, 1, NULL, req), -ENOENT,
                "fabctx_peer_add");
    CHECK_ERROR(fabctx_send(ep, UINT64_C(1) << 32, 1, &byte, 1, NULL, req), -ENOENT, "no peer");
    CHECK_ERROR(fabctx_recv(ep, 2, 1, 0, &byte, 1, NULL, req), -ENOENT, "no peer 2");
    CHECK_ERROR(fabctx_inject(ep, 2, 1, &byte, 1), -ENOENT, "no peer 2");
    if (bad_tag) {
        CHECK_ERROR(fabctx_send(ep, rank->other, bad_tag, &byte, 1, NULL, req), -EINVAL,
                    "tag mask");
        CHECK_ERROR(fabctx_recv(ep, rank->other, bad_tag, 0, &byte, 1, NULL, req), -EINVAL,
                    "tag mask");
        CHECK_ERROR(fabctx_inject(ep, rank->other, bad_tag, &byte, 1), -EINVAL, "tag mask");
    }
    CHECK_ERROR(fabctx_send(ep, rank->other, 1, &byte, rank->info.max_message + 1, NULL, req),
                -EMSGSIZE, "split");
    CHECK_ERROR(fabctx_send(ep, rank->other, 1, NULL, 1, NULL, req), -EINVAL, "buffer is NULL");
    CHECK_ERROR(fabctx_recv(ep, rank->other, 1, 0, NULL, 1, NULL, req), -EINVAL, "buffer is NULL");
    CHECK_ERROR(fabctx_send(NULL, 0, 1, &byte, 1, NULL, req), -EINVAL, "endpoint is NULL");
    CHECK_ERROR(fabctx_send(ep, rank->other, 1, &byte, 1, NULL, NULL), -EINVAL, "record is NULL");
    CHECK_ERROR(fabctx_send(ep, rank->other, 1, &byte, 1, NULL, &blank), -EINVAL,
                "fabctx_req_init");
    fabctx_req_init(&blank, &(struct fabctx_req_ops){.name = "no complete"});
    CHECK_ERROR(fabctx_send(ep, rank->other, 1, &byte, 1, NULL, &blank), -EINVAL, "complete");
    CHECK_ERROR(fabctx_flush(ep, 0, req), -EOPNOTSUPP, "FABCTX_RMA");
    CHECK_ERROR(fabctx_am_send(ep, rank->other, 0, &byte, 1), -EOPNOTSUPP, "FABCTX_AM");
    CHECK_ERROR(fabctx_cancel(ep, req), -EALREADY, "idle");
    greet(rank);
    CHECK_EQ(op.completions, 0);
}

JOB_TEST(contract, the_bytes_around_a_record_survive, .ranks = 1)
{
    struct {
        unsigned char before[64];
        struct op op;
        unsigned char after[64];
    } guarded;
    memset(&guarded, 0xa5, sizeof(guarded));
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&guarded.op)));
    send_now(rank, 0, 1, NULL, 0);
    CHECK_EQ(op_await(rank, &guarded.op), 0);
    CHECK(all_bytes_are(guarded.before, 64, 0xa5) && all_bytes_are(guarded.after, 64, 0xa5));
}
