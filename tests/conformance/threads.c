/* FABCTX_THREADS. */
#include "support/op.h"

#include <pthread.h>
#include <stdatomic.h>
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

static void *wait_for_flag(void *arg)
{
    const struct worker *worker = arg;
    CHECK_EQ(wait_for(worker->rank, worker->flag), 0);
    return NULL;
}

JOB_TEST(threads, a_sleeper_finishes_the_send_of_a_thread_that_never_polls,
         .features = FABCTX_THREADS | FABCTX_SLEEP)
{
    const size_t len = 64 << 20;
    char *buf = zeroed(len);
    struct worker sleeper;
    struct flag sent;
    if (rank->id == 0) {
        lower(&sent);
        start_workers(&sleeper, 1, rank, wait_for_flag, &sent);
        usleep(50000);
        CHECK_OK(fabctx_send(rank->ep, 1, 1, buf, len, NULL, &sent.req));
        join_workers(&sleeper, 1);
    } else {
        CHECK_EQ(recv_now(rank, 1, buf, len).len, len);
    }
    free(buf);
}

static atomic_int waiting, woken;

static void *wait_once(void *arg)
{
    const struct worker *worker = arg;
    waiting++;
    CHECK_EQ(fabctx_wait(worker->rank->ep, -1), 0);
    woken++;
    return NULL;
}

JOB_TEST(threads, a_wake_or_a_close_ends_every_wait, .ranks = 1,
         .features = FABCTX_THREADS | FABCTX_SLEEP)
{
    struct worker workers[WORKERS];
    struct rank shared = *rank;
    for (int round = 1; round <= 2; round++) {
        start_workers(workers, WORKERS, &shared, wait_once, NULL);
        while (waiting < round * WORKERS)
            usleep(1000);
        usleep(300000);
        CHECK_EQ(woken, (round - 1) * WORKERS);
        if (round == 1)
            fabctx_wake(rank->ep);
        else
            job_close(rank, 0);
        join_workers(workers, WORKERS);
    }
}

static void *wake_once(void *arg)
{
    const struct worker *worker = arg;
    fabctx_wake(worker->rank->ep);
    return NULL;
}

/* ThreadSanitizer is the judge. */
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
