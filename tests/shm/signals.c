/* The provider removes its files on some signals, which must not cut off a process that lives on.
 */
#include "support/op.h"

#include <glob.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t caught;

static void count(int signal)
{
    (void)signal;
    caught++;
}

static bool has_file(pid_t pid)
{
    char pattern[64];
    glob_t found;
    snprintf(pattern, sizeof(pattern), "/dev/shm/%d:*", (int)pid);
    bool exists = glob(pattern, 0, NULL, &found) == 0;
    if (exists)
        globfree(&found);
    return exists;
}

static void open_alone(struct rank *rank)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
}

static void meet(struct rank *rank)
{
    CHECK(has_file(getpid()));
    CHECK_OK(fabctx_connect_all(rank->ep, (size_t)rank->count, job_allgather, rank));
    greet(rank);
}

/* Runs `body` in a child, and checks that TERM then ends it. */
static pid_t terminate_child(struct rank *rank, void (*body)(struct rank *))
{
    int status;
    pid_t child = fork();
    if (!child) {
        if (body)
            body(rank);
        raise(SIGTERM);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    return child;
}

JOB_TEST(signals, a_terminated_child_leaves_its_parent_reachable, .no_endpoint = true)
{
    signal(SIGTERM, SIG_DFL);
    open_alone(rank);
    terminate_child(rank, NULL);
    meet(rank);
}

JOB_TEST(signals, one_that_is_handled_or_ignored_does_no_harm, .no_endpoint = true)
{
    signal(SIGINT, rank->id == 0 ? count : SIG_IGN);
    open_alone(rank);
    raise(SIGINT);
    CHECK_EQ(caught, rank->id == 0);
    meet(rank);
}

JOB_TEST(signals, one_that_ends_the_process_removes_its_file, .ranks = 1, .no_endpoint = true)
{
    signal(SIGTERM, SIG_DFL);
    CHECK(!has_file(terminate_child(rank, open_alone)));
}
