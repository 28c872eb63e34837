/* FABCTX_THREADS. */
#include "conformance/sleeps.h"
#include "support/op.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WORKERS 3

struct flag {
    struct fabctx_req req;
    atomic_bool done;
    int status;
};

static void raise_flag(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct flag *flag = fabctx_container_of(req, struct flag, req);
    flag->status = event->status;
    flag->done = true;
}

static struct fabctx_req *lower(struct flag *flag)
{
    static const struct fabctx_req_ops ops = {.name = "flag", .complete = raise_flag};
    flag->done = false;
    fabctx_req_init(&flag->req, &ops);
    return &flag->req;
}

static int wait_for(struct rank *rank, const struct flag *flag)
{
    while (!flag->done)
        CHECK(fabctx_wait(rank->ep, -1) >= 0);
    return flag->status;
}

struct worker {
    struct rank *rank;
    int index;
    pthread_t thread;
    struct flag *flag;
};

static void start_workers(struct worker *workers, int count, struct rank *rank,
                          void *(*body)(void *), struct flag *flag)
{
    for (int i = 0; i < count; i++) {
        workers[i] = (struct worker){.rank = rank, .index = i, .flag = flag};
        CHECK_OK(pthread_create(&workers[i].thread, NULL, body, &workers[i]));
    }
}

static void join_workers(struct worker *workers, int count)
{
    for (int i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
}

static void *exchange_on_own_tag(void *arg)
{
    const struct worker *worker = arg;
    struct rank *rank = worker->rank;
    struct fabctx_counters counters = {.size = sizeof(counters)};
    for (int round = 0; round < 200; round++) {
        struct flag send, receive, spare;
        int got = -1;
        CHECK_OK(
            fabctx_recv(rank->ep, rank->other, worker->index, 0, &got, 4, NULL, lower(&receive)));
        CHECK_OK(fabctx_req_timeout(lower(&spare), round % 3));
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 99, 0, NULL, 0, NULL, &spare.req));
        CHECK_OK(fabctx_send(rank->ep, rank->other, worker->index, &round, 4, NULL, lower(&send)));
        CHECK_OK(fabctx_am_send(rank->ep, rank->other, 0, NULL, 0));
        CHECK(wait_for(rank, &send) == 0 && wait_for(rank, &receive) == 0 && got == round);
        fabctx_cancel(rank->ep, &spare.req);
        CHECK(wait_for(rank, &spare) == -ECANCELED || spare.status == -ETIMEDOUT);
        CHECK_OK(fabctx_ep_counters(rank->ep, &counters));
    }
    return NULL;
}

/* Not atomic: handlers run one at a time. */
static int handled;

static void count_message(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    (void)arg;
    (void)source;
    (void)payload;
    (void)len;
    handled++;
}

static void with_a_trace(struct fabctx_ep_opts *opts)
{
    opts->trace_events = 100;
}

JOB_TEST(threads, several_post_cancel_and_wait_at_once,
         .features = FABCTX_THREADS | FABCTX_SLEEP | FABCTX_SOURCE | FABCTX_AM,
         .configure = with_a_trace)
{
    struct worker workers[WORKERS];
    CHECK_OK(fabctx_am_handle(rank->ep, 0, count_message, NULL));
    start_workers(workers, WORKERS, rank, exchange_on_own_tag, NULL);
    join_workers(workers, WORKERS);
    while (handled < WORKERS * 200)
        progress_once(rank);
}

static void *stream_and_poll(void *arg)
{
    enum {
        WINDOW = 16
    };
    const struct worker *worker = arg;
    struct rank *rank = worker->rank;
    for (int first = 0; first < 10 * WINDOW; first += WINDOW) {
        struct flag sends[WINDOW], receives[WINDOW];
        int out[WINDOW], in[WINDOW];
        for (int i = 0; i < WINDOW; i++) {
            out[i] = first + i;
            CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, worker->index, 0, &in[i], 4, NULL,
                                 lower(&receives[i])));
            CHECK_OK(fabctx_send(rank->ep, rank->other, worker->index, &out[i], 4, NULL,
                                 lower(&sends[i])));
        }
        for (int i = 0; i < WINDOW; i++) {
            while (!sends[i].done || !receives[i].done)
                CHECK(fabctx_progress(rank->ep) >= 0);
            CHECK(!sends[i].status && !receives[i].status && in[i] == out[i]);
        }
    }
    return NULL;
}

/* The holder of the lock often loses the core, to threads that never give it up by themselves. */
JOB_TEST(threads, eight_that_poll_share_one_core, .features = FABCTX_THREADS)
{
    struct worker workers[8];
    cpu_set_t one;
    greet(rank);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK_OK(sched_setaffinity(0, sizeof(one), &one));
    start_workers(workers, 8, rank, stream_and_poll, NULL);
    join_workers(workers, 8);
}

static void *wait_for_flag(void *arg)
{
    const struct worker *worker = arg;
    CHECK_EQ(wait_for(worker->rank, worker->flag), 0);
    return NULL;
}

static void *wait_for_time_out(void *arg)
{
    const struct worker *worker = arg;
    CHECK_EQ(wait_for(worker->rank, worker->flag), -ETIMEDOUT);
    return NULL;
}

