/* PSM's demands on its process and host: fork, descriptors, /dev/shm and process ids. */
#include "support/op.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

JOB_TEST(process, children_that_exit_leave_their_parent_reachable, 0)
{
    enum {
        CHILDREN = 8
    };
    for (int i = 0; rank->id == 1 && i < CHILDREN; i++)
        if (fork() == 0)
            exit(EXIT_SUCCESS);
    for (int i = 0; rank->id == 1 && i < CHILDREN; i++)
        CHECK(wait(NULL) > 0);
    job_barrier(rank);
    greet(rank);
}

JOB_TEST(process, a_lack_of_descriptors_is_named, .ranks = 1)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct rlimit limit;
    job_close(rank, 0);
    CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
    int lowest_free = open("/dev/null", O_RDONLY);
    close(lowest_free);
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, limit.rlim_max}));
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EMFILE, "ulimit -n");
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free + 1, limit.rlim_max}));
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

/* For the test's process, and so for all its ranks. */
static void mount_own_dev_shm(const char *options)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", "/dev/shm", "tmpfs", 0, options) != 0)
        cr_skip_test("it needs a mount namespace");
}

static void open_all_at_once(struct rank *rank)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    int statuses[JOB_MAX_RANKS], opened = 0;
    job_barrier(rank);
    int status = fabctx_ep_open(&opts, &rank->ep);
    if (status)
        CHECK_ERROR(status, -ENOSPC, "/dev/shm");
    job_allgather(rank, &status, statuses, sizeof(status));
    for (int id = 0; id < rank->count; id++)
        opened += statuses[id] == 0;
    CHECK_EQ(opened, 2);
}

Test(process, ranks_that_do_not_fit_in_dev_shm_are_told_so, .timeout = 3600)
{
    mount_own_dev_shm("size=10m");
    job_run(&(struct job){.ranks = 6, .no_endpoint = true}, open_all_at_once);
}

static void continue_in_child(void)
{
    int status;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return;
    }
    CHECK_EQ(waitpid(child, &status, 0), child);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

/* Goes on as process `pid` of a namespace of its own. */
static void enter_container(int pid)
{
    if (unshare(CLONE_NEWPID) != 0)
        job_skip("it needs a namespace of process ids");
    while (pid--)
        continue_in_child();
}

static void set_copy_mode(const char *mode)
{
    setenv(job_on_psm2() ? "PSM2_KASSIST_MODE" : "PSM3_KASSIST_MODE", mode, 1);
}

static void pass_long_message(struct rank *rank)
{
    const size_t len = 1 << 20;
    struct fabctx_ep_opts opts = job_options(rank, 0);
    char *buf = patterned(len, (unsigned)rank->id);
    job_open(rank, &opts);
    if (rank->id == 0)
        send_now(rank, 1, 1, buf, len);
    else
        CHECK(recv_now(rank, 1, buf, len).status == 0 && pattern_holds(buf, len, 0));
    free(buf);
}

static void check_refusal(struct rank *rank, const char *cause)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_ERROR(fabctx_connect_all(rank->ep, 2, job_allgather, rank), -EPROTO, cause);
}

static void meet_with_equal_ids(struct rank *rank)
{
    enter_container(1);
    /* fabctx-psm2-shm gives each endpoint its own id, as an adapter does. psm3 uses the pid. */
    if (job_on_psm2())
        pass_long_message(rank);
    else
        check_refusal(rank, "same process id");
}

static void meet_with_cross_memory(struct rank *rank)
{
    enter_container(1 + rank->id);
    set_copy_mode("cma-get");
    check_refusal(rank, "KASSIST_MODE=none");
    job_close(rank, 0);
    job_barrier(rank);
    set_copy_mode("none");
    pass_long_message(rank);
}

static void meet_without_shared_memory(struct rank *rank)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    enter_container(1 + rank->id);
    CHECK(unshare(CLONE_NEWNS) == 0 && mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL) == 0);
    job_open(rank, &opts);
    CHECK_ERROR(fabctx_inject(rank->ep, rank->other, 1, NULL, 0), -ECONNRESET, "shared memory");
}

static void run_in_containers(void (*body)(struct rank *))
{
    mount_own_dev_shm(NULL);
    job_run(&(struct job){.no_endpoint = true}, body);
}

Test(process, containers_with_the_same_process_ids_get_right_bytes_or_a_refusal, .timeout = 3600)
{
    run_in_containers(meet_with_equal_ids);
}

Test(process, containers_never_copy_by_process_id, .timeout = 3600)
{
    run_in_containers(meet_with_cross_memory);
}

Test(process, a_container_with_its_own_dev_shm_is_a_failed_peer, .timeout = 3600)
{
    run_in_containers(meet_without_shared_memory);
}

static void open_in_turn_with_equal_ids(struct rank *rank)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    uint64_t mine[8] = {0}, ids[JOB_MAX_RANKS];
    enter_container(1);
    for (int id = 0; id < rank->count; id++) {
        if (id == rank->id) {
            CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
            CHECK_OK(fabctx_ep_native_address(rank->ep, mine, &(size_t){sizeof(mine)}));
            job_close(rank, 0);
        }
        job_barrier(rank);
    }
    job_allgather(rank, mine, ids, sizeof(*ids));
    /* Any two are equal one time in 128. */
    CHECK(memcmp(ids, ids + 1, (size_t)(rank->count - 1) * sizeof(*ids)) != 0);
}

Test(process, a_reused_process_id_seldom_gives_the_same_address, .timeout = 3600)
{
    if (!getenv("FABCTX_PSM2_SHM"))
        cr_skip_test("it needs the simulated adapter of fabctx-psm2-shm");
    job_run(&(struct job){.ranks = 5, .no_endpoint = true}, open_in_turn_with_equal_ids);
}
