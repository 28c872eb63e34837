/* Put, get, flush and atomics. */
#include "support/window.h"

JOB_TEST(rma, put_and_get_every_size_by_offset, .features = FABCTX_RMA)
{
    static const size_t sizes[] = {0, 1, 8, 64, 65, 4095, 4096, 4097, 100000, 4 << 20};
    const size_t offset = 13;
    struct window window = open_window(rank, (4 << 20) + 64, BOTH);
    for (unsigned i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
        size_t len = sizes[i];
        char *out = patterned(len, i), *in = zeroed(len);
        struct op op;
        CHECK_OK(fabctx_put(rank->ep, window.remotes[rank->other], offset, out, len, NULL,
                            op_start(&op)));
        flush_now(rank, rank->other);
        CHECK(op.completions == 1 && op.event.status == 0 && op.event.len == len);
        job_barrier(rank);
        CHECK(pattern_holds(window.memory + offset, len, i));
        CHECK(all_bytes_are(window.memory, offset, 0) && !window.memory[offset + len]);

        CHECK_OK(fabctx_get(rank->ep, window.remotes[rank->other], offset, in, len, NULL,
                            op_start(&op)));
        CHECK_EQ(op_await(rank, &op), 0);
        CHECK(pattern_holds(in, len, i));
        job_barrier(rank);
        free(out);
        free(in);
    }
    close_window(rank, &window);
}

/* The target reads its memory as soon as it learns that the flush has completed, and makes no
 * progress in between. */
JOB_TEST(rma, a_flush_of_all_makes_every_put_visible, .ranks = 3, .features = FABCTX_RMA)
{
    enum {
        WORDS = 1500
    };
    static uint64_t values[WORDS];
    struct window window = open_window(rank, sizeof(values), FABCTX_MEM_REMOTE_WRITE);
    struct op *ops = zeroed(sizeof(*ops) * 3 * WORDS), first;
    for (size_t i = 0; rank->id == 0 && i < WORDS; i++) {
        values[i] = i + 1;
        for (int to = 0; to < 3; to++)
            CHECK_OK(fabctx_put(rank->ep, window.remotes[to], 8 * i, &values[i], 8, NULL,
                                op_start(&ops[3 * i + to])));
    }
    if (rank->id == 0) {
        CHECK_OK(fabctx_flush(rank->ep, FABCTX_PEER_ANY, op_start(&first)));
        flush_now(rank, FABCTX_PEER_ANY);
        CHECK(first.completions == 1 && ops[3 * WORDS - 1].completions == 1);
    }
    job_barrier(rank);
    for (size_t i = 0; i < WORDS; i++)
        CHECK_EQ(((uint64_t *)window.memory)[i], i + 1);
    close_window(rank, &window);
    free(ops);
}

JOB_TEST(rma, a_notification_never_overtakes_its_data, .features = FABCTX_RMA | FABCTX_SOURCE)
{
    struct window window = open_window(rank, 1 << 20, FABCTX_MEM_REMOTE_WRITE);
    char *out = zeroed(1 << 20);
    for (unsigned round = 0; round < 42; round++) {
        size_t len = ((size_t)1 << round % 21) - round / 21;
        struct op op;
        if (rank->id == 0) {
            pattern_fill(out, len, round);
            CHECK_OK(fabctx_put_notify(rank->ep, window.remotes[1], 0, out, len, NULL, round,
                                       op_start(&op)));
            CHECK(op_await(rank, &op) == 0 && op.event.len == len);
        } else {
            struct fabctx_event notice = recv_now(rank, round, NULL, 0);
            CHECK(notice.status == 0 && notice.source == 0 &&
                  pattern_holds(window.memory, len, round));
        }
        job_barrier(rank);
    }
    close_window(rank, &window);
    free(out);
}

