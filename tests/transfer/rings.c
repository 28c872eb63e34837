/* The rings: their caps, what takes their place, and peers that stall, die and return. */
#include "transfer/fixture.h"

#include <sys/resource.h>
#include <unistd.h>

static void least_rings(struct fabctx_ep_opts *opts)
{
    opts->pinned_memory = MIB;
    opts->device_ring_memory = 2 * MIB;
}

static void exchange_with_all(struct rank *rank, size_t len)
{
    struct op ops[2 * JOB_MAX_RANKS];
    size_t count = 0;
    char *out = filled(GPU_POOL, len, (uint64_t)rank->id), *in[JOB_MAX_RANKS] = {0};
    for (int peer = 0; peer < rank->count; peer++) {
        in[peer] = filled(GPU_PLAIN, len, 99);
        CHECK_OK(
            fabctx_send(rank->ep, (fabctx_peer)peer, 1, out, len, NULL, op_start(&ops[count++])));
        CHECK_OK(fabctx_recv(rank->ep, (fabctx_peer)peer, 1, 0, in[peer], len, NULL,
                             op_start(&ops[count++])));
    }
    op_await_all(rank, ops, count);
    for (int peer = 0; peer < rank->count; peer++)
        CHECK(gpu_holds(in[peer], len, (uint64_t)peer));
}

DEVICE_TEST(rings, the_caps_hold_for_all_peers_together, .ranks = 4, .configure = least_rings)
{
    skip_if_path_is_forced();
    exchange_with_all(rank, LARGE);
    exchange_with_all(rank, 40000);
    exchange_with_all(rank, HUGE);
    struct fabctx_device_counters counters = device_counters(rank);
    CHECK(counters.pinned_bytes == MIB && counters.device_ring_bytes == 2 * MIB);
    CHECK(counters.sent_pinned_ring && counters.sent_device_ring && counters.sent_staged == 12);
}

DEVICE_TEST(rings, without_a_device_ring_the_pinned_one_serves, .ranks = 2)
{
    skip_if_path_is_forced();
    if (!gpu_sim())
        job_skip("only the simulated device fails on request");
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    pass(rank, buf, LARGE, NULL);
    gpu_sim()->fail("cuMemAlloc_v2", !rank->id);
    pass(rank, buf, HUGE, NULL);
    CHECK_PATHS(rank, .pinned_ring = 2);
    CHECK_EQ(device_counters(rank).ring_fallbacks, !rank->id);

    job_barrier(rank);
    CHECK_OK(fabctx_ep_trim(rank->ep));
    pass(rank, buf, HUGE, NULL);
    CHECK_PATHS(rank, .device_ring = 1);
}

DEVICE_TEST(rings, a_ring_that_the_receiver_cannot_open_is_left_to_staging, .ranks = 2)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    struct rlimit limit;
    pass(rank, buf, 8, NULL);
    pass(rank, filled(rank->id ? GPU_PLAIN : GPU_HOST, LARGE, 0), LARGE, NULL);
    CHECK_PATHS(rank, .staged = 1 + (uint64_t)rank->id);
    CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
    /* UCX opens files of its own as it goes. */
    if (job_provider_is("ucx"))
        return;
    if (rank->id == 1)
        CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, limit.rlim_max}));
    int held[64], count = 0;
    while (rank->id == 1 && (held[count] = dup(0)) >= 0)
        count++;
    pass(rank, buf, HUGE, NULL);
    pass(rank, buf, SMALL, NULL);
    while (count)
        close(held[--count]);
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
    CHECK_PATHS(rank, .staged = 2);
    CHECK_EQ(device_counters(rank).ring_fallbacks, !rank->id);
}

#define HELD 6

