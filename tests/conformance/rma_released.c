/* One-sided operations on memory that was registered with FABCTX_MEM_UNCACHED. */
#include "support/window.h"

#define REVOCABLE (BOTH | FABCTX_MEM_UNCACHED)
/* Long enough for ucx to move such memory in more than two steps. */
#define LARGEST (((size_t)2 << 20) + 5)

static const size_t sizes[] = {8, 5000, LARGEST};
#define SIZES (sizeof(sizes) / sizeof(*sizes))

static void use_in_every_way(struct rank *rank, struct fabctx_remote *remote)
{
    char *in = zeroed(LARGEST);
    for (unsigned i = 0; i < SIZES; i++) {
        char *out = patterned(sizes[i], i);
        CHECK_OK(access_now(rank, ACCESS_PUT, remote, out, sizes[i]));
        flush_now(rank, FABCTX_PEER_ANY);
        CHECK_OK(access_now(rank, ACCESS_GET, remote, in, sizes[i]));
        CHECK(pattern_holds(in, sizes[i], i));
        free(out);
    }
    free(in);

    struct op op;
    uint64_t word = 40;
    uint32_t half = 0;
    CHECK_OK(access_now(rank, ACCESS_PUT_NOTIFY, remote, &word, 8));
    CHECK(access_now(rank, ACCESS_ATOMIC, remote, &word, 8) == 0 && word == 40);
    CHECK_OK(
        fabctx_atomic64(rank->ep, remote, 0, FABCTX_COMPARE_SWAP, 7, 41, &word, op_start(&op)));
    CHECK(op_await(rank, &op) == 0 && word == 41);
    CHECK_OK(fabctx_atomic32(rank->ep, remote, 8, FABCTX_SWAP, 9, 0, NULL, op_start(&op)));
    CHECK_OK(op_await(rank, &op));
    CHECK_OK(fabctx_atomic32(rank->ep, remote, 8, FABCTX_COMPARE_SWAP, 1, 2, &half, op_start(&op)));
    CHECK(op_await(rank, &op) == 0 && half == 9);
}

static void take_every_operation(struct rank *rank, unsigned access)
{
    struct window window = open_window(rank, LARGEST, access);
    for (int target = 0; target < 2; target++) {
        if (rank->id == 0)
            use_in_every_way(rank, window.remotes[target]);
        if (rank->id == target)
            CHECK_OK(recv_now(rank, ACCESS_TAG, NULL, 0).status);
    }
    job_barrier(rank);
    CHECK(*(uint64_t *)window.memory == 7 && ((uint32_t *)window.memory)[2] == 9);
    close_window(rank, &window);
}

JOB_TEST(rma, revocable_memory_takes_every_operation, .features = FABCTX_ATOMIC)
{
    take_every_operation(rank, REVOCABLE);
}

JOB_TEST(rma, ordinary_memory_takes_puts_and_gets_beside_atomics, .features = FABCTX_ATOMIC)
{
    take_every_operation(rank, BOTH);
}

static void expect_too_late(struct rank *rank, const char *key, enum access_kind kind, size_t len)
{
    struct fabctx_remote *remote;
    struct op op, flush;
    char *buf = patterned(len, 1);
    CHECK_OK(fabctx_remote_import(rank->ep, 1, key, FABCTX_KEY_MAX, &remote));
    CHECK_OK(post_access(rank, kind, remote, buf, len, &op));
    CHECK_OK(fabctx_flush(rank->ep, 1, op_start(&flush)));
    CHECK_ERROR(op_await(rank, &op), -EACCES, "released");
    CHECK_EQ(op_await(rank, &flush), -EACCES);
    CHECK(pattern_holds(buf, len, 1));
    CHECK_ERROR(post_access(rank, kind, remote, buf, len, &op), -EACCES, "released");
    fabctx_remote_release(remote);
    free(buf);
}

JOB_TEST(rma, nothing_reaches_released_memory, .ranks = 3, .features = FABCTX_ATOMIC)
{
    struct window lasting = open_window(rank, 8, BOTH),
                  window = open_window(rank, LARGEST, REVOCABLE);
    char key[FABCTX_KEY_MAX];
    uint64_t word;
    job_exchange(rank, window.key, 1, key, sizeof(key));
    /* Neither many later releases nor a new registration in its place revive the old key. */
    for (int i = 0; rank->id == 1 && i < 1100; i++) {
        window.key_len = sizeof(window.key);
        fabctx_mem_release(window.mem);
        CHECK_OK(fabctx_mem_register(fabctx_ep_domain(rank->ep), window.memory, LARGEST, REVOCABLE,
                                     &window.mem));
        CHECK_OK(fabctx_mem_export(window.mem, window.key, &window.key_len));
    }
    job_barrier(rank);
    for (int kind = 0; rank->id == 0 && kind < ACCESS_KINDS; kind++) {
        expect_too_late(rank, key, kind, 8);
        expect_too_late(rank, key, kind, LARGEST);
        for (int id = 1; id < 3; id++)
            CHECK(!access_now(rank, ACCESS_ATOMIC, lasting.remotes[id], &word, 8) &&
                  word == (uint64_t)kind);
    }
    job_barrier(rank);
    CHECK(all_bytes_are(window.memory, LARGEST, 0));
    close_window(rank, &window);
    close_window(rank, &lasting);
}

JOB_TEST(rma, access_to_revocable_memory_ends_with_its_owner_or_at_close, .ranks = 3,
         .features = FABCTX_RMA)
{
    require_polled_targets();
    struct window window = open_window(rank, 8, REVOCABLE);
    struct op to_dead, to_silent;
    char word[8];
    job_allow_leaks_on("psm2"); /* the buffer of a read that is never answered */
    for (int id = 1; rank->id == 0 && id < 3; id++)
        CHECK_OK(access_now(rank, ACCESS_GET, window.remotes[id], word, 8));
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(post_access(rank, ACCESS_GET, window.remotes[1], word, 8, &to_dead));
        CHECK_OK(post_access(rank, ACCESS_GET, window.remotes[2], word, 8, &to_silent));
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        job_die();
    if (rank->id == 0) {
        CHECK_EQ(op_await(rank, &to_dead), -ECONNRESET);
        job_close(rank, 0);
        CHECK(to_silent.completions == 1 && to_silent.event.status == -ECANCELED);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 2)
        job_leave();
    close_window(rank, &window);
}