static uint64_t atomic_now(struct rank *rank, struct fabctx_remote *remote, size_t width,
                           enum fabctx_atomic_op code, uint64_t operand, uint64_t compare)
{
    struct op op;
    uint64_t wide = 0;
    uint32_t narrow = 0;
    CHECK_OK(width == 8 ? fabctx_atomic64(rank->ep, remote, 8, code, operand, compare, &wide,
                                          op_start(&op))
                        : fabctx_atomic32(rank->ep, remote, 20, code, (uint32_t)operand,
                                          (uint32_t)compare, &narrow, op_start(&op)));
    CHECK_EQ(op_await(rank, &op), 0);
    return wide | narrow;
}

JOB_TEST(rma, each_atomic_of_each_width, .features = FABCTX_ATOMIC)
{
    struct window window = open_window(rank, 32, BOTH);
    struct fabctx_remote *remote = window.remotes[rank->other];
    for (size_t width = 4; width <= 8; width *= 2) {
        uint64_t large = UINT64_MAX >> (64 - 8 * width);
        atomic_now(rank, remote, width, FABCTX_ADD, 5, 0);
        flush_now(rank, rank->other);
        CHECK_EQ(atomic_now(rank, remote, width, FABCTX_FETCH_ADD, 2, 0), 5);
        CHECK_EQ(atomic_now(rank, remote, width, FABCTX_SWAP, large, 0), 7);
        CHECK_EQ(atomic_now(rank, remote, width, FABCTX_COMPARE_SWAP, 1, large - 1), large);
        CHECK_EQ(atomic_now(rank, remote, width, FABCTX_COMPARE_SWAP, large - 2, large), large);
        CHECK_EQ(atomic_now(rank, remote, width, FABCTX_FETCH_ADD, 12, 0), large - 2);
    }
    job_barrier(rank);
    uint32_t expected[8] = {[5] = 9};
    memcpy(&expected[2], &(uint64_t){9}, 8);
    CHECK(memcmp(window.memory, expected, sizeof(expected)) == 0);
    close_window(rank, &window);
}

JOB_TEST(rma, concurrent_additions_lose_nothing, .ranks = 3, .features = FABCTX_ATOMIC)
{
    enum {
        COUNT = 1500
    };
    struct window window = open_window(rank, 8, BOTH);
    struct op *ops = zeroed(COUNT * sizeof(*ops));
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(fabctx_atomic64(rank->ep, window.remotes[0], 0,
                                 i % 2 ? FABCTX_ADD : FABCTX_FETCH_ADD, 1, 0, NULL,
                                 op_start(&ops[i])));
    flush_now(rank, 0);
    op_await_all(rank, ops, COUNT);
    job_barrier(rank);
    CHECK_EQ(*(uint64_t *)window.memory, rank->id == 0 ? 3 * COUNT : 0);
    close_window(rank, &window);
    free(ops);
}

