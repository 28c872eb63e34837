/* Endpoints with no rank, which are found by name and arrive. */
#include "support/service.h"

#include <stdlib.h>

#define CLIENTS 3
#define CALLS 20
#define LONG 100000
#define LEAST_CAP ((size_t)512 << 10)

static void start(struct rank *rank, uint64_t features)
{
    struct fabctx_ep_opts opts = service_options(rank, features);
    service_start(rank, &opts);
}

static void leave(struct rank *rank)
{
    CHECK(fabctx_ep_close(rank->ep, 1000) >= 0);
    rank->ep = NULL;
}

struct client {
    uint32_t id, calls;
};

static int keep_pointer(void *ep, fabctx_peer peer)
{
    CHECK(!fabctx_peer_data(ep, peer));
    CHECK_OK(fabctx_peer_set_data(ep, peer, zeroed(sizeof(struct client))));
    return service_on_arrival(NULL, peer);
}

static void count_call(void *ep, fabctx_peer source, const void *payload, size_t len)
{
    struct client *client = fabctx_peer_data(ep, source);
    uint32_t value = *(const uint32_t *)payload;
    CHECK(client);
    if (!client->calls)
        client->id = value / CALLS;
    CHECK_EQ(value, client->id * CALLS + client->calls++);
    CHECK_OK(fabctx_am_send(ep, source, SERVICE_REPLY, payload, len));
}

static void forget_client(void *ep, fabctx_peer peer, int status)
{
    struct client *client = fabctx_peer_data(ep, peer);
    CHECK(status == -ECONNRESET && client && client->calls == CALLS);
    free(client);
    CHECK_OK(fabctx_peer_remove(ep, peer));
    CHECK(!fabctx_peer_data(ep, peer));
    CHECK_EQ(fabctx_peer_set_data(ep, peer, ep), -ENOENT);
    service.failures++;
}

JOB_TEST(services, clients_arrive_are_served_and_are_reported_when_they_close, .ranks = CLIENTS + 1,
         .no_endpoint = true)
{
    start(rank, 0);
    if (rank->id == 0) {
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, keep_pointer, rank->ep));
        CHECK_OK(fabctx_ep_on_peer_failure(rank->ep, forget_client, rank->ep));
        CHECK_OK(fabctx_am_handle(rank->ep, SERVICE_REQUEST, count_call, rank->ep));
        service_await(rank, &service.failures, CLIENTS);
        CHECK_EQ(service.arrivals, CLIENTS);
        return;
    }
    fabctx_peer server = service_look_up(rank, service.name), again;
    CHECK_EQ(fabctx_peer_lookup(rank->ep, service.name, &again), -EEXIST);
    CHECK_EQ(again, server);
    for (uint32_t i = 0; i < CALLS; i++)
        service_call(rank, server, (uint32_t)rank->id * CALLS + i);
    leave(rank);
}

JOB_TEST(services, a_client_is_found_by_its_address_and_named_in_a_receive, .ranks = 3,
         .no_endpoint = true)
{
    char mine[2048], address[sizeof(mine)];
    char *buf = patterned(LONG, (unsigned)rank->id);
    struct op send, receive;
    start(rank, FABCTX_SOURCE);
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
    if (rank->id == 0)
        service_await(rank, &service.arrivals, 2);
    else
        CHECK_OK(fabctx_send(rank->ep, service_look_up(rank, service.name), 1, buf, LONG, NULL,
                             op_start(&send)));
    for (int id = 2; id > 0; id--) {
        fabctx_peer client;
        job_exchange(rank, mine, id, address, sizeof(address));
        int status = fabctx_peer_find(rank->ep, address, sizeof(address), &client);
        CHECK_EQ(status, rank->id == 0 ? 0 : -ENOENT);
        if (status)
            continue;
        CHECK_OK(fabctx_recv(rank->ep, client, 1, 0, buf, LONG, NULL, op_start(&receive)));
        CHECK_OK(op_await(rank, &receive));
        CHECK(receive.event.source == client && pattern_holds(buf, LONG, (unsigned)id));
    }
    if (rank->id != 0)
        CHECK_OK(op_await(rank, &send));
    free(buf);
}

