/* Finding an endpoint of "ucx" by host:port. */
#include "plugins/ucx_settings.h"

#include "support/network.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define LONG 300000
#define TEXT_MAX 64

TestSuite(ucx_ports, .init = use_ucx);

static void open_at(struct rank *rank, const char *listen, uint64_t features)
{
    struct fabctx_ep_opts opts = job_options(rank, features);
    opts.listen = listen;
    rank->info.size = sizeof(rank->info);
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_ep_query(rank->ep, &rank->info));
}

/* Rank 0 listens, and rank 1 does not. Both get the host:port in `text`. */
static void open_pair(struct rank *rank, const char *listen, uint64_t features, char text[TEXT_MAX])
{
    char mine[TEXT_MAX] = "";
    open_at(rank, rank->id == 0 ? listen : NULL, features);
    snprintf(mine, sizeof(mine), "%s", rank->info.listen);
    job_exchange(rank, mine, 0, text, TEXT_MAX);
}

static fabctx_peer look_up(struct rank *rank, const char *text)
{
    fabctx_peer peer;
    CHECK_OK(fabctx_peer_lookup(rank->ep, text, &peer));
    return peer;
}

/* Rank 1 sends a long message to rank 0. */
static void deliver(struct rank *rank, fabctx_peer server)
{
    char *buf = rank->id == 1 ? patterned(LONG, 3) : zeroed(LONG);
    if (rank->id == 1)
        send_now(rank, server, 7, buf, LONG);
    else
        CHECK_EQ(recv_now(rank, 7, buf, LONG).len, LONG);
    CHECK(pattern_holds(buf, LONG, 3));
    job_barrier(rank);
    free(buf);
}

static void reach(struct rank *rank, const char *listen, const char *reported)
{
    char text[TEXT_MAX];
    open_pair(rank, listen, 0, text);
    CHECK(strncmp(text, reported, strlen(reported)) == 0 && strcmp(strrchr(text, ':'), ":0") != 0);
    deliver(rank, rank->id == 1 ? look_up(rank, text) : 0);
}

JOB_TEST(ucx_ports, ipv4_is_reached, .no_endpoint = true)
{
    reach(rank, "127.0.0.1:0", "127.0.0.1:");
}
