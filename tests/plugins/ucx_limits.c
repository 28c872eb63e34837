/* "ucx" short of resources, in containers, and with senders that do not wait. */
#include "plugins/ucx_settings.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define DESCRIPTOR_LIMIT 256

TestSuite(ucx_limits, .init = use_ucx);

struct held_fds {
    int fds[DESCRIPTOR_LIMIT];
    int count;
};

static void take_all_descriptors(struct held_fds *held)
{
    struct rlimit limit;
    CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = DESCRIPTOR_LIMIT;
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
    held->count = 0;
    for (int fd; (fd = open("/dev/null", O_RDONLY)) >= 0;)
        held->fds[held->count++] = fd;
}

static void give_descriptors_back(struct held_fds *held, int count)
{
    while (count-- > 0 && held->count)
        close(held->fds[--held->count]);
}

JOB_TEST(ucx_limits, open_names_a_lack_of_descriptors, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct held_fds held;
    int status;
    /* The plug-in is loaded first. */
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    job_close(rank, 0);
    take_all_descriptors(&held);
    while ((status = fabctx_ep_open(&opts, &rank->ep))) {
        CHECK_ERROR(status, -EMFILE, "ulimit -n");
        give_descriptors_back(&held, 1);
    }
    give_descriptors_back(&held, DESCRIPTOR_LIMIT);
}

JOB_TEST(ucx_limits, a_lack_of_descriptors_does_not_fail_the_peer, .configure = over_tcp)
{
    struct held_fds held;
    struct op send;
    if (rank->id == 0) {
        take_all_descriptors(&held);
        CHECK_ERROR(fabctx_send(rank->ep, 1, 1, NULL, 0, NULL, op_start(&send)), -EMFILE,
                    "ulimit -n");
        give_descriptors_back(&held, DESCRIPTOR_LIMIT);
        struct fabctx_counters counters = {.size = sizeof(counters)};
        CHECK(fabctx_ep_counters(rank->ep, &counters) == 0 && counters.failed_peers == 0);
    }
}

static void enter_namespaces(int flags)
{
    if (unshare(CLONE_NEWNS | flags) != 0)
        job_skip("making namespaces needs root");
    CHECK_OK(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL));
}

JOB_TEST(ucx_limits, open_names_a_lack_of_room_in_dev_shm, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    enter_namespaces(0);
    CHECK_OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k"));
    int status = fabctx_ep_open(&opts, &rank->ep);
    if (!status)
        job_skip("this UCX does without /dev/shm");
    CHECK_ERROR(status, -ENOSPC, "/dev/shm has only 4 KiB");
    setenv("UCX_TLS", "^posix", 1);
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
}

/* Returns in the first process of a new namespace of process ids. */
static void enter_container(void)
{
    int status;
    enter_namespaces(CLONE_NEWPID);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child) {
        CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
        _exit(WEXITSTATUS(status));
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CHECK_OK(mount("proc", "/proc", "proc", 0, NULL));
}

JOB_TEST(ucx_limits, ranks_with_process_ids_of_their_own_get_the_right_bytes, .ranks = 3,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    if (rank->id)
        enter_container();
    job_open(rank, &opts);
    for (size_t len = 8; len <= 2 << 20; len *= 512) {
        char *out = patterned(len, (unsigned)rank->id), *in = zeroed(len);
        struct op send;
        CHECK_OK(fabctx_send(rank->ep, rank->other, 1, out, len, NULL, op_start(&send)));
        CHECK(!recv_now(rank, 1, in, len).status && pattern_holds(in, len, (rank->id + 2u) % 3));
        CHECK_OK(op_await(rank, &send));
        free(out);
        free(in);
    }
    /* Over TCP, UCX 1.13 may not survive a peer that closes while it is connecting. */
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    job_leave();
}

JOB_TEST(ucx_limits, what_inject_accepts_arrives_while_the_sender_computes, .ranks = 2)
{
    int accepted = 0, value;
    greet(rank);
    /* The connection may not be complete before the second round. */
    for (int round = 0; round < 2; round++) {
        if (rank->id == 0)
            CHECK_OK(fabctx_inject(rank->ep, 1, 2, &accepted, sizeof(accepted)));
        else
            CHECK_OK(recv_now(rank, 2, &value, sizeof(value)).status);
        job_barrier(rank);
    }
    job_barrier_with(NULL, NULL);
    while (rank->id == 0 && fabctx_inject(rank->ep, 1, 1, &accepted, sizeof(accepted)) == 0)
        CHECK(++accepted < 100000);
    int counts[2];
    job_allgather(rank, &accepted, counts, sizeof(accepted));
    CHECK(counts[0] > 0);
    for (int i = 0; rank->id == 1 && i < counts[0]; i++) {
        CHECK_OK(recv_now(rank, 1, &value, sizeof(value)).status);
        CHECK_EQ(value, i);
    }
    job_barrier_with(NULL, NULL);
}

static void over_narrow_tcp(struct fabctx_ep_opts *opts)
{
    over_tcp(opts);
    setenv("UCX_TCP_RCVBUF", "16k", 1);
    setenv("UCX_TCP_SNDBUF", "200k", 1);
}

JOB_TEST(ucx_limits, completed_sends_over_tcp_outlive_the_close, .configure = over_narrow_tcp)
{
    /* More than the receiver's socket takes, and less than both do. */
    enum {
        COUNT = 100,
        LEN = 1000
    };
    static char buf[LEN];
    struct op late;
    greet(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        for (unsigned i = 0; i < COUNT; i++) {
            pattern_fill(buf, LEN, i);
            send_now(rank, 1, 1, buf, LEN);
        }
        CHECK_EQ(fabctx_ep_close(rank->ep, 20), FABCTX_UNCONFIRMED);
        rank->ep = NULL;
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        CHECK_OK(fabctx_send(rank->ep, 0, 2, NULL, 0, NULL, op_start(&late)));
        for (unsigned i = 0; i < COUNT; i++)
            CHECK(!recv_now(rank, 1, buf, LEN).status && pattern_holds(buf, LEN, i));
        job_close(rank, 0);
    }
}
