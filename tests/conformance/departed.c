/* A server goes on, and gets its buffers back, when a client stops or dies. */
#include "support/service.h"

#include <stdlib.h>

/* More than the sockets of a connection hold. */
#define HUGE ((size_t)32 << 20)
#define LONG 100000

/* Rank 1 is the client that stops. */
static fabctx_peer meet(struct rank *rank, uint64_t features, fabctx_peer *other)
{
    struct fabctx_ep_opts opts = service_options(rank, features);
    fabctx_peer peer = 0;
    service_start(rank, &opts);
    for (int id = 2; id > 0; id--) {
        if (rank->id == id)
            service_call(rank, peer = service_look_up(rank, service.name), 0);
        job_barrier(rank);
        if (rank->id == 0 && id == 2)
            *other = service.arrived;
        job_barrier(rank);
    }
    return rank->id == 0 ? service.arrived : peer;
}

/* Ends the client, after the server has removed it with `op` left. Rank 2 must not suffer. With
 * `lets_go`, that completes while the client still lives. */
static void give_up(struct rank *rank, fabctx_peer client, fabctx_peer other, struct op *op,
                    bool lets_go)
{
    char *buf = rank->id == 0 ? patterned(LONG, 1) : zeroed(LONG);
    if (rank->id == 0) {
        progress_for(rank, 50);
        CHECK_OK(fabctx_peer_remove(rank->ep, client));
        if (lets_go)
            op_await(rank, op);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        free(buf);
        job_die();
    }
    if (rank->id == 0) {
        /* Where the provider needs no progress of the client, a get has long succeeded. */
        int status = op_await(rank, op);
        CHECK(status == -ECONNRESET || (!status && op->arg));
        send_now(rank, other, 2, buf, LONG);
    } else {
        CHECK_OK(recv_now(rank, 2, buf, LONG).status);
        CHECK(pattern_holds(buf, LONG, 1));
    }
    CHECK_EQ(service.failures, 0);
    free(buf);
}

JOB_TEST(departed, a_long_send_to_a_removed_client_completes, .ranks = 3, .no_endpoint = true)
{
    fabctx_peer other = 0, client = meet(rank, 0, &other);
    char *buf = rank->id == 0 ? zeroed(HUGE) : NULL;
    struct op send;
    if (job_provider_is("sockets;ofi_rxm"))
        job_skip("rxm keeps a long send for a peer that is gone");
    job_barrier_with(NULL, NULL);
    if (rank->id == 0)
        CHECK_OK(fabctx_send(rank->ep, client, 1, buf, HUGE, NULL, op_start(&send)));
    give_up(rank, client, other, &send,
            job_provider_is("ucx") ||
                (job_provider_is("tcp") && !strstr(rank->info.provider, "rxm")));
    free(buf);
}

JOB_TEST(departed, a_get_from_a_removed_client_completes, .ranks = 3, .no_endpoint = true)
{
    static char memory[LONG];
    char mine[FABCTX_KEY_MAX], key[sizeof(mine)];
    fabctx_peer other = 0, client = meet(rank, FABCTX_RMA, &other);
    struct fabctx_mem *mem;
    struct fabctx_remote *remote = NULL;
    struct op get;
    CHECK_OK(fabctx_mem_register(fabctx_ep_domain(rank->ep), memory, LONG, FABCTX_MEM_REMOTE_READ,
                                 &mem));
    CHECK_OK(fabctx_mem_export(mem, mine, &(size_t){sizeof(mine)}));
    job_exchange(rank, mine, 1, key, sizeof(key));
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(fabctx_remote_import(rank->ep, client, key, sizeof(key), &remote));
        CHECK_OK(fabctx_get(rank->ep, remote, 0, memory, LONG, NULL, op_start(&get)));
        get.arg = job_provider_is("shm") || job_provider_is("sockets;ofi_rxm") ? memory : NULL;
    }
    give_up(rank, client, other, &get, job_provider_is("ucx") || job_provider_is("tcp"));
    fabctx_remote_release(remote);
    fabctx_mem_release(mem);
}

