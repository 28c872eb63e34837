/* Listening at a host and port, and being found there. */
#include "support/network.h"
#include "support/op.h"

#include <stdio.h>

TestSuite(listen, .init = network_isolate);

static void be_found_at(struct rank *rank, const char *listen)
{
    char place[128] = "", theirs[128], word[8] = "hello";
    struct fabctx_ep_opts opts = job_options(rank, 0);
    opts.listen = listen;
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    rank->info.size = sizeof(rank->info);
    CHECK_OK(fabctx_ep_query(rank->ep, &rank->info));
    snprintf(place, sizeof(place), "%s", rank->info.listen);
    job_exchange(rank, place, 1 - rank->id, theirs, sizeof(place));
    CHECK_OK(fabctx_peer_lookup(rank->ep, theirs, &rank->other));
    send_now(rank, rank->other, 1, word, sizeof(word));
    CHECK_OK(recv_now(rank, 1, word, sizeof(word)).status);
    job_barrier(rank);
}

JOB_TEST(listen, over_ipv4, .no_endpoint = true)
{
    be_found_at(rank, "127.0.0.1:0");
}

JOB_TEST(listen, over_ipv6, .no_endpoint = true)
{
    be_found_at(rank, "[::1]:0");
}
