/* Tagged messages: data, matching, order and the backlog. */
#include "support/op.h"

#include <stdlib.h>

static const size_t sizes[] = {0, 1, 8, 64, 65, 256, 4096, 4097, 20000, 200000, 4 << 20};
#define SIZE_COUNT (sizeof(sizes) / sizeof(sizes[0]))

static void move_every_size(struct rank *rank, bool receive_first)
{
    struct op ops[SIZE_COUNT];
    void *bufs[SIZE_COUNT];
    bool sender = rank->id == 0;
    if (sender == receive_first)
        job_barrier(rank);
    for (unsigned i = 0; i < SIZE_COUNT; i++) {
        bufs[i] = sender ? patterned(sizes[i], i) : zeroed(sizes[i] + 16);
        CHECK_OK(sender ? fabctx_send(rank->ep, 1, i, bufs[i], sizes[i], NULL, op_start(&ops[i]))
                        : fabctx_recv(rank->ep, FABCTX_PEER_ANY, i, 0, bufs[i], sizes[i] + 16, NULL,
                                      op_start(&ops[i])));
        CHECK_EQ(ops[i].completions, 0);
    }
    if (sender != receive_first) {
        progress_for(rank, 20);
        job_barrier(rank);
    }
    op_await_all(rank, ops, SIZE_COUNT);
    for (unsigned i = 0; i < SIZE_COUNT; i++) {
        CHECK_EQ(ops[i].event.len, sizes[i]);
        CHECK(ops[i].event.buf == bufs[i] && ops[i].event.valid & FABCTX_EV_LEN);
        CHECK(pattern_holds(bufs[i], sizes[i], i));
        if (!sender)
            CHECK(ops[i].event.valid & FABCTX_EV_TAG && ops[i].event.tag == i &&
                  all_bytes_are((char *)bufs[i] + sizes[i], 16, 0));
        free(bufs[i]);
    }
}

JOB_TEST(tagged, every_size_into_posted_receives, 0)
{
    move_every_size(rank, true);
}

JOB_TEST(tagged, every_size_before_its_receive, 0)
{
    move_every_size(rank, false);
}

JOB_TEST(tagged, every_size_with_an_envelope, .features = FABCTX_SOURCE | FABCTX_THREADS)
{
    move_every_size(rank, true);
    move_every_size(rank, false);
}

JOB_TEST(tagged, every_bit_of_the_mask_matches, .features = FABCTX_SOURCE)
{
    CHECK(rank->info.tag_mask >= UINT32_MAX);
    int bits = __builtin_popcountll(rank->info.tag_mask);
    for (int step = 0; step < bits; step++) {
        int bit = rank->id == 0 ? step : bits - 1 - step, got = -1;
        uint64_t tag = UINT64_C(1) << bit;
        if (rank->id == 0) {
            send_now(rank, 1, tag, &bit, sizeof(bit));
        } else {
            CHECK_EQ(recv_now(rank, tag, &got, sizeof(got)).tag, tag);
            CHECK_EQ(got, bit);
        }
    }
}

JOB_TEST(tagged, wildcards_match_earlier_messages_or_are_refused, 0)
{
    struct op op;
    int value = 42;
    if (rank->id == 0)
        send_now(rank, 1, 0x1234, &value, sizeof(value));
    job_barrier(rank);
    if (rank->id == 0)
        return;
    progress_for(rank, 20);
    value = 0;
    int status = fabctx_recv(rank->ep, FABCTX_PEER_ANY, 0x1200, 0xff, &value, sizeof(value), NULL,
                             op_start(&op));
    if (rank->info.wildcards) {
        CHECK_EQ(status, 0);
        CHECK_EQ(op_await(rank, &op), 0);
    } else {
        CHECK_ERROR(status, -EOPNOTSUPP, "wildcard");
        op.event = recv_now(rank, 0x1234, &value, sizeof(value));
    }
    CHECK_EQ(op.event.tag, 0x1234);
    CHECK_EQ(value, 42);
}

JOB_TEST(tagged, a_message_to_self_arrives, .ranks = 1)
{
    struct op receive;
    char *sent = patterned(100000, 3), *got = zeroed(100000);
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, got, 100000, NULL, op_start(&receive)));
    send_now(rank, 0, 1, sent, 100000);
    CHECK_EQ(op_await(rank, &receive), 0);
    CHECK(pattern_holds(got, 100000, 3));
    free(sent);
    free(got);
}

