/* Scatter-gather. */
#include "support/op.h"

#include <stdlib.h>

/* Cuts `len` bytes into `count` pieces, of which the second is empty. */
static void cut(struct iovec *iov, size_t count, char *buf, size_t len)
{
    for (size_t i = 0, start = 0; i < count; i++) {
        size_t end = i == count - 1 ? len : i == 1 ? start : len * (i + 1) / (count + 1);
        iov[i] = (struct iovec){buf + start, end - start};
        start = end;
    }
}

JOB_TEST(pieces, lists_of_every_length_meet_and_truncate, 0)
{
    static const size_t counts[] = {1, 2, 3, 4, 5, FABCTX_IOV_MAX}, lens[] = {40, 5000, 300000};
    static struct iovec iov[FABCTX_IOV_MAX];
    for (unsigned round = 0; round < 36; round++) {
        size_t len = lens[round / 12], room = len - (round % 2 ? 7 : 0);
        size_t count = counts[(round / 2 + rank->id) % 6];
        char *buf = rank->id == 0 ? patterned(len, round) : zeroed(len);
        struct op op;
        cut(iov, count, buf, rank->id == 0 ? len : room);
        CHECK_OK(rank->id == 0
                     ? fabctx_sendv(rank->ep, 1, 1, iov, count, op_start(&op))
                     : fabctx_recvv(rank->ep, FABCTX_PEER_ANY, 1, 0, iov, count, op_start(&op)));
        memset(iov, 0, sizeof(iov));
        CHECK_EQ(op_await(rank, &op), rank->id == 1 && room < len ? -EMSGSIZE : 0);
        if (rank->id == 1)
            CHECK(op.event.len == room && pattern_holds(buf, room, round) &&
                  all_bytes_are(buf + room, len - room, 0));
        free(buf);
    }
}

JOB_TEST(pieces, bad_lists_are_refused_and_an_empty_one_is_a_message, .ranks = 1)
{
    struct op op;
    struct iovec iov[] = {{&op, SIZE_MAX / 2}, {&op, SIZE_MAX / 2}, {NULL, 1}};
    CHECK_ERROR(fabctx_sendv(rank->ep, 0, 1, iov, FABCTX_IOV_MAX + 1, op_start(&op)), -EINVAL,
                "1024");
    CHECK_ERROR(fabctx_sendv(rank->ep, 0, 1, iov, 2, &op.req), -EMSGSIZE, "overflow");
    CHECK_ERROR(fabctx_sendv(rank->ep, 0, 1, iov + 2, 1, &op.req), -EINVAL, "piece 0 is NULL");
    CHECK_OK(fabctx_sendv(rank->ep, 0, 1, NULL, 0, &op.req));
    CHECK(recv_now(rank, 1, iov, 8).len == 0 && op_await(rank, &op) == 0);
}