/* Rank 2 takes up messages from rank 0 of every length, and then makes no more progress. */
static void stall_with_leases(struct rank *rank, char *buf, struct op ops[HELD])
{
    static const size_t lens[HELD] = {HUGE, HUGE, LARGE, LARGE, 40000, 40000};
    struct op op;
    if (rank->id != 1) {
        CHECK_OK(rank->id ? fabctx_recv(rank->ep, 0, 1, 0, buf, HUGE, NULL, op_start(&op))
                          : fabctx_send(rank->ep, 2, 1, buf, HUGE, NULL, op_start(&op)));
        CHECK_OK(op_await(rank, &op));
    }
    for (size_t i = 0; i < HELD - 2 && rank->id == 0; i++)
        CHECK_OK(fabctx_send(rank->ep, 2, 1, buf, lens[i], NULL, op_start(&ops[i])));
    if (rank->id == 0)
        send_now(rank, 2, 2, NULL, 0);
    else if (rank->id == 2)
        recv_now(rank, 2, NULL, 0);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    for (size_t i = 0; i < HELD && rank->id == 2; i++)
        CHECK_OK(fabctx_recv(rank->ep, 0, 1, 0, buf + i * HUGE, HUGE, NULL, op_start(&ops[i])));
    if (rank->id == 2)
        progress_for(rank, 5);
    job_barrier_with(NULL, NULL);
    for (size_t i = HELD - 2; i < HELD && rank->id == 0; i++)
        CHECK_OK(fabctx_send(rank->ep, 2, 1, buf, lens[i], NULL, op_start(&ops[i])));
    if (rank->id == 0)
        progress_for(rank, 20);
}

static void pass_each_length(struct rank *rank)
{
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    pass(rank, buf, HUGE, NULL);
    pass(rank, buf, LARGE, NULL);
    pass(rank, buf, 40000, NULL);
}

DEVICE_TEST(rings, a_stalled_receiver_holds_up_no_other, .ranks = 3, .configure = least_rings)
{
    char *buf = filled(GPU_PLAIN, HELD * HUGE, rank->id ? 0 : 7);
    struct op ops[HELD];
    stall_with_leases(rank, buf, ops);
    if (rank->id != 2)
        pass_each_length(rank);
    CHECK(rank->id || !ops[0].completions);
    job_barrier_with(NULL, NULL);
    if (rank->id != 1)
        op_await_all(rank, ops, HELD);
    for (size_t i = 0; i < HELD && rank->id == 2; i++)
        CHECK(gpu_holds(buf + i * HUGE, ops[i].event.len, 7));
}

DEVICE_TEST(rings, a_dead_receiver_gives_its_leases_back, .ranks = 3, .configure = least_rings)
{
    skip_if_path_is_forced();
    struct op ops[HELD];
    stall_with_leases(rank, filled(GPU_PLAIN, HELD * HUGE, 0), ops);
    job_barrier_with(NULL, NULL);
    if (rank->id == 2)
        job_die();
    for (size_t i = 0; i < HELD && rank->id == 0; i++)
        CHECK(op_await(rank, &ops[i]) == -ECONNRESET || i >= HELD - 2);
    /* Who holds the slots of short messages is looked into only ten times a second. */
    progress_for(rank, 100);
    struct fabctx_device_counters before = device_counters(rank);
    pass_each_length(rank);
    struct fabctx_device_counters after = device_counters(rank);
    CHECK(rank->id == 0 || (after.received_device_ring == 1 && after.received_pinned_ring == 2));
    CHECK_EQ(after.ring_fallbacks, before.ring_fallbacks);
}

static int count_mapped_rings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    int count = 0;
    CHECK(maps);
    while (fgets(line, sizeof(line), maps)) {
        if (!strstr(line, "fabctx-ring"))
            continue;
        /* A file that has no name is gone with its last user. */
        CHECK(strstr(line, "(deleted)"));
        count++;
    }
    fclose(maps);
    return count;
}