JOB_TEST(rma, bad_operations_never_reach_the_wire, .features = FABCTX_ATOMIC)
{
    struct window open = open_window(rank, 64, BOTH),
                  readable = open_window(rank, 64, FABCTX_MEM_REMOTE_READ),
                  writable = open_window(rank, 64, FABCTX_MEM_REMOTE_WRITE);
    struct fabctx_remote *remote = open.remotes[rank->other];
    struct fabctx_ep *ep = rank->ep;
    struct op op;
    struct fabctx_req *req = op_start(&op);
    char buf[65] = {1};
    CHECK_ERROR(fabctx_put(ep, remote, 0, buf, 65, NULL, req), -ERANGE, "outside");
    CHECK_ERROR(fabctx_put(ep, remote, SIZE_MAX, buf, 2, NULL, req), -ERANGE, "outside");
    CHECK_ERROR(fabctx_get(ep, remote, 64, buf, 1, NULL, req), -ERANGE, "outside");
    CHECK_ERROR(fabctx_atomic64(ep, remote, 64, FABCTX_ADD, 1, 0, NULL, req), -ERANGE, "outside");
    CHECK_ERROR(fabctx_put(ep, readable.remotes[0], 0, buf, 8, NULL, req), -EACCES, "REMOTE_WRITE");
    CHECK_ERROR(fabctx_get(ep, writable.remotes[0], 0, buf, 8, NULL, req), -EACCES, "REMOTE_READ");
    CHECK_ERROR(fabctx_atomic32(ep, writable.remotes[0], 0, FABCTX_ADD, 1, 0, NULL, req), -EACCES,
                "REMOTE_READ");
    CHECK_ERROR(fabctx_atomic64(ep, remote, 4, FABCTX_ADD, 1, 0, NULL, req), -EINVAL, "misaligned");
    CHECK_ERROR(fabctx_atomic32(ep, remote, 2, FABCTX_ADD, 1, 0, NULL, req), -EINVAL, "misaligned");
    CHECK_ERROR(fabctx_atomic32(ep, remote, 0, 9, 1, 0, NULL, req), -EINVAL, "fabctx_atomic_op");
    CHECK_ERROR(fabctx_put(ep, remote, 0, buf, 8, open.mem, req), -EINVAL, "cover");
    CHECK_ERROR(fabctx_flush(ep, 5, req), -ENOENT, "no peer 5");
    flush_now(rank, FABCTX_PEER_ANY);
    job_barrier(rank);
    CHECK(op.completions == 0 && all_bytes_are(open.memory, 64, 0) &&
          all_bytes_are(readable.memory, 64, 0));
    close_window(rank, &open);
    close_window(rank, &readable);
    close_window(rank, &writable);
}

JOB_TEST(rma, bad_keys_are_refused, .features = FABCTX_RMA)
{
    struct window window = open_window(rank, 64, BOTH);
    struct fabctx_remote *remote;
    char address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    CHECK_OK(fabctx_ep_address(rank->ep, address, &len));
    CHECK_ERROR(fabctx_remote_import(rank->ep, rank->id, address, len, &remote), -EINVAL,
                "not a fabctx key");
    CHECK_ERROR(fabctx_remote_import(rank->ep, rank->other, window.key, window.key_len, &remote),
                -EINVAL, "not exported by");
    for (len = 0; len < window.key_len; len++)
        CHECK_ERROR(fabctx_remote_import(rank->ep, rank->id, window.key, len, &remote), -EINVAL,
                    "cut off");
    window.key[20] ^= 1;
    CHECK_ERROR(fabctx_remote_import(rank->ep, rank->id, window.key, len, &remote), -EINVAL,
                "damaged");
    window.key[4] = 2;
    CHECK_ERROR(fabctx_remote_import(rank->ep, rank->id, window.key, len, &remote), -EPROTO,
                "version 2");
    close_window(rank, &window);
}

JOB_TEST(rma, handles_may_be_released_in_flight_and_after_close, .features = FABCTX_RMA)
{
    const size_t len = 1 << 20;
    struct window window = open_window(rank, len, BOTH);
    char *out = patterned(len, 5);
    struct fabctx_mem *mem;
    struct op op;
    CHECK_OK(fabctx_mem_register(fabctx_ep_domain(rank->ep), out, len, 0, &mem));
    CHECK_OK(fabctx_put(rank->ep, window.remotes[rank->other], 0, out, len, mem, op_start(&op)));
    fabctx_mem_release(mem);
    fabctx_remote_release(window.remotes[rank->other]);
    window.remotes[rank->other] = NULL;
    flush_now(rank, rank->other);
    job_barrier(rank);
    CHECK(op.event.status == 0 && pattern_holds(window.memory, len, 5));
    job_close(rank, 1000);
    close_window(rank, &window);
    free(out);
}

static int flush_status(struct rank *rank, fabctx_peer peer)
{
    struct op flush;
    CHECK_OK(fabctx_flush(rank->ep, peer, op_start(&flush)));
    return op_await(rank, &flush);
}

