/* Listening at a host and port, and being found there. */
#include "support/service.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LONG 300000

static bool has_ports(void)
{
    return job_provider_is("tcp") || job_provider_is("ucx");
}

static struct fabctx_ep_opts options(const struct rank *rank, const char *listen)
{
    struct fabctx_ep_opts opts = service_options(rank, 0);
    if (!has_ports())
        job_skip("the provider has no ports");
    opts.listen = listen;
    return opts;
}

/* `clients` is where those listen, which they need to only for tcp over IPv6. */
static void reach(struct rank *rank, const char *listen, const char *reported, const char *clients)
{
    struct fabctx_ep_opts opts = options(rank, rank->id == 0            ? listen
                                               : job_provider_is("tcp") ? clients
                                                                        : NULL);
    char *buf = rank->id == 0 ? zeroed(LONG) : patterned(LONG, 3);
    service_start(rank, &opts);
    CHECK(strncmp(service.port, reported, strlen(reported)) == 0 &&
          strcmp(strrchr(service.port, ':'), ":0") != 0);
    if (rank->id != 0) {
        fabctx_peer server = service_look_up(rank, service.port);
        send_now(rank, server, 1, buf, LONG);
        service_call(rank, server, 1);
    }
    for (int id = 1; rank->id == 0 && id < rank->count; id++)
        CHECK(recv_now(rank, 1, buf, LONG).len == LONG && pattern_holds(buf, LONG, 3));
    free(buf);
}

JOB_TEST(ports, ipv4_is_reached, .ranks = 3, .no_endpoint = true)
{
    reach(rank, "127.0.0.1:0", "127.0.0.1:", NULL);
}

JOB_TEST(ports, ipv6_is_reached, .ranks = 3, .no_endpoint = true)
{
    reach(rank, "[::1]:0", "[::1]:", "[::1]:0");
}

/* Where fabctx matches, a server must accept its clients. */
static void start_plain(struct rank *rank, const struct fabctx_ep_opts *opts)
{
    service_open(rank, opts);
    if (rank->id == 0 && job_matches())
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, service_on_arrival, NULL));
    service_publish(rank);
}

JOB_TEST(ports, plain_endpoints_find_each_other, .no_endpoint = true)
{
    char word[8] = "hello";
    struct fabctx_ep_opts opts = options(rank, "127.0.0.1:0");
    opts.features = 0;
    start_plain(rank, &opts);
    if (rank->id == 1)
        send_now(rank, service_look_up(rank, service.port), 1, word, sizeof(word));
    else
        CHECK_EQ(recv_now(rank, 1, word, sizeof(word)).len, sizeof(word));
}

JOB_TEST(ports, a_client_of_another_job_is_refused, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = options(rank, rank->id == 0 ? "127.0.0.1:0" : NULL);
    opts.job = rank->id == 0 ? "ours" : "theirs";
    service_start(rank, &opts);
    if (rank->id == 1) {
        service_send(rank, service_look_up(rank, service.port), SERVICE_NOTE, 1);
        service_await(rank, &service.failures, 1);
        CHECK(strstr(service.cause, "another job"));
    }
    job_barrier(rank);
    CHECK(!service.arrivals && !service.notes);
}

/* The connect time-out is longer than the test may take. */
JOB_TEST(ports, a_restarted_server_gets_its_port_back_and_in_between_a_lookup_fails,
         .no_endpoint = true)
{
    struct fabctx_ep_opts opts = options(rank, rank->id == 0 ? "127.0.0.1:0" : NULL);
    opts.connect_timeout_ms = 10 * JOB_SECONDS * 1000;
    service_start(rank, &opts);
    service.removes = true;
    if (rank->id == 1)
        service_call(rank, service_look_up(rank, service.port), 1);
    job_barrier(rank);
    if (rank->id == 0)
        job_close(rank, 1000);
    else
        service_await(rank, &service.failures, 1);
    job_barrier(rank);
    if (rank->id == 1) {
        progress_for(rank, 50);
        service_look_up(rank, service.port);
        service_await(rank, &service.failures, 2);
        CHECK(strstr(service.cause, "nothing listens"));
    }
    job_barrier(rank);
    if (rank->id == 0) {
        opts.listen = service.port;
        service_open(rank, &opts);
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, service_on_arrival, NULL));
    }
    job_barrier(rank);
    if (rank->id == 1)
        service_call(rank, service_look_up(rank, service.port), 2);
}

