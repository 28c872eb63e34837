/* A short receive gets the bytes that fit, and traffic goes on. */
#include "support/op.h"

#include <stdlib.h>

static void truncate_once(struct rank *rank, size_t sent, size_t room, bool receive_first)
{
    char *buf = rank->id == 0 ? patterned(sent, 4) : zeroed(room + 8);
    struct op op;
    int next = 0;
    if ((rank->id == 0) == receive_first)
        job_barrier(rank);
    CHECK_OK(rank->id == 0
                 ? fabctx_send(rank->ep, 1, 5, buf, sent, NULL, op_start(&op))
                 : fabctx_recv(rank->ep, FABCTX_PEER_ANY, 5, 0, buf, room, NULL, op_start(&op)));
    if ((rank->id == 0) != receive_first) {
        progress_for(rank, 5);
        job_barrier(rank);
    }
    if (rank->id == 0) {
        send_now(rank, 1, 5, &(int){99}, sizeof(int));
        CHECK_EQ(op_await(rank, &op), 0);
    } else {
        CHECK_ERROR(op_await(rank, &op), -EMSGSIZE, "truncated");
        CHECK(op.event.len == room && op.event.tag == 5 && op.event.valid & FABCTX_EV_LEN);
        CHECK(pattern_holds(buf, room, 4) && all_bytes_are(buf + room, 8, 0));
        CHECK(recv_now(rank, 5, &next, sizeof(next)).status == 0 && next == 99);
    }
    job_barrier(rank);
    free(buf);
}

static void truncate_every_way(struct rank *rank)
{
    static const size_t cases[][2] = {{9, 8},        {100, 8},           {100, 0},    {8192, 8},
                                      {20000, 9000}, {60000, 100},       {131072, 0}, {300000, 8},
                                      {1 << 20, 0},  {1 << 20, 1 << 19}, {4 << 20, 8}};
    for (size_t i = 0; i < 2 * sizeof(cases) / sizeof(cases[0]); i++)
        truncate_once(rank, cases[i / 2][0], cases[i / 2][1], i % 2);
}

JOB_TEST(truncation, at_every_size_before_and_after_the_post, 0)
{
    truncate_every_way(rank);
}

JOB_TEST(truncation, with_an_envelope, .features = FABCTX_SOURCE)
{
    truncate_every_way(rank);
}

JOB_TEST(truncation, of_a_list_whose_later_pieces_do_not_fit_at_all, 0)
{
    const size_t piece = 1 << 20, room = 100;
    char *buf = rank->id == 0 ? patterned(3 * piece, 2) : zeroed(room + 8);
    struct op op;
    if (rank->id == 0) {
        struct iovec pieces[] = {{buf, piece}, {buf + piece, piece}, {buf + 2 * piece, piece}};
        CHECK_OK(fabctx_sendv(rank->ep, 1, 5, pieces, 3, op_start(&op)));
        CHECK_OK(op_await(rank, &op));
    } else {
        CHECK_EQ(recv_now(rank, 5, buf, room).status, -EMSGSIZE);
        CHECK(pattern_holds(buf, room, 2) && all_bytes_are(buf + room, 8, 0));
    }
    greet(rank);
    free(buf);
}
