#include "support/service.h"

#include <stdio.h>

struct service service;

static void note_message(int *count, fabctx_peer source, const void *payload, size_t len)
{
    ++*count;
    service.source = source;
    memcpy(&service.value, payload, len < sizeof(service.value) ? len : sizeof(service.value));
}

static void on_message(void *count, fabctx_peer source, const void *payload, size_t len)
{
    note_message(count, source, payload, len);
}

static void on_request(void *ep, fabctx_peer source, const void *payload, size_t len)
{
    note_message(&service.requests, source, payload, len);
    int status = fabctx_am_send(ep, source, SERVICE_REPLY, payload, len);
    CHECK(!status || status == -ECONNRESET);
}

static void on_failure(void *ep, fabctx_peer peer, int status)
{
    CHECK_EQ(status, -ECONNRESET);
    service.failures++;
    service.failed = peer;
    snprintf(service.cause, sizeof(service.cause), "%s", fabctx_last_error());
    if (service.removes)
        CHECK_OK(fabctx_peer_remove(ep, peer));
}

int service_on_arrival(void *arg, fabctx_peer peer)
{
    (void)arg;
    service.arrivals++;
    service.arrived = peer;
    return service.declines;
}

struct fabctx_ep_opts service_options(const struct rank *rank, uint64_t features)
{
    struct fabctx_ep_opts opts = job_options(rank, features | FABCTX_AM);
    opts.rank = FABCTX_RANK_NONE;
    return opts;
}

void service_open(struct rank *rank, const struct fabctx_ep_opts *opts)
{
    job_open_alone(rank, opts);
    CHECK_OK(fabctx_ep_on_peer_failure(rank->ep, on_failure, rank->ep));
    if (!(opts->features & FABCTX_AM))
        return;
    CHECK_OK(fabctx_am_handle(rank->ep, SERVICE_REQUEST, on_request, rank->ep));
    CHECK_OK(fabctx_am_handle(rank->ep, SERVICE_REPLY, on_message, &service.replies));
    CHECK_OK(fabctx_am_handle(rank->ep, SERVICE_NOTE, on_message, &service.notes));
}

void service_publish(struct rank *rank)
{
    struct {
        char name[2048], port[sizeof(service.port)];
    } mine = {"", ""}, servers;
    struct fabctx_ep *ep = rank->ep;
    if (rank->id == 0) {
        CHECK_OK(fabctx_ep_name(ep, mine.name, &(size_t){sizeof(mine.name)}));
        snprintf(mine.port, sizeof(mine.port), "%s", rank->info.listen);
    }
    /* With no progress, so that the server sees no client before the test wants it to. */
    rank->ep = NULL;
    job_exchange(rank, &mine, 0, &servers, sizeof(mine));
    rank->ep = ep;
    memcpy(service.name, servers.name, sizeof(servers.name));
    memcpy(service.port, servers.port, sizeof(servers.port));
}

void service_start(struct rank *rank, const struct fabctx_ep_opts *opts)
{
    service_open(rank, opts);
    if (rank->id == 0)
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, service_on_arrival, NULL));
    service_publish(rank);
}

fabctx_peer service_look_up(struct rank *rank, const char *name)
{
    fabctx_peer peer;
    CHECK_OK(fabctx_peer_lookup(rank->ep, name, &peer));
    return peer;
}

void service_send(struct rank *rank, fabctx_peer to, unsigned id, uint32_t value)
{
    CHECK_OK(fabctx_am_send(rank->ep, to, id, &value, sizeof(value)));
}

void service_call(struct rank *rank, fabctx_peer server, uint32_t value)
{
    int replies = service.replies;
    service_send(rank, server, SERVICE_REQUEST, value);
    service_await(rank, &service.replies, replies + 1);
    CHECK(service.value == value && service.source == server);
}

void service_await(struct rank *rank, const int *count, int least)
{
    while (*count < least)
        progress_once(rank);
}