JOB_TEST(threads, a_sleeper_finishes_the_send_of_a_thread_that_never_polls,
         .features = FABCTX_THREADS | FABCTX_SLEEP)
{
    const size_t len = 64 << 20;
    char *buf = zeroed(len);
    struct worker sleeper;
    struct flag sent;
    greet(rank);
    if (rank->id == 0) {
        lower(&sent);
        hold_next_sleeper();
        start_workers(&sleeper, 1, rank, wait_for_flag, &sent);
        await_held_sleeper();
        CHECK_OK(fabctx_send(rank->ep, 1, 1, buf, len, NULL, &sent.req));
        sleeps_need_wake_ups(true);
        release_sleeper();
        join_workers(&sleeper, 1);
        sleeps_need_wake_ups(false);
    } else {
        CHECK_EQ(recv_now(rank, 1, buf, len).len, len);
    }
    free(buf);
}

/* A provider's file descriptor knows nothing of time-outs, so fabctx must wake the sleeper. */
JOB_TEST(threads, a_sleeper_learns_of_a_time_out_that_another_thread_sets, .ranks = 1,
         .features = FABCTX_THREADS | FABCTX_SLEEP)
{
    struct worker sleeper;
    struct flag received;
    CHECK_OK(fabctx_req_timeout(lower(&received), 1));
    hold_next_sleeper();
    start_workers(&sleeper, 1, rank, wait_for_time_out, &received);
    await_held_sleeper();
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, &received.req));
    release_sleeper();
    join_workers(&sleeper, 1);
}

static atomic_int waiter_ids[WORKERS], woken;

static bool is_asleep(pid_t thread)
{
    char path[64], stat[256] = "";
    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(stat, sizeof(stat), file));
    fclose(file);
    return strstr(stat, ") S ");
}

/* Returns once all waiters have been seen asleep many times in a row. While one is still entering
 * the wait, either it runs or the holder of the lock that it needs does. */
static void await_sleeping_waiters(void)
{
    enum {
        SIGHTINGS = 10 * WORKERS
    };
    for (int seen = 0; seen < SIGHTINGS; usleep(1000)) {
        pid_t thread = waiter_ids[seen % WORKERS];
        seen = thread && is_asleep(thread) ? seen + 1 : 0;
    }
}

static void *wait_once(void *arg)
{
    const struct worker *worker = arg;
    waiter_ids[worker->index] = gettid();
    CHECK_EQ(fabctx_wait(worker->rank->ep, -1), 0);
    woken++;
    return NULL;
}

JOB_TEST(threads, a_wake_or_a_close_ends_every_wait, .ranks = 1,
         .features = FABCTX_THREADS | FABCTX_SLEEP)
{
    struct worker workers[WORKERS];
    struct rank shared = *rank;
    sleeps_need_wake_ups(true);
    for (int round = 1; round <= 2; round++) {
        for (int i = 0; i < WORKERS; i++)
            waiter_ids[i] = 0;
        start_workers(workers, WORKERS, &shared, wait_once, NULL);
        usleep(300000); /* past a tick, which must end no wait */
        await_sleeping_waiters();
        CHECK_EQ(woken, (round - 1) * WORKERS);
        if (round == 1)
            fabctx_wake(rank->ep);
        else
            job_close(rank, 0);
        join_workers(workers, WORKERS);
    }
}

JOB_TEST(threads, a_wake_reaches_a_thread_that_is_falling_asleep, .ranks = 1,
         .features = FABCTX_THREADS | FABCTX_SLEEP)
{
    struct worker sleeper;
    hold_next_sleeper();
    start_workers(&sleeper, 1, rank, wait_once, NULL);
    await_held_sleeper();
    fabctx_wake(rank->ep);
    release_sleeper();
    join_workers(&sleeper, 1);
}

static void *wake_once(void *arg)
{
    const struct worker *worker = arg;
    fabctx_wake(worker->rank->ep);
    return NULL;
}

/* ThreadSanitizer reports it if fabctx_wake touches the endpoint after the wait has ended. */
JOB_TEST(threads, a_woken_thread_may_close_at_once, .ranks = 1)
{
    struct worker waker;
    struct rank shared = *rank;
    start_workers(&waker, 1, &shared, wake_once, NULL);
    usleep(20000);
    CHECK_EQ(fabctx_wait(rank->ep, -1), 0);
    job_close(rank, 0);
    join_workers(&waker, 1);
}

JOB_TEST(threads, trywait_refuses_once_another_thread_has_run_callbacks, .ranks = 1,
         .features = FABCTX_THREADS | FABCTX_SLEEP)
{
    struct worker helper;
    struct flag received, sent;
    int limit;
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, lower(&received)));
    CHECK_OK(fabctx_send(rank->ep, 0, 1, NULL, 0, NULL, lower(&sent)));
    for (int i = 0; i < 2; i++) {
        start_workers(&helper, 1, rank, wait_for_flag, i ? &sent : &received);
        join_workers(&helper, 1);
    }
    CHECK_EQ(fabctx_ep_trywait(rank->ep, &limit), -EAGAIN);
    while (fabctx_ep_trywait(rank->ep, &limit) == -EAGAIN)
        progress_once(rank);
}
