/* Waiting, waking, and the caller's own poll loop. */
#include "conformance/sleeps.h"
#include "support/op.h"
#include "support/soak.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static uint64_t sleeps_of(struct rank *rank)
{
    struct fabctx_counters counters = {.size = sizeof(counters)};
    CHECK_OK(fabctx_ep_counters(rank->ep, &counters));
    return counters.sleeps;
}

JOB_TEST(wait, it_sleeps_until_its_time_out_and_a_wake_ends_just_one, .ranks = 1,
         .features = FABCTX_SLEEP)
{
    fabctx_wake(rank->ep);
    fabctx_wake(rank->ep);
    CHECK_EQ(fabctx_wait(rank->ep, -1), 0);
    CHECK_EQ(fabctx_wait(rank->ep, 0), 0);
    int64_t start = now_ms();
    CHECK_EQ(fabctx_wait(rank->ep, 300), 0);
    CHECK(now_ms() - start >= 300 && sleeps_of(rank) > 0);
    /* tcp has a file descriptor to sleep on, so fabctx does not poll it in short sleeps. */
    if (job_provider_is("tcp"))
        CHECK(sleeps_of(rank) < 20);
}

static struct fabctx_ep *to_wake;

static void wake_on_signal(int number)
{
    (void)number;
    fabctx_wake(to_wake); /* NOLINT(bugprone-signal-handler): that it is safe is the point */
}

JOB_TEST(wait, a_signal_handler_can_wake, .ranks = 1, .features = FABCTX_SLEEP)
{
    to_wake = rank->ep;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = wake_on_signal}, NULL);
    for (int round = 0; round < 50; round++) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + 20 * round}, NULL);
        CHECK_EQ(fabctx_wait(rank->ep, -1), 0);
    }
}

static void block_in_wait(struct rank *rank)
{
    CHECK(fabctx_wait(rank->ep, -1) > 0);
}

/* Makes progress, and returns how long the caller may then sleep. */
static int progress_and_trywait(struct rank *rank)
{
    int limit = 0, ran = fabctx_progress(rank->ep);
    CHECK(ran >= 0);
    int status = ran ? -EAGAIN : fabctx_ep_trywait(rank->ep, &limit);
    CHECK(status == 0 || status == -EAGAIN);
    return limit;
}

static void block_in_poll(struct rank *rank)
{
    struct pollfd watched = {.fd = fabctx_ep_fd(rank->ep), .events = POLLIN};
    int limit = progress_and_trywait(rank);
    if (limit > LONGEST_NAP_MS)
        await_wake_up(&watched, 1);
    else
        poll(&watched, 1, limit);
}

/* A single lost wake-up fails it. */
static void exchange(struct rank *rank, long rounds, size_t len, void (*block)(struct rank *))
{
    long *out = zeroed(len), *in = zeroed(len);
    greet(rank);
    sleeps_need_wake_ups(true);
    for (long round = 0; round < rounds; round++) {
        struct op send, receive;
        *out = round;
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, in, len, NULL, op_start(&receive)));
        /* Around the end of the peer's spinning, where a wake-up could slip through. */
        if (round % 16 == rank->id)
            usleep((useconds_t)(round % 97));
        CHECK_OK(fabctx_send(rank->ep, rank->other, 1, out, len, NULL, op_start(&send)));
        while (!send.completions || !receive.completions)
            block(rank);
        CHECK(!send.event.status && !receive.event.status && *in == round);
    }
    sleeps_need_wake_ups(false);
    free(out);
    free(in);
}

JOB_TEST(soak, short_exchanges_with_a_blocking_wait_each, .features = FABCTX_SLEEP,
         .seconds = soak_seconds())
{
    exchange(rank, soak_size(1000, 1000000), 8, block_in_wait);
}

JOB_TEST(wait, large_messages_move_between_sleepers, .features = FABCTX_SLEEP)
{
    exchange(rank, 3, 8 << 20, block_in_wait);
}

JOB_TEST(wait, it_works_without_the_feature, 0)
{
    exchange(rank, 100, 8, block_in_wait);
}

JOB_TEST(wait, the_callers_own_poll_loop_misses_nothing, .features = FABCTX_SLEEP)
{
    struct op op;
    exchange(rank, 300, 8, block_in_poll);
    exchange(rank, 2, 4 << 20, block_in_poll);
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 2, 0, NULL, 0, NULL, op_start_timed(&op, 20)));
    while (!op.completions) {
        int limit = progress_and_trywait(rank);
        poll(&(struct pollfd){.fd = fabctx_ep_fd(rank->ep), .events = POLLIN}, 1, limit);
    }
    CHECK_EQ(op.event.status, -ETIMEDOUT);
}

JOB_TEST(wait, the_descriptor_reports_an_arrival_and_a_wake, .features = FABCTX_SLEEP)
{
    struct pollfd watched = {.fd = fabctx_ep_fd(rank->ep), .events = POLLIN};
    struct op op;
    int limit;
    greet(rank);
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&op)));
    for (int round = 0; round < 2; round++) {
        while (fabctx_ep_trywait(rank->ep, &limit) == -EAGAIN)
            progress_once(rank);
        CHECK(limit > 0);
        job_barrier_with(NULL, NULL);
        if (round == 0)
            fabctx_wake(rank->ep);
        else
            CHECK_OK(fabctx_inject(rank->ep, rank->other, 1, NULL, 0));
        if (round == 0 || job_provider_is("tcp") || job_provider_is("ucx"))
            CHECK_EQ(await_wake_up(&watched, 1), 1);
    }
    CHECK_EQ(op_await(rank, &op), 0);
}