/* The goodbye waits behind the put, and is lost if the connection is ended for that. */
JOB_TEST(departed, a_client_that_was_removed_while_it_was_stopped_learns_of_it, .ranks = 3,
         .no_endpoint = true)
{
    char mine[FABCTX_KEY_MAX], key[sizeof(mine)];
    fabctx_peer other = 0, client = meet(rank, FABCTX_RMA, &other);
    size_t len = job_provider_is("tcp") || job_provider_is("ucx") ? HUGE : 8;
    char *memory = zeroed(len);
    struct fabctx_mem *mem;
    struct fabctx_remote *remote = NULL;
    struct op put;
    CHECK_OK(fabctx_mem_register(fabctx_ep_domain(rank->ep), memory, len, FABCTX_MEM_REMOTE_WRITE,
                                 &mem));
    CHECK_OK(fabctx_mem_export(mem, mine, &(size_t){sizeof(mine)}));
    job_exchange(rank, mine, 1, key, sizeof(key));
    if (rank->id != 2)
        progress_for(rank, 50);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(fabctx_remote_import(rank->ep, client, key, sizeof(key), &remote));
        CHECK_OK(fabctx_put(rank->ep, remote, 0, memory, len, NULL, op_start(&put)));
        progress_for(rank, 50);
        CHECK_OK(fabctx_peer_remove(rank->ep, client));
        if (len == HUGE)
            CHECK_EQ(op_await(rank, &put), -ECONNRESET);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        service_await(rank, &service.failures, 1);
    job_barrier(rank);
    if (rank->id == 0)
        op_await(rank, &put);
    fabctx_remote_release(remote);
    fabctx_mem_release(mem);
    job_close(rank, 1000);
    free(memory);
}

/* The server has sent nothing, so only the provider knows of the connection. */
JOB_TEST(departed, a_server_closes_while_a_sender_that_it_has_not_added_is_stopped,
         .no_endpoint = true)
{
    static char payload[15000];
    char mine[2048], address[sizeof(mine)];
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_AM);
    fabctx_peer server = 0;
    service_open(rank, &opts);
    CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
    job_exchange(rank, mine, 0, address, sizeof(address));
    if (rank->id == 1) {
        CHECK_OK(fabctx_peer_add(rank->ep, address, sizeof(address), &server));
        CHECK_OK(fabctx_am_send(rank->ep, server, SERVICE_NOTE, payload, sizeof(payload)));
        while (fabctx_am_test_sent(rank->ep, server))
            progress_once(rank);
    }
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        CHECK_OK(fabctx_am_send(rank->ep, server, SERVICE_NOTE, payload, sizeof(payload)));
        CHECK_OK(fabctx_am_flush(rank->ep));
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        progress_for(rank, 20);
        job_close(rank, 0);
        CHECK_EQ(service.notes, 0);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        job_close(rank, 0);
}

static int hold_until_stopped(void *arg, fabctx_peer peer)
{
    if (!service.arrivals)
        job_barrier_with(NULL, NULL);
    return service_on_arrival(arg, peer);
}

/* On PSM2 the server's first message makes a connection of its own, and that blocks. */
JOB_TEST(departed, a_client_that_stops_before_its_welcome_holds_up_nobody, .ranks = 3,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = service_options(rank, 0);
    if (job_provider_is("psm3"))
        job_skip("psm3 blocks until a new peer answers");
    service_start(rank, &opts);
    if (rank->id == 0) {
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, hold_until_stopped, NULL));
        service_await(rank, &service.requests, 1);
        while (fabctx_am_test_sent(rank->ep, service.source))
            progress_once(rank);
        job_barrier(rank);
        return;
    }
    fabctx_peer server = rank->id == 1 ? service_look_up(rank, service.name) : 0;
    if (rank->id == 1)
        job_barrier(rank);
    else
        job_barrier_with(NULL, NULL);
    if (rank->id == 2)
        service_call(rank, service_look_up(rank, service.name), 2);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        service_call(rank, server, 1);
}

JOB_TEST(departed, a_client_that_gives_up_on_a_busy_server_does_it_no_harm, .ranks = 3,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = service_options(rank, 0);
    if (job_on_psm() && !job_provider_is("psm2-native"))
        job_skip("the provider blocks until a new peer answers");
    opts.connect_timeout_ms = rank->id == 1 ? 1 : 0;
    service_start(rank, &opts);
    if (rank->id == 1) {
        service_look_up(rank, service.name);
        service_await(rank, &service.failures, 1);
        CHECK(strstr(service.cause, "connect_timeout_ms"));
        job_close(rank, 0);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 2)
        service_call(rank, service_look_up(rank, service.name), 2);
}
