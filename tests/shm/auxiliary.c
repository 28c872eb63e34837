/* Auxiliary endpoints: on shm, a peer that does not answer a one-sided operation holds up no
 * other. */
#include "support/window.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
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
        CHECK_EQ(stuck[0].completions, 0);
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

JOB_TEST(auxiliary, a_stalled_peer_holds_up_no_other, .ranks = 3, .features = FABCTX_ATOMIC)
{
    outlast(rank, STALLS);
}

JOB_TEST(auxiliary, a_closed_peer_holds_up_no_other, .ranks = 3, .features = FABCTX_ATOMIC)
{
    outlast(rank, CLOSES);
}

JOB_TEST(auxiliary, a_dead_peer_holds_up_no_other, .ranks = 3, .features = FABCTX_ATOMIC)
{
    outlast(rank, DIES);
}

JOB_TEST(auxiliary, the_only_other_peer_holds_up_no_operation_on_oneself, .features = FABCTX_ATOMIC)
{
    struct window window = open_window(rank, LONG, BOTH | FABCTX_MEM_UNCACHED);
    struct op withdrawn;
    uint64_t word;
    if (rank->id == 0)
        work_with(rank, window.remotes[1], 1);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        /* A get first reads the memory's guard word. That read stays with the provider after the
         * cancel. */
        CHECK_OK(post_access(rank, ACCESS_GET, window.remotes[1], &word, 8, &withdrawn));
        CHECK_OK(fabctx_cancel(rank->ep, &withdrawn.req));
        CHECK_EQ(op_await(rank, &withdrawn), -ECANCELED);
        work_with(rank, window.remotes[0], 0);
    }
    job_barrier_with(NULL, NULL);
    close_window(rank, &window);
}

/* More blocked peers than there can be auxiliary endpoints. */
#define VICTIMS 20

JOB_TEST(auxiliary, removed_peers_leave_the_endpoints_that_they_block, .features = FABCTX_ATOMIC)
{
    struct window window = open_window(rank, LONG, BOTH);
    static struct op stuck[VICTIMS];
    static uint64_t word, results[VICTIMS];
    struct statvfs disk;
    CHECK_OK(statvfs("/dev/shm", &disk));
    if ((uint64_t)disk.f_blocks * disk.f_frsize < 512 * (uint64_t)LONG)
        job_skip("/dev/shm is too small for so many auxiliary endpoints");
    for (int i = 0; i < VICTIMS; i++) {
        struct fabctx_ep_opts opts = job_options(rank, FABCTX_ATOMIC);
        struct rank victim = *rank;
        struct fabctx_mem *mem = NULL;
        static char mine[FABCTX_ADDRESS_MAX], address[FABCTX_ADDRESS_MAX];
        char my_key[FABCTX_KEY_MAX] = {0}, key[FABCTX_KEY_MAX];
        size_t len = sizeof(mine), key_len = sizeof(my_key);
        if (rank->id == 1) {
            CHECK_OK(fabctx_ep_open(&opts, &victim.ep));
            CHECK_OK(fabctx_ep_address(victim.ep, mine, &len));
            CHECK_OK(fabctx_mem_register(fabctx_ep_domain(victim.ep), &word, 8, BOTH, &mem));
            CHECK_OK(fabctx_mem_export(mem, my_key, &key_len));
        }
        job_exchange(rank, mine, 1, address, sizeof(address));
        job_exchange(rank, my_key, 1, key, sizeof(key));
        fabctx_peer peer = 0;
        struct fabctx_remote *remote = NULL;
        if (rank->id == 0) {
            CHECK_OK(fabctx_peer_add(rank->ep, address, sizeof(address), &peer));
            CHECK_OK(fabctx_remote_import(rank->ep, peer, key, sizeof(key), &remote));
            CHECK_OK(access_now(rank, ACCESS_GET, remote, &results[i], 8));
        }
        job_barrier(&victim);
        job_barrier_with(NULL, NULL);
        if (rank->id == 0) {
            CHECK_OK(post_access(rank, ACCESS_GET, remote, &results[i], 8, &stuck[i]));
            fabctx_remote_release(remote);
            CHECK_OK(fabctx_peer_remove(rank->ep, peer));
        }
        job_barrier_with(NULL, NULL);
        fabctx_mem_release(mem);
        if (rank->id == 1)
            job_close(&victim, 0);
    }
    if (rank->id == 0) {
        work_with(rank, window.remotes[1], 1);
        job_close(rank, 0);
    }
    close_window(rank, &window);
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

JOB_TEST(auxiliary, peers_that_are_served_in_turn_need_none, .ranks = 3, .features = FABCTX_ATOMIC)
{
    struct window window = open_window(rank, LONG, BOTH);
    size_t bytes = 0;
    for (int turn = 0; rank->id == 0 && turn < 6; turn++)
        work_with(rank, window.remotes[turn % 3], turn % 3);
    job_barrier(rank);
    CHECK_EQ(count_own_files(&bytes), 1);
    close_window(rank, &window);
}

JOB_TEST(auxiliary, a_late_peer_survives_an_initiator_that_has_closed, .ranks = 3,
         .features = FABCTX_ATOMIC)
{
    struct window window = open_window(rank, LONG, BOTH);
    struct op unanswered, ahead;
    uint64_t word, other_word;
    if (rank->id == 0)
        work_with(rank, window.remotes[2], 2);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(post_access(rank, ACCESS_GET, window.remotes[2], &other_word, 8, &ahead));
        CHECK_OK(post_access(rank, ACCESS_ATOMIC, window.remotes[1], &word, 8, &unanswered));
        job_close(rank, 0);
        /* The close leaves at most one small file in /dev/shm, which rank 1 has yet to open. */
        size_t bytes = 0;
        CHECK(count_own_files(&bytes) <= 1 && bytes < (size_t)3 << 20);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        work_with(rank, window.remotes[2], 2);
    close_window(rank, &window);
}

JOB_TEST(auxiliary, a_peer_that_closed_before_it_was_added_shares_nothing_with_the_next, .ranks = 3,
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