JOB_TEST(services, a_receive_that_names_a_client_takes_nothing_of_an_earlier_one, .ranks = 3,
         .no_endpoint = true)
{
    int word = rank->id;
    struct op receive;
    start(rank, FABCTX_SOURCE);
    service.removes = true;
    if (rank->id == 1) {
        send_now(rank, service_look_up(rank, service.name), 1, &word, sizeof(word));
        leave(rank);
    } else if (rank->id == 0) {
        service_await(rank, &service.failures, 1);
    }
    job_barrier_with(NULL, NULL);
    /* The provider's place for the first client is free after two ticks. */
    if (rank->id == 0)
        progress_for(rank, 1000);
    job_barrier_with(NULL, NULL);
    if (rank->id == 2) {
        send_now(rank, service_look_up(rank, service.name), 1, &word, sizeof(word));
    } else if (rank->id == 0) {
        service_await(rank, &service.arrivals, 2);
        CHECK_OK(fabctx_recv(rank->ep, service.arrived, 1, 0, &word, sizeof(word), NULL,
                             op_start(&receive)));
        CHECK_OK(op_await(rank, &receive));
        CHECK_EQ(word, 2);
    }
}

JOB_TEST(services, nobody_is_added_until_there_is_a_callback, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = service_options(rank, 0);
    struct op op;
    char word[8] = "early";
    service_open(rank, &opts);
    service_publish(rank);
    if (rank->id == 1) {
        fabctx_peer server = service_look_up(rank, service.name);
        service_send(rank, server, SERVICE_NOTE, 7);
        CHECK_OK(fabctx_send(rank->ep, server, 1, word, sizeof(word), NULL, op_start(&op)));
        while (fabctx_am_test_sent(rank->ep, server))
            progress_once(rank);
    } else {
        CHECK_OK(
            fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, word, sizeof(word), NULL, op_start(&op)));
    }
    job_barrier(rank);
    progress_for(rank, 100);
    CHECK(!service.notes && !op.completions);
    job_barrier(rank);
    if (rank->id == 0) {
        CHECK_EQ(fabctx_am_send(rank->ep, 0, SERVICE_NOTE, NULL, 0), -ENOENT);
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, service_on_arrival, NULL));
        service_await(rank, &service.notes, 1);
        CHECK(service.value == 7 && service.source == service.arrived);
    }
    CHECK_OK(op_await(rank, &op));
}

JOB_TEST(services, a_client_that_is_declined_learns_why_and_may_try_again, .no_endpoint = true)
{
    struct op send;
    start(rank, 0);
    service.declines = service.removes = true;
    if (rank->id == 1) {
        fabctx_peer server = service_look_up(rank, service.name);
        service_send(rank, server, SERVICE_NOTE, 0);
        CHECK_OK(fabctx_send(rank->ep, server, 1, NULL, 0, NULL, op_start(&send)));
        CHECK_EQ(op_await(rank, &send), -ECONNRESET);
        CHECK(service.failures == 1 && strstr(service.cause, "arrival callback has refused"));
    }
    job_barrier(rank);
    service.declines = false;
    job_barrier(rank);
    if (rank->id == 1)
        service_call(rank, service_look_up(rank, service.name), 5);
    job_barrier(rank);
    CHECK(rank->id == 1 || (service.arrivals == 2 && !service.notes && !service.failures));
}

JOB_TEST(services, a_client_that_is_removed_is_told, .no_endpoint = true)
{
    start(rank, 0);
    fabctx_peer server = rank->id == 1 ? service_look_up(rank, service.name) : 0;
    if (rank->id == 1)
        service_call(rank, server, 1);
    job_barrier(rank);
    if (rank->id == 0) {
        CHECK_OK(fabctx_peer_remove(rank->ep, service.arrived));
        return;
    }
    service_await(rank, &service.failures, 1);
    CHECK_ERROR(fabctx_am_send(rank->ep, server, SERVICE_NOTE, NULL, 0), -ECONNRESET,
                "it has removed this endpoint");
}