DEVICE_TEST(rings, a_dead_senders_short_message_arrives_and_its_ring_goes, .ranks = 2)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    struct op op;
    pass(rank, buf, HUGE, NULL);
    CHECK_EQ(count_mapped_rings(), 1);
    if (rank->id == 0) {
        gpu_fill(buf, 40000, 5);
        send_now(rank, 1, 1, buf, 40000);
        CHECK_PATHS(rank, .device_ring = 1, .pinned_ring = 1);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 0)
        job_die();
    job_await_end(0);
    CHECK(recv_now(rank, 1, buf, HUGE).len == 40000 && gpu_holds(buf, 40000, 5));
    int status = fabctx_recv(rank->ep, 0, 2, 0, buf, 8, NULL, op_start(&op));
    CHECK_EQ(status ? status : op_await(rank, &op), -ECONNRESET);
    CHECK_OK(fabctx_peer_remove(rank->ep, 0));
    progress_for(rank, 10);
    CHECK_OK(fabctx_ep_trim(rank->ep));
    CHECK(count_mapped_rings() == 0 && device_counters(rank).ipc_mappings == 0);
}

/* Unmapping would wait for the GPU, so what each visit leaves behind stays until the trim. */
DEVICE_TEST(rings, a_sender_that_returns_again_and_again_leaves_a_bounded_amount,
            .configure = least_rings)
{
    skip_if_path_is_forced();
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_DEVICE | FABCTX_SOURCE);
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    fabctx_peer peer = 0;
    least_rings(&opts);
    for (uint64_t visit = 0; visit < 8; visit++) {
        char mine[FABCTX_ADDRESS_MAX], theirs[sizeof(mine)];
        if (rank->id == 1)
            CHECK_OK(fabctx_peer_remove(rank->ep, peer));
        if (rank->id == 0) {
            job_close(rank, -1);
            job_open_alone(rank, &opts);
        }
        if (rank->id == 1 && visit == 7)
            CHECK_OK(fabctx_ep_trim(rank->ep));
        CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
        job_exchange(rank, mine, (int)rank->other, theirs, sizeof(mine));
        CHECK_OK(fabctx_peer_add(rank->ep, theirs, sizeof(theirs), &peer));
        uint64_t before = device_counters(rank).received_device_ring;
        gpu_fill(buf, HUGE, rank->id ? 99 : visit);
        if (rank->id == 0)
            send_now(rank, peer, 1, buf, HUGE);
        else
            CHECK(recv_now(rank, 1, buf, HUGE).status == 0 && gpu_holds(buf, HUGE, visit));
        job_barrier(rank);
        if (rank->id == 0)
            continue;
        CHECK_EQ(device_counters(rank).received_device_ring - before, visit < 4 || visit == 7);
        CHECK(device_counters(rank).ipc_bytes <= 8 * MIB);
    }
}

DEVICE_TEST(rings, completed_sends_arrive_though_the_sender_has_removed_the_peer, .ranks = 3,
            .configure = least_rings)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, LARGE, rank->id ? 0 : 1);
    exchange_with_all(rank, LARGE);
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    for (fabctx_peer peer = 1; peer < 3 && rank->id == 0; peer++) {
        for (int i = 0; i < 4; i++)
            send_now(rank, peer, 2, buf, 1100);
        CHECK_OK(fabctx_peer_remove(rank->ep, peer));
        progress_for(rank, 5);
    }
    job_barrier_with(NULL, NULL);
    for (int i = 0; i < 4 && rank->id; i++)
        CHECK(recv_now(rank, 2, buf, LARGE).len == 1100 && gpu_holds(buf, 1100, 1));
}

/* Each trim makes new rings, and the receiver cannot unmap the old ones without waiting. */
DEVICE_TEST(rings, a_sender_that_trims_again_and_again_leaves_a_bounded_amount,
            .configure = least_rings)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    for (int i = 0; i < 12; i++) {
        pass(rank, buf, HUGE, NULL);
        job_barrier(rank);
        CHECK(rank->id || fabctx_ep_trim(rank->ep) == 0);
    }
    CHECK(device_counters(rank).ipc_bytes <= 8 * MIB);
    pass(rank, buf, LARGE, NULL);
    CHECK_PATHS(rank, .device_ring = 4, .pinned_ring = 4, .staged = 5);

    CHECK(rank->id == 0 || fabctx_ep_trim(rank->ep) == 0);
    for (int i = 0; i < 64; i++)
        pass(rank, buf, 64 * KIB + 1, NULL);

    CHECK(rank->id == 0 || device_counters(rank).received_pinned_ring > 4);
}
