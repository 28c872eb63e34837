/* Ranks that are removed, replaced and added again. */
#include "support/service.h"

#include <stdlib.h>

#define ADDRESS_SIZE 2048
#define LONG 40000
#define ROUNDS 40

static char addresses[JOB_MAX_RANKS][ADDRESS_SIZE];

/* Each process opens with the rank that `labels` gives it. Nobody is added yet. */
static void open_as(struct rank *rank, const uint32_t *labels, uint64_t features)
{
    struct fabctx_ep_opts opts = job_options(rank, features);
    char mine[ADDRESS_SIZE];
    opts.rank = labels[rank->id];
    service_open(rank, &opts);
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
    job_allgather(rank, mine, addresses, sizeof(mine));
}

static fabctx_peer add(struct rank *rank, int id)
{
    fabctx_peer peer;
    CHECK_OK(fabctx_peer_add(rank->ep, addresses[id], ADDRESS_SIZE, &peer));
    return peer;
}

static void send_and_flush(struct rank *rank, fabctx_peer to, uint32_t value)
{
    service_send(rank, to, SERVICE_NOTE, value);
    while (fabctx_am_test_sent(rank->ep, to))
        progress_once(rank);
}

JOB_TEST(identity, messages_of_a_removed_rank_are_not_its_replacements, .ranks = 3,
         .no_endpoint = true)
{
    open_as(rank, (const uint32_t[]){0, 1, 1}, FABCTX_AM);
    fabctx_peer peer = add(rank, !rank->id);
    if (rank->id == 1)
        service_call(rank, peer, 0);
    job_barrier(rank);
    if (rank->id == 0)
        CHECK_OK(fabctx_peer_remove(rank->ep, peer));
    job_barrier(rank);
    if (rank->id == 1)
        send_and_flush(rank, peer, 1);
    job_barrier(rank);
    if (rank->id == 0)
        peer = add(rank, 2);
    job_barrier(rank);
    if (rank->id == 2) {
        service_send(rank, peer, SERVICE_NOTE, 2);
        service_call(rank, peer, 2);
    }
    job_barrier(rank);
    CHECK(rank->id != 0 || (service.notes == 1 && service.source == peer));
}

JOB_TEST(identity, a_second_client_with_a_rank_is_refused_and_never_heard, .ranks = 3,
         .no_endpoint = true)
{
    open_as(rank, (const uint32_t[]){0, 1, 1}, FABCTX_AM);
    if (rank->id == 0)
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, service_on_arrival, NULL));
    if (rank->id == 1)
        service_call(rank, add(rank, 0), 1);
    job_barrier(rank);
    if (rank->id == 2) {
        service_send(rank, add(rank, 0), SERVICE_NOTE, 2);
        service_await(rank, &service.failures, 1);
        CHECK(strstr(service.cause, "another peer with this endpoint's rank"));
    }
    job_barrier(rank);
    CHECK(rank->id != 0 || (service.arrivals == 1 && !service.notes && !service.failures));
}

static void exchange(struct rank *rank, fabctx_peer peer, char *in, const char *out)
{
    struct op ops[2];
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, in, LONG, NULL, op_start(&ops[0])));
    CHECK_OK(fabctx_send(rank->ep, peer, 1, out, LONG, NULL, op_start(&ops[1])));
    op_await_all(rank, ops, 2);
    CHECK(pattern_holds(in, LONG, !rank->id));
}

static void replace_often(struct rank *rank, uint64_t features)
{
    char *in = zeroed(LONG), *out = patterned(LONG, (unsigned)rank->id);
    open_as(rank, (const uint32_t[]){0, 1}, features);
    fabctx_peer peer = add(rank, !rank->id);
    for (int round = 0; round < ROUNDS; round++) {
        exchange(rank, peer, in, out);
        if (round >> rank->id & 1) {
            CHECK_OK(fabctx_peer_remove(rank->ep, peer));
            peer = add(rank, !rank->id);
        }
        /* Without features an address may be added twice. */
        if (!features && !job_matches() && round % 3 == 0)
            exchange(rank, add(rank, !rank->id), in, out);
        if (!features)
            continue;
        job_barrier(rank);
        service_call(rank, peer, (uint32_t)round);
        job_barrier(rank);
    }
    CHECK_EQ(service.failures, 0);
    free(in);
    free(out);
}

JOB_TEST(identity, long_messages_go_on_when_a_live_peer_is_added_again, .no_endpoint = true)
{
    replace_often(rank, 0);
}

JOB_TEST(identity, so_do_active_messages, .no_endpoint = true)
{
    replace_often(rank, FABCTX_AM);
}

static void least_cap(struct fabctx_ep_opts *opts)
{
    opts->am_memory = (size_t)512 << 10;
}

static void count(void *counter, fabctx_peer source, const void *payload, size_t len)
{
    (void)source, (void)payload, (void)len;
    ++*(int *)counter;
}

JOB_TEST(identity, peers_that_compute_do_not_hold_up_one_that_listens, .ranks = 5,
         .features = FABCTX_AM, .configure = least_cap)
{
    static int handled;
    int sent = 0;
    CHECK_OK(fabctx_am_handle(rank->ep, 0, count, &handled));
    for (fabctx_peer to = 1; rank->id == 0 && to < 5; to++)
        CHECK_OK(fabctx_am_send(rank->ep, to, 0, NULL, 0));
    while (rank->id != 0 && !handled)
        progress_once(rank);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    for (fabctx_peer to = 2; rank->id == 0 && to < 5; to++) {
        while (!fabctx_am_send(rank->ep, to, 0, &sent, sizeof(sent)))
            CHECK_OK(fabctx_am_flush(rank->ep));
        CHECK_EQ(fabctx_am_test_sent(rank->ep, to), -EAGAIN);
    }
    if (rank->id == 0) {
        CHECK_OK(fabctx_am_send(rank->ep, 1, 0, NULL, 0));
        while (fabctx_am_test_sent(rank->ep, 1))
            progress_once(rank);
        CHECK_EQ(fabctx_am_test_sent(rank->ep, FABCTX_PEER_ANY), -EAGAIN);
    }
    while (rank->id == 1 && handled < 2)
        progress_once(rank);
    job_barrier_with(NULL, NULL);
    while (fabctx_am_test_sent(rank->ep, FABCTX_PEER_ANY))
        progress_once(rank);
}