JOB_TEST(rma, a_flush_fails_until_the_dead_peer_is_removed, .ranks = 3, .features = FABCTX_RMA)
{
    require_polled_targets();
    struct window window = open_window(rank, 8, BOTH);
    struct op put = {0};
    char word[8] = "1234567";
    job_allow_leaks_on("psm2"); /* the buffer of a read that is never answered */
    if (rank->id == 0)
        CHECK_OK(access_now(rank, ACCESS_GET, window.remotes[1], word, 8));
    job_barrier(rank);
    /* Rank 1 never polls again, so it never takes the put. */
    job_barrier_with(NULL, NULL);
    if (rank->id == 0)
        CHECK_OK(post_access(rank, ACCESS_PUT, window.remotes[1], word, 8, &put));
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        job_die();
    if (rank->id == 0) {
        job_await_end(1);
        for (int attempt = 0; attempt < 3; attempt++)
            CHECK_EQ(flush_status(rank, FABCTX_PEER_ANY), -ECONNRESET);
        CHECK_OK(fabctx_peer_remove(rank->ep, 1));
        CHECK_OK(access_now(rank, ACCESS_PUT, window.remotes[2], "7654321", 8));
        CHECK_EQ(flush_status(rank, FABCTX_PEER_ANY), 0);
    }
    job_barrier(rank);
    CHECK(rank->id != 2 || strcmp(window.memory, "7654321") == 0);
    job_close(rank, 0);
    CHECK(rank->id != 0 || put.completions == 1);
    close_window(rank, &window);
}

/* With `crowded`, other puts fill the provider, so that the later steps wait in the backlog. */
static void withdraw_put_notify(struct rank *rank, size_t len, bool by_timeout, bool crowded)
{
    enum {
        CROWD = 3000
    };
    struct window window = open_window(rank, len + 8, BOTH);
    struct op op, *crowd = zeroed(CROWD * sizeof(*crowd));
    char *out = patterned(len, 3), word[8];
    int status = 0;
    if (rank->id == 0)
        CHECK_OK(access_now(rank, ACCESS_GET, window.remotes[1], word, 8));
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(fabctx_put_notify(rank->ep, window.remotes[1], 0, out, len, NULL, ACCESS_TAG,
                                   by_timeout ? op_start_timed(&op, 1) : op_start(&op)));
        for (size_t i = 0; crowded && i < CROWD; i++)
            CHECK_OK(
                fabctx_put(rank->ep, window.remotes[1], len, word, 8, NULL, op_start(&crowd[i])));
        progress_for(rank, 20);
        CHECK(by_timeout || op.completions || fabctx_cancel(rank->ep, &op.req) == 0);
        progress_for(rank, 20);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        status = op_await(rank, &op);
        CHECK(status || op.event.len == len);
        op_await_all(rank, crowd, crowded ? CROWD : 0);
        flush_now(rank, 1);
    }
    job_exchange(rank, &status, 0, &status, sizeof(status));
    /* Only a put that the provider had no room for can be withdrawn. */
    if (rank->id == 1 && status)
        CHECK(all_bytes_are(window.memory, len, 0));
    else if (rank->id == 1)
        CHECK(!recv_now(rank, ACCESS_TAG, NULL, 0).status && pattern_holds(window.memory, len, 3));
    close_window(rank, &window);
    free(out);
    free(crowd);
}

JOB_TEST(rma, a_put_that_has_left_notifies_despite_a_cancel_or_time_out, .features = FABCTX_RMA)
{
    for (int by_timeout = 0; by_timeout < 2; by_timeout++) {
        withdraw_put_notify(rank, 8, by_timeout, false);
        withdraw_put_notify(rank, 100000, by_timeout, false);
        /* Only shm can be filled: other providers take any number of puts, or wait inside the
         * post. */
        if (job_provider_is("shm"))
            withdraw_put_notify(rank, 8, by_timeout, true);
    }
}