JOB_TEST(tagged, floods_in_both_directions_keep_their_order, 0)
{
    enum {
        COUNT = 5000
    };
    struct op *sends = zeroed(COUNT * sizeof(*sends)),
              *receives = zeroed(COUNT * sizeof(*receives));
    static uint64_t out[COUNT], in[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        out[i] = i;
        CHECK_OK(fabctx_send(rank->ep, rank->other, 7, &out[i], 8, NULL, op_start(&sends[i])));
    }
    progress_for(rank, 20);
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(
            fabctx_recv(rank->ep, FABCTX_PEER_ANY, 7, 0, &in[i], 8, NULL, op_start(&receives[i])));
    op_await_all(rank, receives, COUNT);
    op_await_all(rank, sends, COUNT);
    CHECK(memcmp(in, out, sizeof(in)) == 0);
    free(sends);
    free(receives);
}

JOB_TEST(tagged, a_message_behind_many_unmatched_ones_arrives, 0)
{
    enum {
        COUNT = 500
    };
    for (int i = 0; i <= COUNT; i++) {
        int index = rank->id == 0 ? i : (i + COUNT) % (COUNT + 1), got = -1;
        if (rank->id == 0) {
            send_now(rank, 1, index == COUNT, &index, sizeof(index));
        } else {
            CHECK_EQ(recv_now(rank, index == COUNT, &got, sizeof(got)).status, 0);
            CHECK_EQ(got, index);
        }
    }
}

/* shm 1.17 refuses a receive while unmatched messages fill its pool. */
JOB_TEST(tagged, a_refused_receive_does_not_hold_up_those_that_make_room, 0)
{
    enum {
        COUNT = 1500
    };
    struct op *ops = zeroed((COUNT + 1) * sizeof(*ops));
    for (int i = 0; rank->id == 0 && i <= COUNT; i++)
        CHECK_OK(fabctx_send(rank->ep, 1, i == COUNT, NULL, 0, NULL, op_start(&ops[i])));
    progress_for(rank, 100);
    for (int i = 0; rank->id == 1 && i <= COUNT; i++)
        CHECK_OK(
            fabctx_recv(rank->ep, FABCTX_PEER_ANY, i == 0, 0, NULL, 0, NULL, op_start(&ops[i])));
    op_await_all(rank, ops, COUNT + 1);
    free(ops);
}

JOB_TEST(tagged, a_provider_blocked_by_unmatched_messages_says_so, 0)
{
    enum {
        COUNT = 1500
    };
    struct op *ops = zeroed((COUNT + 1) * sizeof(*ops));
    if (rank->id == 0) {
        for (int i = 0; i <= COUNT; i++)
            CHECK_OK(fabctx_send(rank->ep, 1, i == COUNT, NULL, 0, NULL, op_start(&ops[i])));
        for (int i = 0; i <= COUNT; i++)
            while (!ops[i].completions)
                CHECK(fabctx_wait(rank->ep, -1) >= 0);
    } else {
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(ops)));
        int result = fabctx_wait(rank->ep, -1);
        if (result < 0)
            CHECK_ERROR(result, -ENOBUFS, "FI_SHM_RX_SIZE");
        for (int i = 0; i < COUNT; i++)
            CHECK_EQ(recv_now(rank, 0, NULL, 0).status, 0);
        CHECK_EQ(op_await(rank, ops), 0);
    }
    free(ops);
}

JOB_TEST(tagged, injects_and_sends_keep_their_order, 0)
{
    enum {
        COUNT = 3000
    };
    struct op *ops = zeroed(COUNT * sizeof(*ops));
    static int values[COUNT];
    for (int i = 0; i < COUNT; i++) {
        int value = values[i] = i, status;
        if (rank->id == 1) {
            CHECK_EQ(recv_now(rank, 1, &value, sizeof(value)).len, sizeof(value));
            CHECK_EQ(value, i);
        } else if (i % 2) {
            CHECK_OK(
                fabctx_send(rank->ep, 1, 1, &values[i], sizeof(int), NULL, op_start(&ops[i / 2])));
        } else {
            while ((status = fabctx_inject(rank->ep, 1, 1, &value, sizeof(value))) == -EAGAIN)
                progress_once(rank);
            CHECK_EQ(status, 0);
        }
    }
    if (rank->id == 0)
        op_await_all(rank, ops, COUNT / 2);
    free(ops);
}

JOB_TEST(tagged, the_largest_inject_arrives, 0)
{
    size_t len = rank->info.max_inject;
    char *buf = rank->id == 0 ? patterned(len + 1, 9) : zeroed(len);
    if (rank->id == 0) {
        CHECK_ERROR(fabctx_inject(rank->ep, 1, 1, buf, len + 1), -EMSGSIZE, "fabctx_send");
        while (fabctx_inject(rank->ep, 1, 1, buf, len) == -EAGAIN)
            progress_once(rank);
    } else {
        CHECK_EQ(recv_now(rank, 1, buf, len).len, len);
        CHECK(pattern_holds(buf, len, 9));
    }
    free(buf);
}