JOB_TEST(services, a_client_may_close_and_return, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = service_options(rank, 0);
    if (job_provider_is("psm3"))
        job_skip("a reopened psm3 endpoint has the address of the closed one");
    service_start(rank, &opts);
    service.removes = true;
    if (rank->id == 0) {
        service_await(rank, &service.requests, 2);
        service_await(rank, &service.failures, 1);
        CHECK_EQ(service.arrivals, 2);
        return;
    }
    service_call(rank, service_look_up(rank, service.name), 1);
    leave(rank);
    service_open(rank, &opts);
    service_call(rank, service_look_up(rank, service.name), 2);
}

JOB_TEST(services, the_job_name_decides_who_meets_whatever_the_launch, .ranks = 3,
         .no_endpoint = true)
{
    static const char *const launches[] = {"100", "200", "100"};
    struct fabctx_ep_opts opts = service_options(rank, 0);
    fabctx_peer server;
    setenv("SLURM_JOB_ID", launches[rank->id], 1);
    opts.job = rank->id == 2 ? NULL : "store";
    service_start(rank, &opts);
    if (rank->id == 1)
        service_call(rank, service_look_up(rank, service.name), 1);
    if (rank->id == 2)
        CHECK_ERROR(fabctx_peer_lookup(rank->ep, service.name, &server), -EPROTO, "another job");
}

/* Each takes the window that the server's address states, and together they exceed its cap. */
JOB_TEST(services, senders_that_are_not_added_stay_within_the_cap, .ranks = 5, .no_endpoint = true)
{
    static char payload[4000];
    char mine[2048], address[sizeof(mine)];
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_AM);
    struct fabctx_am_counters counters = {.size = sizeof(counters)};
    fabctx_peer server;
    opts.am_memory = rank->id == 0 ? LEAST_CAP : 0;
    service_open(rank, &opts);
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
    job_exchange(rank, mine, 0, address, sizeof(address));
    if (rank->id != 0) {
        CHECK_OK(fabctx_peer_add(rank->ep, address, sizeof(address), &server));
        while (!fabctx_am_send(rank->ep, server, SERVICE_NOTE, payload, sizeof(payload)))
            continue;
    }
    while (rank->id == 0 && counters.refused < 2) {
        progress_once(rank);
        CHECK_OK(fabctx_ep_am_counters(rank->ep, &counters));
    }
    job_barrier(rank);
    CHECK(counters.peak_memory <= LEAST_CAP && !service.notes);
    int failures[JOB_MAX_RANKS], total = 0;
    while (!total) {
        progress_for(rank, 10);
        job_barrier(rank);
        job_allgather(rank, &service.failures, failures, sizeof(int));
        for (int id = 0; id < rank->count; id++)
            total += failures[id];
    }
    CHECK(!service.failures || strstr(service.cause, "no room left"));
    job_barrier(rank);
    job_close(rank, 0);
}

JOB_TEST(services, a_plain_endpoint_has_a_name_but_no_arrivals, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    char typed[FABCTX_NAME_MAX + 8], word[8] = "hello";
    fabctx_peer peer;
    service_open(rank, &opts);
    service_publish(rank);
    if (!job_matches())
        CHECK_ERROR(fabctx_ep_on_peer_arrival(rank->ep, service_on_arrival, NULL), -EOPNOTSUPP,
                    "FABCTX_AM");
    else
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, service_on_arrival, NULL));
    if (rank->id == 0) {
        CHECK_EQ(recv_now(rank, 1, word, sizeof(word)).len, sizeof(word));
        return;
    }
    size_t len = strlen(service.name);
    CHECK_EQ(
        strspn(service.name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"),
        len);
    for (size_t cut = 0; cut < len; cut++) {
        snprintf(typed, cut + 1, "%s", service.name);
        CHECK_EQ(fabctx_peer_lookup(rank->ep, typed, &peer), -EINVAL);
    }
    /* As an editor on Windows would save it. */
    snprintf(typed, sizeof(typed), "\xef\xbb\xbf%s\r\n", service.name);
    send_now(rank, service_look_up(rank, typed), 1, word, sizeof(word));
}
