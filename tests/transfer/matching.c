/* Probes, claims and synchronous sends of GPU memory, and endpoints that share a domain. */
#include "transfer/fixture.h"

static const size_t lens[] = {8, 40000, LARGE, HUGE};

DEVICE_TEST(matching, a_probe_finds_the_length_and_a_claim_receives_it, .ranks = 2)
{
    struct op ops[FCX_COUNT(lens)];
    struct fabctx_claim *claims[FCX_COUNT(lens)];
    pass(rank, filled(GPU_PLAIN, LARGE, 0), LARGE, NULL);
    for (size_t i = 0; i < FCX_COUNT(lens); i++) {
        struct fabctx_event found;
        if (rank->id == 0) {
            post_half(rank, 5, filled(GPU_PLAIN, lens[i], i), lens[i], NULL, &ops[i]);
            continue;
        }
        while (fabctx_probe(rank->ep, 0, 5, 0, &found, &claims[i]) == -ENOMSG)
            progress_once(rank);
        CHECK(found.len == lens[i] && found.tag == 5 && found.source == 0);
    }
    for (size_t i = FCX_COUNT(lens); rank->id == 1 && i--;) {
        char *buf = filled(GPU_PLAIN, lens[i], 99);
        CHECK_OK(fabctx_recv_claimed(rank->ep, claims[i], buf, lens[i], NULL, op_start(&ops[i])));
        CHECK(op_await(rank, &ops[i]) == 0 && gpu_holds(buf, lens[i], i));
    }
    op_await_all(rank, ops, FCX_COUNT(lens));
}

DEVICE_TEST(matching, only_a_short_ordinary_send_completes_without_a_receive, .ranks = 2)
{
    skip_if_path_is_forced();
    for (size_t i = 0; i < 2 * FCX_COUNT(lens); i++) {
        size_t len = lens[i / 2];
        bool is_eager = len <= 64 * KIB && i % 2;
        char *buf = filled(GPU_PLAIN, len, rank->id ? 99 : i);
        struct op op;
        if (rank->id == 0) {
            CHECK_OK((i % 2 ? fabctx_send : fabctx_send_sync)(rank->ep, 1, 1, buf, len, NULL,
                                                              op_start(&op)));
            if (is_eager)
                op_await(rank, &op);
            progress_for(rank, 20);
            CHECK_EQ(op.completions, is_eager);
        }
        job_barrier(rank);
        if (rank->id == 1)
            post_half(rank, 1, buf, len, NULL, &op);
        CHECK(op_await(rank, &op) == 0 && gpu_holds(buf, len, i));
    }
}

DEVICE_TEST(matching, a_plain_endpoint_on_the_same_domain_is_left_to_the_provider, .ranks = 1)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .domain = fabctx_ep_domain(rank->ep)};
    struct fabctx_ep_info info = {.size = sizeof(info)};
    struct fabctx_ep *plain;
    CHECK(rank->info.features & FABCTX_MATCH);
    if (job_on_psm2())
        return; /* without an adapter, a process has one endpoint */
    CHECK_OK(fabctx_ep_open(&opts, &plain));
    CHECK_OK(fabctx_ep_query(plain, &info));
    CHECK_EQ(info.features & (FABCTX_MATCH | FABCTX_DEVICE), 0);
    CHECK_OK(fabctx_ep_close(plain, 0));
}

/* ---- What a provider's matching gave programs of release 1.0.0 ---- */

DEVICE_TEST(matching, short_sends_to_more_peers_than_slots_need_no_receive, .ranks = 4,
            .configure = least_pinned)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, 8, rank->id ? 0 : 1);
    struct op ops[6];
    for (size_t i = 0; i < FCX_COUNT(ops) && rank->id == 0; i++)
        CHECK_OK(fabctx_send(rank->ep, 1 + i % 3, 1, buf, 8, NULL, op_start(&ops[i])));
    op_await_all(rank, ops, rank->id ? 0 : FCX_COUNT(ops));
    job_barrier(rank);
    for (int i = 0; i < 2 && rank->id; i++)
        CHECK(recv_now(rank, 1, buf, 8).len == 8 && gpu_holds(buf, 8, 1));
}

DEVICE_TEST(matching, unmatched_messages_have_no_limit_unless_one_is_asked_for, .ranks = 2)
{
    enum {
        COUNT = 1100 /* more than 64 MiB */
    };
    char *buf = filled(GPU_HOST, 64 * KIB, 1);
    for (int i = 0; i < COUNT && rank->id == 0; i++)
        send_now(rank, 1, 1, buf, 64 * KIB);
    job_barrier(rank);
    for (int i = 0; i < COUNT && rank->id == 1; i++)
        CHECK_EQ(recv_now(rank, 1, buf, 64 * KIB).len, 64 * KIB);
}

DEVICE_TEST(matching, a_short_message_outlasts_the_removal_of_its_closed_sender, .ranks = 2)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, 100, rank->id ? 0 : 1);
    struct fabctx_event found;
    struct op op;
    greet(rank);
    if (rank->id == 0) {
        send_now(rank, 1, 1, buf, 100);
        send_now(rank, 1, 3, buf, 100);
        job_close(rank, -1);
        return;
    }
    int status = fabctx_recv(rank->ep, 0, 2, 0, NULL, 0, NULL, op_start(&op));
    CHECK_EQ(status ? status : op_await(rank, &op), -ECONNRESET);
    CHECK_OK(fabctx_peer_remove(rank->ep, 0));
    progress_for(rank, 10);
    CHECK_OK(fabctx_probe(rank->ep, FABCTX_PEER_ANY, 1, 0, &found, NULL));
    found = recv_now(rank, 1, buf, 100);
    CHECK(found.source == FABCTX_PEER_ANY && found.len == 100 && gpu_holds(buf, 100, 1));
}
