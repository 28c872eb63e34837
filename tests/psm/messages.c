/* Traffic that PSM itself gets wrong, or does not survive. */
#include "support/op.h"
#include "support/registration.h"

#include <stdlib.h>

JOB_TEST(messages, pieces_meet_a_short_receive, 0)
{
    const size_t len = 100000, rooms[] = {0, 8, 16, 17, 60000};
    char *whole = patterned(len, 1), *buf = zeroed(len);
    const struct iovec pieces[] = {{whole, len / 2}, {whole + len / 2, len / 2}};
    struct op op;
    for (size_t i = 0; i < sizeof(rooms) / sizeof(*rooms); i++) {
        if (rank->id == 0) {
            CHECK_OK(fabctx_sendv(rank->ep, 1, 1, pieces, 2, op_start(&op)));
            CHECK_OK(op_await(rank, &op));
        } else {
            CHECK_EQ(recv_now(rank, 1, buf, rooms[i]).status, -EMSGSIZE);
            CHECK(memcmp(buf, whole, rooms[i]) == 0 && buf[rooms[i]] == 0);
        }
    }
    free(whole);
    free(buf);
}

static uint64_t words[8];

/* Every rank gets a key of the next one's, and uses it once. */
static struct fabctx_remote *share_words(struct rank *rank, struct fabctx_mem **mem)
{
    char mine[FABCTX_KEY_MAX], theirs[FABCTX_KEY_MAX];
    size_t len = sizeof(mine);
    struct fabctx_remote *remote;
    struct op op;
    *mem = must_register(fabctx_ep_domain(rank->ep), words, sizeof(words),
                         FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE);
    CHECK_OK(fabctx_mem_export(*mem, mine, &len));
    job_exchange(rank, mine, (int)rank->other, theirs, sizeof(theirs));
    CHECK_OK(fabctx_remote_import(rank->ep, rank->other, theirs, sizeof(theirs), &remote));
    CHECK_OK(fabctx_get(rank->ep, remote, 0, &words[1], 8, NULL, op_start(&op)));
    CHECK_OK(op_await(rank, &op));
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    return remote;
}

/* Rank 0 has not polled since rank 2's request came, and rank 1 answers rank 0's own late. */
JOB_TEST(messages, close_survives_requests_and_replies_of_peers_that_stay, .ranks = 3,
         .features = FABCTX_RMA)
{
    struct fabctx_mem *mem;
    struct fabctx_remote *remote = share_words(rank, &mem);
    struct op op;
    CHECK_OK(fabctx_get(rank->ep, remote, 0, &words[1], 8, NULL, op_start(&op)));
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        job_close(rank, 0);
        CHECK_EQ(op.completions, 1);
        job_leave();
    }
    /* Rank 2 posts gets for as long as rank 0 answers, so some arrive while rank 0 closes. */
    while (rank->id == 2) {
        while (!op.completions && !op.overdues)
            progress_once(rank);
        if (op.overdues || op.event.status ||
            fabctx_get(rank->ep, remote, 0, &words[1], 8, NULL, op_start(&op)))
            break;
    }
    job_barrier(rank);
    job_leave();
}

JOB_TEST(messages, ranks_close_together_with_one_sided_operations_in_flight, .ranks = 3,
         .features = FABCTX_RMA)
{
    struct fabctx_mem *mem;
    struct fabctx_remote *remote = share_words(rank, &mem);
    static struct op ops[64];
    for (size_t i = 0; i < 64; i += 2) {
        CHECK_OK(fabctx_get(rank->ep, remote, 0, &words[1], 8, NULL, op_start(&ops[i])));
        CHECK_OK(fabctx_put(rank->ep, remote, 16, &words[3], 8, NULL, op_start(&ops[i + 1])));
    }
    job_barrier_with(NULL, NULL);
    job_close(rank, 0);
    for (size_t i = 0; i < 64; i++)
        CHECK_EQ(ops[i].completions, 1);
    job_leave();
}
