#include "support/job.h"

#include "support/idle.h"
#include "support/network.h"
#include "support/shm_files.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    SLOT_SIZE = 4096,
    MESSAGE_SIZE = 2048,
    EXIT_SKIPPED = 77,
    DRAIN_MS = 5000, /* for the close that follows a test's body */
    END_POLL_US = 2000
};

/* Mapped by the test's process and by all its ranks. */
struct shared {
    int count;                                  /* of ranks */
    atomic_uint barriers[JOB_MAX_RANKS];        /* how many barriers each rank has reached */
    atomic_bool left[JOB_MAX_RANKS];            /* the rank ends early on purpose */
    atomic_bool ended[JOB_MAX_RANKS];           /* its process has been reaped */
    char slots[JOB_MAX_RANKS][SLOT_SIZE];       /* what it contributes to an exchange */
    char messages[JOB_MAX_RANKS][MESSAGE_SIZE]; /* why it failed or skipped */
};

static struct shared *shared;
static int self; /* this process's rank */
static bool leaks_allowed;

int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

/* Criterion's runner leaks a little of its own. Its workers, which run the tests, are checked. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return leaks_allowed || strcmp(program_invocation_name, "boxfort-worker") != 0;
}

void job_allow_leaks_on(const char *provider)
{
    leaks_allowed |= job_provider_is(provider);
}

void job_fail(const char *file, int line, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (!shared) {
        cr_assert_fail("%s:%d: %s (last error: %s)", file, line, text, fabctx_last_error());
        abort();
    }
    snprintf(shared->messages[self], sizeof(shared->messages[self]), "%s:%d: %s (last error: %s)",
             file, line, text, fabctx_last_error());
    _exit(EXIT_FAILURE);
}

void job_skip(const char *reason)
{
    snprintf(shared->messages[self], sizeof(shared->messages[self]), "%s", reason);
    _exit(EXIT_SKIPPED);
}

void job_die(void)
{
    shared->left[self] = true;
    for (;;)
        raise(SIGKILL);
}

void job_leave(void)
{
    shared->left[self] = true;
    _exit(EXIT_SUCCESS);
}

const char *job_provider(void)
{
    const char *name = getenv("FABCTX_TEST_PROVIDER");
    return name && *name ? name : "shm";
}

bool job_provider_is(const char *name)
{
    return strcmp(job_provider(), name) == 0;
}

bool job_on_psm2(void)
{
    return job_provider_is("psm2") || job_provider_is("psm2-native");
}

bool job_on_psm(void)
{
    return job_on_psm2() || job_provider_is("psm3");
}

bool job_matches(void)
{
    const char *matching = getenv("FABCTX_MATCHING");
    return matching && strcmp(matching, "fabctx") == 0;
}

bool job_has_delays(void)
{
    const char *wrap = getenv("WRAP");
    return wrap && (strstr(wrap, "--late") || strstr(wrap, "--reorder"));
}

void job_barrier_with(void (*meanwhile)(void *), void *arg)
{
    unsigned reached = ++shared->barriers[self], rounds = 0;
    for (int id = 0; id < shared->count; id++) {
        while (shared->barriers[id] < reached && !shared->left[id]) {
            if (meanwhile)
                meanwhile(arg);
            idle_round(&rounds);
        }
    }
}

static void make_progress(void *ep)
{
    CHECK(fabctx_progress(ep) >= 0);
}

void job_barrier(struct rank *rank)
{
    job_barrier_with(rank->ep ? make_progress : NULL, rank->ep);
}

int job_allgather(void *arg, const void *mine, void *all, size_t len)
{
    (void)arg;
    CHECK(len <= SLOT_SIZE);
    memcpy(shared->slots[self], mine, len);
    job_barrier_with(NULL, NULL);
    for (int id = 0; id < shared->count; id++)
        memcpy((char *)all + id * len, shared->slots[id], len);
    job_barrier_with(NULL, NULL);
    return 0;
}

void job_exchange(struct rank *rank, const void *mine, int from, void *theirs, size_t len)
{
    CHECK(len <= SLOT_SIZE);
    memcpy(shared->slots[self], mine, len);
    job_barrier(rank);
    memcpy(theirs, shared->slots[from], len);
    job_barrier(rank);
}

void job_await_end(int id)
{
    while (!shared->ended[id])
        usleep(END_POLL_US);
}

struct fabctx_ep_opts job_options(const struct rank *rank, uint64_t features)
{
    /* With an adapter, psm2 has no NIC named "lo". */
    bool adapter = job_on_psm2() && !getenv("FABCTX_PSM2_SHM");
    return (struct fabctx_ep_opts){.size = sizeof(struct fabctx_ep_opts),
                                   .provider = job_provider(),
                                   .nic = adapter ? NULL : "lo",
                                   .features = features,
                                   .rank = (uint32_t)rank->id};
}

