/* On shm, a peer that gives no answer holds up no other. */
#include "support/window.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define LONG ((size_t)1 << 20)

enum fate {
    STALLS,
    CLOSES,
    DIES
};

static void work_with(struct rank *rank, struct fabctx_remote *remote, fabctx_peer peer)
{
    char *out = patterned(LONG, 4), *in = zeroed(LONG);
    uint64_t word = 5;
    CHECK_OK(access_now(rank, ACCESS_PUT, remote, out, LONG));
    flush_now(rank, peer);
    CHECK(access_now(rank, ACCESS_GET, remote, in, LONG) == 0 && pattern_holds(in, LONG, 4));
    CHECK_OK(access_now(rank, ACCESS_PUT, remote, &word, 8));
    flush_now(rank, peer);
    CHECK(access_now(rank, ACCESS_ATOMIC, remote, &word, 8) == 0 && word == 5);
    free(out);
    free(in);
}

/* Rank 0 leaves operations of every kind with rank 1, and then works with the rest. */
static void outlast(struct rank *rank, enum fate fate)
{
    struct window window = open_window(rank, LONG, BOTH);
    struct op stuck[3];
    char *buf = zeroed(LONG);
    uint64_t word;
    if (rank->id == 0)
        work_with(rank, window.remotes[1], 1);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1 && fate == CLOSES)
        job_close(rank, 0);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(post_access(rank, ACCESS_ATOMIC, window.remotes[1], &word, 8, &stuck[0]));
        CHECK_OK(post_access(rank, ACCESS_PUT, window.remotes[1], buf, LONG, &stuck[1]));
        CHECK_OK(post_access(rank, ACCESS_GET, window.remotes[1], buf, LONG, &stuck[2]));
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1 && fate == DIES)
        job_die();

    if (rank->id == 0) {
        work_with(rank, window.remotes[0], 0);
        work_with(rank, window.remotes[2], 2);
        send_now(rank, 2, 1, buf, LONG);
        CHECK_EQ(stuck[0].completions, 0);
    } else if (rank->id == 2) {
        CHECK_OK(recv_now(rank, 1, buf, LONG).status);
    }
    if (rank->id == 1)
        job_barrier_with(NULL, NULL);
    else
        job_barrier(rank);
    if (rank->id == 0 && fate == STALLS)
        op_await_all(rank, stuck, 3);
    job_barrier(rank);
    job_close(rank, 0);
    close_window(rank, &window);
    free(buf);
}

JOB_TEST(lanes, a_stalled_peer_holds_up_no_other, .ranks = 3, .features = FABCTX_ATOMIC)
{
    outlast(rank, STALLS);
}

JOB_TEST(lanes, a_closed_peer_holds_up_no_other, .ranks = 3, .features = FABCTX_ATOMIC)
{
    outlast(rank, CLOSES);
}

JOB_TEST(lanes, a_dead_peer_holds_up_no_other, .ranks = 3, .features = FABCTX_ATOMIC)
{
    outlast(rank, DIES);
}

JOB_TEST(lanes, an_unmatched_long_send_holds_up_no_one_sided_operation, .ranks = 3,
         .features = FABCTX_ATOMIC)
{
    struct window window = open_window(rank, LONG, BOTH);
    char *buf = zeroed(LONG);
    struct op send;
    greet(rank);
    if (rank->id == 0) {
        CHECK_OK(fabctx_send(rank->ep, 1, 1, buf, LONG, NULL, op_start(&send)));
        work_with(rank, window.remotes[2], 2);
    }
    job_barrier(rank);
    if (rank->id == 0)
        CHECK_OK(op_await(rank, &send));
    else if (rank->id == 1)
        CHECK_OK(recv_now(rank, 1, buf, LONG).status);
    close_window(rank, &window);
    free(buf);
}

static size_t count_own_files(size_t *bytes)
{
    char pattern[64];
    glob_t found;
    snprintf(pattern, sizeof(pattern), "/dev/shm/%d:*", (int)getpid());
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    struct stat file;
    for (size_t i = 0; i < count; i++)
        *bytes += stat(found.gl_pathv[i], &file) == 0 ? (size_t)file.st_blocks * 512 : 0;
    globfree(&found);
    return count;
}

JOB_TEST(lanes, a_late_peer_survives_an_initiator_that_has_closed, .ranks = 3,
         .features = FABCTX_ATOMIC)
{
    struct window window = open_window(rank, LONG, BOTH);
    struct op unanswered;
    uint64_t word;
    if (rank->id == 0)
        work_with(rank, window.remotes[2], 2);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(post_access(rank, ACCESS_ATOMIC, window.remotes[1], &word, 8, &unanswered));
        job_close(rank, 0);
        /* At most the file that rank 1 has yet to open. */
        size_t bytes = 0;
        CHECK(count_own_files(&bytes) <= 1 && bytes < (size_t)3 << 20);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        work_with(rank, window.remotes[2], 2);
    close_window(rank, &window);
}

JOB_TEST(lanes, a_peer_that_closed_before_it_was_added_shares_nothing_with_the_next, .ranks = 3,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    static char mine[FABCTX_ADDRESS_MAX], all[3][FABCTX_ADDRESS_MAX];
    size_t len = sizeof(mine);
    fabctx_peer closed, live;
    struct op send;
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &len));
    if (rank->id == 1)
        job_close(rank, 0);
    job_allgather(rank, mine, all, sizeof(mine));
    if (rank->id == 2)
        CHECK_OK(recv_now(rank, 1, NULL, 0).status);
    if (rank->id != 0)
        return;
    CHECK_OK(fabctx_peer_add(rank->ep, all[1], sizeof(mine), &closed));
    CHECK_OK(fabctx_peer_add(rank->ep, all[2], sizeof(mine), &live));
    send_now(rank, live, 1, NULL, 0);
    CHECK_ERROR(fabctx_send(rank->ep, closed, 1, NULL, 0, NULL, op_start(&send)), -ECONNRESET,
                "closed");
}
