/* Ranks that share a kernel, but not process ids or not /dev/shm. */
#include "support/op.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEN ((size_t)1 << 20)

/* Goes on as process 1 of a new namespace, and the rank ends as that does. Having been forked, all
 * such ranks have the same addresses, so a copy from the wrong process succeeds. */
static void enter_container(void)
{
    int status;
    if (unshare(CLONE_NEWPID) != 0)
        job_skip("this user may not make namespaces");
    pid_t child = fork();
    if (child)
        _exit(waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void pass_around(struct rank *rank)
{
    char *out = patterned(LEN, (unsigned)rank->id + 1), *in = zeroed(LEN);
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct op send;
    job_open(rank, &opts);
    for (int step = 1; step < rank->count; step++) {
        int to = (rank->id + step) % rank->count;
        int from = (rank->id + rank->count - step) % rank->count;
        CHECK_OK(fabctx_send(rank->ep, (fabctx_peer)to, 1, out, LEN, NULL, op_start(&send)));
        CHECK_OK(recv_now(rank, 1, in, LEN).status);
        CHECK(pattern_holds(in, LEN, (unsigned)from + 1));
        CHECK_OK(op_await(rank, &send));
        job_barrier(rank);
    }
    free(out);
    free(in);
}

JOB_TEST(containers, long_messages_between_them_are_right, .ranks = 3, .no_endpoint = true)
{
    enter_container();
    pass_around(rank);
}

JOB_TEST(containers, also_where_some_ranks_share_one, .ranks = 3, .no_endpoint = true)
{
    if (rank->id == 2)
        enter_container();
    pass_around(rank);
}

/* Rank 0 adds rank 1, whose file it cannot see, just before rank 2. */
JOB_TEST(containers, a_message_for_another_dev_shm_fails_and_reaches_nobody, .ranks = 3,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct op op;
    char byte = 'x';
    if (rank->id == 1 && (unshare(CLONE_NEWNS) || mount("", "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
                          mount("none", "/dev/shm", "tmpfs", 0, NULL)))
        job_skip("this user may not make namespaces");
    job_open(rank, &opts);
    if (rank->id == 0) {
        CHECK_ERROR(fabctx_send(rank->ep, 1, 1, &byte, 1, NULL, op_start(&op)), -ECONNRESET,
                    "/dev/shm");
        send_now(rank, 2, 1, "y", 1);
    } else if (rank->id == 2) {
        CHECK_OK(recv_now(rank, 1, &byte, 1).status);
        CHECK_EQ(byte, 'y');
    }
    job_barrier(rank);
}