/* The process of a plain peer that was found by its port is unknown, as on another host. */
JOB_TEST(ports, a_server_that_dies_while_it_is_idle_fails, .no_endpoint = true)
{
    char word[8] = "hello";
    struct fabctx_ep_opts opts = options(rank, "127.0.0.1:0");
    struct op send;
    opts.features = 0;
    opts.connect_timeout_ms = -1;
    start_plain(rank, &opts);
    fabctx_peer server = rank->id == 1 ? service_look_up(rank, service.port) : 0;
    if (rank->id == 1)
        send_now(rank, server, 1, word, sizeof(word));
    else
        CHECK_OK(recv_now(rank, 1, word, sizeof(word)).status);
    job_barrier(rank);
    if (rank->id == 0)
        job_die();
    while (!service.failures) {
        progress_for(rank, 300);
        if (fabctx_send(rank->ep, server, 1, word, sizeof(word), NULL, op_start(&send)) == 0)
            op_await(rank, &send);
    }
}

JOB_TEST(ports, a_server_is_one_peer_under_its_name_and_its_port, .ranks = 3, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = options(rank, rank->id == 0 ? "127.0.0.1:0" : NULL);
    service_start(rank, &opts);
    if (rank->id != 0) {
        const char *ways[] = {service.name, service.port};
        fabctx_peer again, server = service_look_up(rank, ways[rank->id - 1]);
        service_call(rank, server, 1);
        CHECK_EQ(fabctx_peer_lookup(rank->ep, ways[2 - rank->id], &again), -EEXIST);
        CHECK_EQ(again, server);
    }
    job_barrier(rank);
    CHECK(rank->id != 0 || service.arrivals == 2);
}

static int connect_to_server(void)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
        .sin_port = htons((uint16_t)strtoul(strchr(service.port, ':') + 1, NULL, 10))};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK_OK(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    return fd;
}

JOB_TEST(ports, stray_connections_harm_nobody, .no_endpoint = true)
{
    static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    struct fabctx_ep_opts opts = options(rank, rank->id == 0 ? "127.0.0.1:0" : NULL);
    job_allow_leaks_on("tcp"); /* a connection that has sent no whole request by the close */
    service_start(rank, &opts);
    if (rank->id == 1) {
        int silent = connect_to_server(), talking = connect_to_server();
        close(connect_to_server());
        CHECK_EQ(send(talking, request, sizeof(request), MSG_NOSIGNAL), sizeof(request));
        service_call(rank, service_look_up(rank, service.port), 1);
        close(silent);
        close(talking);
    }
    job_barrier(rank);
    CHECK(rank->id == 1 || service.arrivals == 1);
}

JOB_TEST(ports, what_cannot_be_listened_on_or_looked_up_is_refused_with_the_cause, .ranks = 1,
         .no_endpoint = true)
{
    static const char *const malformed[] = {"127.0.0.1:",    "127.0.0.1:65536", "127.0.0.1:-1",
                                            "127.0.0.1:80x", "::1:80",          "[::1:80",
                                            "[::1]80"};
    struct fabctx_ep_opts opts = service_options(rank, 0);
    struct fabctx_ep *second;
    fabctx_peer peer;
    opts.listen = "127.0.0.1:0";
    if (!has_ports()) {
        CHECK_ERROR(fabctx_ep_open(&opts, &second), -EOPNOTSUPP, "port");
        opts.listen = NULL;
        service_open(rank, &opts);
        CHECK_ERROR(fabctx_peer_lookup(rank->ep, "127.0.0.1:1", &peer), -EOPNOTSUPP, "no ports");
        return;
    }
    service_open(rank, &opts);
    opts.listen = rank->info.listen;
    CHECK_ERROR(fabctx_ep_open(&opts, &second), -EADDRINUSE, "port");
    opts.listen = "192.0.2.1:0";
    CHECK_EQ(fabctx_ep_open(&opts, &second), -EADDRNOTAVAIL);
    CHECK_ERROR(fabctx_peer_lookup(rank->ep, "127.0.0.1:0", &peer), -EINVAL, "port 0");
    CHECK_ERROR(fabctx_peer_lookup(rank->ep, "0.0.0.0:1", &peer), -EINVAL, "names no host");
    for (size_t i = 0; i < sizeof(malformed) / sizeof(*malformed); i++) {
        opts.listen = malformed[i];
        CHECK_EQ(fabctx_ep_open(&opts, &second), -EINVAL);
        CHECK_EQ(fabctx_peer_lookup(rank->ep, malformed[i], &peer), -EINVAL);
    }
}
