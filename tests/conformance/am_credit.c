/* Senders of active messages that must not be left without credit or room. */
#include "support/op.h"

#include <unistd.h>

enum {
    COUNTED,
    LARGE = 8000
};

static uint64_t handled;
static const char payload[LARGE];

static void count(void *arg, fabctx_peer source, const void *bytes, size_t len)
{
    (void)arg, (void)source, (void)bytes, (void)len;
    handled++;
}

static void start_counting(struct rank *rank)
{
    CHECK_OK(fabctx_am_handle(rank->ep, COUNTED, count, NULL));
}

static void await_handled(struct rank *rank, uint64_t wanted)
{
    while (handled < wanted)
        progress_once(rank);
}

/* Each message leaves in a pack of its own, if there is credit. */
static int send_large(struct rank *rank, fabctx_peer to)
{
    int status = fabctx_am_send(rank->ep, to, COUNTED, payload, LARGE);
    CHECK_OK(fabctx_am_flush(rank->ep));
    return status;
}

static void send_many(struct rank *rank, fabctx_peer to, int messages)
{
    for (int i = 0, status; i < messages; i++) {
        while ((status = send_large(rank, to)) == -EAGAIN)
            progress_once(rank);
        CHECK_EQ(status, 0);
    }
}

static void least_cap(struct fabctx_ep_opts *opts)
{
    opts->am_memory = 512 << 10;
}

static void least_cap_on_rank_1(struct fabctx_ep_opts *opts)
{
    if (opts->rank == 1)
        least_cap(opts);
}

JOB_TEST(am, a_refused_sender_may_wait_for_room, .features = FABCTX_AM)
{
    enum {
        COUNT = 300
    };
    start_counting(rank);
    for (int i = 0; rank->id == 0 && i < COUNT; i++)
        while (send_large(rank, 1) == -EAGAIN)
            CHECK(fabctx_wait(rank->ep, -1) >= 0);
    if (rank->id == 1)
        await_handled(rank, COUNT);
}

/* A sender asks for credit once half of the window is used. The first packs stay below half of the
 * window that it assumes, but fill the smaller window that it then learns. */
JOB_TEST(am, a_window_smaller_than_assumed_stops_nothing, .features = FABCTX_AM,
         .configure = least_cap_on_rank_1)
{
    /* With FABCTX_MATCH the greeting has stated the window already. */
    const int first = job_matches() ? 4 : 12;
    start_counting(rank);
    greet(rank);
    job_barrier_with(NULL, NULL);
    send_many(rank, rank->other, rank->id == 0 ? first : 1);
    job_barrier_with(NULL, NULL);
    await_handled(rank, rank->id == 0 ? 1 : first);
    job_barrier(rank);
    if (rank->id == 0)
        send_many(rank, 1, 1);
    else
        await_handled(rank, first + 1);
}

JOB_TEST(am, packs_that_a_dead_peer_never_took_leave_room_for_others, .ranks = 3,
         .features = FABCTX_AM, .configure = least_cap)
{
    start_counting(rank);
    if (rank->id == 0)
        send_many(rank, 2, 1);
    if (rank->id == 2)
        await_handled(rank, 1);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    /* Just over the size up to which shm completes a send without the receiver. */
    for (int i = 0; rank->id == 0 && i < 100; i++) {
        fabctx_am_send(rank->ep, 2, COUNTED, payload, 4200);
        progress_once(rank);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 2)
        job_die();
    /* This message is short, since on shm before 2.6 the stuck sends hold up all later long
     * ones. */
    while (rank->id == 0 && fabctx_am_send(rank->ep, 1, COUNTED, NULL, 0) == -EAGAIN)
        progress_once(rank);
    if (rank->id == 1)
        await_handled(rank, 1);
}

static void remove_sender(void *ep, fabctx_peer source, const void *bytes, size_t len)
{
    count(ep, source, bytes, len);
    CHECK_OK(fabctx_peer_remove(ep, source));
}

JOB_TEST(am, a_peer_that_is_added_again_gets_its_credit_back, .features = FABCTX_AM,
         .configure = least_cap_on_rank_1)
{
    char mine[FABCTX_ADDRESS_MAX] = {0}, address[FABCTX_ADDRESS_MAX];
    fabctx_peer again;
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
    job_exchange(rank, mine, 1, address, sizeof(address));
    CHECK_OK(fabctx_am_handle(rank->ep, COUNTED, remove_sender, rank->ep));
    greet(rank);
    job_barrier_with(NULL, NULL);
    while (rank->id == 1 && send_large(rank, 0) == 0)
        continue;
    job_barrier_with(NULL, NULL);
    if (rank->id == 0)
        await_handled(rank, 1);
    /* What has arrived by the removal is dropped with it. */
    job_barrier(rank);
    if (rank->id == 1) {
        send_many(rank, 0, 100);
        return;
    }
    start_counting(rank);
    CHECK_OK(fabctx_peer_add(rank->ep, address, sizeof(address), &again));
    await_handled(rank, 101);
}

static void count_slowly(void *ep, fabctx_peer source, const void *bytes, size_t len)
{
    count(ep, source, bytes, len);
    usleep(1000);
}

JOB_TEST(am, a_slow_receiver_gets_all_that_a_closed_sender_sent, .features = FABCTX_AM)
{
    CHECK_OK(fabctx_am_handle(rank->ep, COUNTED, count_slowly, rank->ep));
    if (rank->id == 0) {
        send_many(rank, 1, 200);
        job_close(rank, 10000);
        job_leave();
    }
    await_handled(rank, 200);
}
