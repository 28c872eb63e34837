/* A release that comes while an operation is on its way. */
#include "memory/memory.h"
#include "support/window.h"

/* Rank 0 posts an operation, and rank 1 releases the memory before rank 0 polls again. With
 * `answers`, rank 1 first serves what has reached it. */
static void race(struct rank *rank, enum access_kind kind, size_t len, bool answers)
{
    struct window window = open_window(rank, len, BOTH | FABCTX_MEM_UNCACHED);
    char *buf = patterned(len, 2);
    struct op op;
    job_barrier_with(NULL, NULL);
    if (rank->id == 0)
        CHECK_OK(post_access(rank, kind, window.remotes[1], buf, len, &op));
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        progress_for(rank, answers ? 10 : 0);
        fabctx_mem_release(window.mem);
        window.mem = NULL;
        memset(window.memory, 0, len);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        int status = op_await(rank, &op);
        /* An operation that the owner served in time may succeed: on ucx a short one, which takes
         * one step, and elsewhere any but a get, which checks the key again after reading. */
        bool may_succeed = job_provider_is("ucx") ? len == 8 : kind != ACCESS_GET;
        CHECK(status == -EACCES || (!status && answers && may_succeed));
        if (!status)
            CHECK_EQ(access_now(rank, kind, window.remotes[1], buf, len), -EACCES);
    }
    job_barrier(rank);
    CHECK(all_bytes_are(window.memory, len, 0));
    close_window(rank, &window);
    free(buf);
}

JOB_TEST(memory, an_operation_that_races_with_the_release_is_harmless, .features = FABCTX_ATOMIC)
{
    struct window lasting = open_window(rank, 8, BOTH);
    uint64_t word;
    if (rank->id == 0)
        CHECK_OK(access_now(rank, ACCESS_ATOMIC, lasting.remotes[1], &word, 8));
    /* Where the provider chooses the keys, a key cannot outlive its registration. */
    for (int answers = 0; answers <= !must_be_direct(); answers++) {
        race(rank, ACCESS_ATOMIC, 8, answers);
        for (size_t len = 8; len <= 2 << 20; len *= 1 << 18) {
            race(rank, ACCESS_PUT, len, answers);
            race(rank, ACCESS_GET, len, answers);
        }
    }
    if (rank->id == 0)
        CHECK(access_now(rank, ACCESS_ATOMIC, lasting.remotes[1], &word, 8) == 0 && word == 1);
    close_window(rank, &lasting);
}

static void set_flag(struct rank *rank, enum access_kind kind, bool releases)
{
    struct window window = open_window(rank, 8, BOTH | FABCTX_MEM_UNCACHED);
    uint64_t word = 1;
    if (rank->id == 0)
        CHECK_OK(access_now(rank, kind, window.remotes[1], &word, 8));
    while (rank->id == 1 && !*(volatile uint64_t *)window.memory)
        progress_once(rank);
    if (rank->id == 1 && releases) {
        fabctx_mem_release(window.mem);
        window.mem = NULL;
    }
    if (rank->id == 0 || releases)
        job_barrier(rank);
    else
        job_barrier_with(NULL, NULL);
    close_window(rank, &window);
}

JOB_TEST(memory, a_target_that_has_seen_a_flag_may_release_or_stop, .features = FABCTX_ATOMIC)
{
    greet(rank);
    for (int releases = 0; releases < 2; releases++) {
        set_flag(rank, ACCESS_PUT, releases);
        set_flag(rank, ACCESS_ATOMIC, releases);
    }
}