static bool uses_sockets(void)
{
    return job_provider_is("tcp") || job_provider_is("ucx") || job_provider_is("sockets;ofi_rxm");
}

/* On these, a refused feature is a failure. Any other provider may lack some. */
static bool has_known_features(void)
{
    return job_on_psm() || job_provider_is("shm") || uses_sockets();
}

void job_open_alone(struct rank *rank, const struct fabctx_ep_opts *opts)
{
    if (opts->features & (FABCTX_RMA | FABCTX_ATOMIC) && job_provider_is("psm2-native"))
        job_skip("psm2-native has no RMA or atomics");
    int status = fabctx_ep_open(opts, &rank->ep);
    if (status == -EOPNOTSUPP && !has_known_features())
        job_skip(fabctx_last_error());
    CHECK_OK(status);
    rank->info.size = sizeof(rank->info);
    CHECK_OK(fabctx_ep_query(rank->ep, &rank->info));
}

void job_open(struct rank *rank, const struct fabctx_ep_opts *opts)
{
    job_open_alone(rank, opts);
    CHECK_OK(fabctx_connect_all(rank->ep, (size_t)rank->count, job_allgather, rank));
}

void job_close(struct rank *rank, int drain_ms)
{
    CHECK_OK(fabctx_ep_close(rank->ep, drain_ms));
    rank->ep = NULL;
}

static _Noreturn void run_rank(const struct job *job, void (*body)(struct rank *), int id)
{
    struct rank rank = {.id = id, .count = shared->count, .other = (id + 1) % shared->count};
    self = id;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!job->no_endpoint) {
        struct fabctx_ep_opts opts = job_options(&rank, job->features);
        if (job->configure)
            job->configure(&opts);
        job_open(&rank, &opts);
    }
    body(&rank);
    job_barrier(&rank);
    job_close(&rank, DRAIN_MS);
    if (__lsan_do_recoverable_leak_check)
        CHECK(!__lsan_do_recoverable_leak_check());
    _exit(EXIT_SUCCESS);
}

static bool as_expected(int id, int status)
{
    return status == 0 || (shared->left[id] && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

/* Returns the first rank that ended badly, -1 if none did, or `count` if the time ran out. */
static int supervise(const pid_t *pids, int seconds, int *status)
{
    time_t deadline = time(NULL) + seconds;
    for (int running = shared->count; running; usleep(END_POLL_US)) {
        if (time(NULL) > deadline)
            return shared->count;
        for (int id = 0; id < shared->count; id++) {
            if (shared->ended[id] || waitpid(pids[id], status, WNOHANG) != pids[id])
                continue;
            shared->ended[id] = true;
            running--;
            if (!as_expected(id, *status))
                return id;
        }
    }
    return -1;
}

void job_run(const struct job *job, void (*body)(struct rank *))
{
    pid_t pids[JOB_MAX_RANKS] = {0};
    int seconds = job->seconds ? job->seconds : JOB_SECONDS, status = 0;
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(shared, MAP_FAILED);
    shared->count = job->ranks ? job->ranks : 2;
    if (uses_sockets())
        network_isolate();
    for (int id = 0; id < shared->count; id++) {
        pids[id] = fork();
        if (pids[id] == 0)
            run_rank(job, body, id);
        cr_assert_gt(pids[id], 0);
    }

    int bad = supervise(pids, seconds, &status);
    for (int id = 0; id < shared->count; id++) {
        if (!shared->ended[id]) {
            kill(pids[id], SIGKILL);
            waitpid(pids[id], NULL, 0);
        }
        shm_files_remove(pids[id]);
    }
    cr_assert_neq(bad, shared->count, "the job did not end within %d s", seconds);
    if (bad >= 0 && WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
        cr_skip_test("%s", shared->messages[bad]);
    if (bad >= 0 && WIFSIGNALED(status))
        cr_assert_fail("rank %d: %s", bad, strsignal(WTERMSIG(status)));
    cr_assert_lt(bad, 0, "rank %d exited with %d: %s", bad, WEXITSTATUS(status),
                 shared->messages[bad < 0 ? 0 : bad]);
}
