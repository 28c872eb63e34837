/* What operations register by themselves. It matters under `fabctx-strict --mr-mode local`. */
#include "support/op.h"

#include <stdlib.h>

static uint64_t registrations_of(struct rank *rank)
{
    struct fabctx_cache_counters counters = {.size = sizeof(counters)};
    CHECK_OK(fabctx_domain_counters(fabctx_ep_domain(rank->ep), &counters));
    return counters.registrations;
}

/* The receive is a byte longer than the message, and that byte must stay as it is. */
static void pass_round_the_ring(struct rank *rank, size_t len, unsigned seed)
{
    struct op ops[2];
    char *out = patterned(len, seed), *in = zeroed(len + 1);
    in[len] = 'x';
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, in, len + 1, NULL, op_start(&ops[0])));
    CHECK_OK(fabctx_send(rank->ep, rank->other, 1, out, len, NULL, op_start(&ops[1])));
    op_await_all(rank, ops, 2);
    CHECK(ops[0].event.buf == in && ops[0].event.len == len);
    CHECK(pattern_holds(in, len, seed) && in[len] == 'x');
    free(out);
    free(in);
}

JOB_TEST(registration, small_messages_need_none_after_warm_up, .ranks = 3)
{
    static const size_t sizes[] = {8, 4095, 1, 255, 256, 257};
    const unsigned count = sizeof(sizes) / sizeof(*sizes);
    uint64_t warm = 0;
    for (unsigned round = 0; round < 5 * count; round++) {
        if (round == count)
            warm = registrations_of(rank);
        pass_round_the_ring(rank, sizes[round % count], round);
    }
    CHECK_EQ(registrations_of(rank), warm);
}
