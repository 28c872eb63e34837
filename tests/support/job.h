/* Runs a test's body in several real processes, its ranks, on FABCTX_TEST_PROVIDER.
 *
 * Criterion's assertions cannot cross a fork, so ranks use the CHECK macros. The first rank to
 * fail ends the job, and the test then fails with that rank's message. */
#ifndef TESTS_JOB_H
#define TESTS_JOB_H

#include <fabctx.h>

#include <criterion/criterion.h>

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#define JOB_MAX_RANKS 8
#define JOB_SECONDS 60

struct job {
    int ranks;         /* 0 means 2 */
    uint64_t features; /* a provider that is known to lack them skips the test */
    bool no_endpoint;  /* the body opens what it needs */
    int seconds;       /* 0 means JOB_SECONDS */
    /* May be NULL. Runs in each rank before its endpoint is opened. */
    void (*configure)(struct fabctx_ep_opts *);
};

struct rank {
    int id, count;
    fabctx_peer other;    /* the next rank; peer i is rank i */
    struct fabctx_ep *ep; /* closed after the body, unless it has been set to NULL */
    struct fabctx_ep_info info;
};

void job_run(const struct job *job, void (*body)(struct rank *));

/* Defines a test. The arguments after the name initialise its struct job. */
#define JOB_TEST(suite, name, ...)                                                                 \
    static void suite##_##name##_body(struct rank *rank);                                          \
    Test(suite, name, .timeout = 3600)                                                             \
    {                                                                                              \
        job_run(&(struct job){__VA_ARGS__}, suite##_##name##_body);                                \
    }                                                                                              \
    static void suite##_##name##_body(struct rank *rank)

__attribute__((noreturn)) void job_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Ends the job as skipped. A reason that depends on the provider must stand in docs/tested.md. */
__attribute__((noreturn)) void job_skip(const char *reason);
/* Ends this rank by SIGKILL, as the job expects. Barriers go on without it. */
__attribute__((noreturn)) void job_die(void);
/* Ends this rank at once, with success. Barriers go on without it. */
__attribute__((noreturn)) void job_leave(void);

static inline void job_check_equal(const char *file, int line, const char *text, long long actual,
                                   long long expected)
{
    if (actual != expected)
        job_fail(file, line, "%s is %lld, not %lld", text, actual, expected);
}

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : job_fail(__FILE__, __LINE__, "%s is false", #condition))
#define CHECK_EQ(actual, expected)                                                                 \
    job_check_equal(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))
#define CHECK_OK(call) ((call) == 0 ? (void)0 : job_fail(__FILE__, __LINE__, "%s failed", #call))
/* The call gives `status`, and fabctx_last_error contains `words`. */
#define CHECK_ERROR(call, status, words)                                                           \
    (CHECK_EQ(call, status), CHECK(strstr(fabctx_last_error(), words)))

const char *job_provider(void);
bool job_provider_is(const char *name);
/* Turns off the leak check, for a test in which this provider leaks whatever its caller does. */
void job_allow_leaks_on(const char *provider);
/* psm2 or psm2-native. */
bool job_on_psm2(void);
/* psm2, psm2-native or psm3. */
bool job_on_psm(void);
/* Whether FABCTX_MATCHING gives every endpoint FABCTX_MATCH. */
bool job_matches(void);
/* Whether the suite runs under a fabctx-strict that holds completions back. */
bool job_has_delays(void);
/* The options with which the job opens this rank's endpoint. */
struct fabctx_ep_opts job_options(const struct rank *rank, uint64_t features);
/* Opens `rank->ep`, and fills in `rank->info`. */
void job_open_alone(struct rank *rank, const struct fabctx_ep_opts *opts);
/* Opens `rank->ep` and adds every rank as a peer. All ranks call it. */
void job_open(struct rank *rank, const struct fabctx_ep_opts *opts);
/* Closes `rank->ep`, and sets it to NULL. */
void job_close(struct rank *rank, int drain_ms);

/* Waits for all living ranks, making progress on `rank->ep` if there is one. */
void job_barrier(struct rank *rank);
/* The same, calling `meanwhile` (which may be NULL) instead of making progress. */
void job_barrier_with(void (*meanwhile)(void *), void *arg);
/* A fabctx_allgather of at most 4 KiB from each rank. `arg` is the struct rank. */
int job_allgather(void *arg, const void *mine, void *all, size_t len);
/* Gives `len` bytes to every rank, and gets those of `from`. All ranks call it. */
void job_exchange(struct rank *rank, const void *mine, int from, void *theirs, size_t len);
/* Returns when the process of rank `id` has ended. */
void job_await_end(int id);

#endif
