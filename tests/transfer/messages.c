/* Data, matching and truncation, with any kind of memory at either end. */
#include "transfer/fixture.h"

static const size_t sizes[] = {0, 1, 8, 4097, 64 * KIB, 64 * KIB + 1, LARGE, 3 * MIB};
#define GUARD 64

static void move_every_size(struct rank *rank, enum gpu_kind from, enum gpu_kind to, bool late)
{
    struct op ops[FCX_COUNT(sizes)];
    struct gpu_buffer bufs[FCX_COUNT(sizes)];
    char guard[GUARD];
    bool sender = rank->id == 0;
    for (size_t i = 0; i < FCX_COUNT(sizes); i++) {
        bufs[i] = gpu_alloc(sender ? from : to, sizes[i] + GUARD);
        gpu_fill(bufs[i].addr, sizes[i], sender ? i : 77);
        gpu_fill(bufs[i].addr + sizes[i], GUARD, 88);
    }
    if (sender != late)
        job_barrier(rank);
    for (size_t i = 0; i < FCX_COUNT(sizes); i++)
        post_half(rank, i, bufs[i].addr, sizes[i] + (sender ? 0 : GUARD), NULL, &ops[i]);
    if (sender == late) {
        progress_for(rank, 5);
        job_barrier(rank);
    }
    op_await_all(rank, ops, FCX_COUNT(sizes));
    for (size_t i = 0; i < FCX_COUNT(sizes); i++) {
        const struct fabctx_event *event = &ops[i].event;
        CHECK(event->len == sizes[i] && event->buf == bufs[i].addr);
        CHECK(sender || (event->tag == i && event->source == 0));
        CHECK(gpu_holds(bufs[i].addr, sizes[i], i));
        gpu_copy(guard, bufs[i].addr + sizes[i], GUARD);
        CHECK(gpu_holds(guard, GUARD, 88));
        gpu_free(bufs[i]);
    }
}

static void move_every_way(struct rank *rank)
{
    for (int way = 0; way < 8; way++)
        move_every_size(rank, way & 1 ? GPU_PLAIN : GPU_HOST, way & 2 ? GPU_PLAIN : GPU_HOST,
                        way & 4);
}

DEVICE_TEST(messages, every_size_between_host_and_device, .ranks = 2)
{
    skip_if_path_is_forced();
    move_every_way(rank);
    struct fabctx_device_counters counters = device_counters(rank);
    CHECK_EQ(counters.sent_staged, rank->id == 0 ? 4 * (FCX_COUNT(sizes) - 1) : 0);
    CHECK_EQ(counters.received_staged, rank->id == 1 ? 4 * FCX_COUNT(sizes) : 0);
    CHECK(gpu_current_context() == NULL);
}

DEVICE_TEST(messages, every_size_on_the_direct_path, .no_endpoint = true)
{
    open_direct(rank);
    move_every_way(rank);
    struct fabctx_device_counters counters = device_counters(rank);
    CHECK_EQ(counters.sent_direct, rank->id == 0 ? 4 * (FCX_COUNT(sizes) - 1) : 0);
    /* Empty messages, and short ones from host memory, come whole and so are staged. */
    CHECK(rank->id == 0 ||
          (counters.received_direct >= 2 * 7 + 2 * 3 &&
           counters.received_direct + counters.received_staged == 4 * FCX_COUNT(sizes)));
    CHECK_EQ(counters.sent_staged, 0);
}

DEVICE_TEST(messages, every_kind_of_memory, .configure = least_pinned)
{
    skip_if_path_is_forced();
    for (enum gpu_kind kind = GPU_POOL; kind <= GPU_PINNED; kind++)
        move_every_size(rank, kind, kind, kind % 2);
}

static void truncate_and_go_on(struct rank *rank, char *buf, struct fabctx_mem *mem)
{
    static const size_t cases[][2] = {{100, 8},       {60000, 5000}, {SMALL, 0},      {LARGE, 0},
                                      {3 * MIB, 100}, {LARGE, MIB},  {3 * MIB, LARGE}};
    for (size_t i = 0; i < FCX_COUNT(cases); i++) {
        size_t room = cases[i][1];
        struct op op;
        gpu_fill(buf, 3 * MIB, i);
        if (rank->id == 1) {
            gpu_fill(buf, room, 77);
            gpu_fill(buf + room, GUARD, 88);
        }
        post_half(rank, i, buf, cases[i][rank->id], mem, &op);
        CHECK_EQ(op_await(rank, &op), rank->id == 0 ? 0 : -EMSGSIZE);
        CHECK_EQ(op.event.len, cases[i][rank->id]);
        CHECK(rank->id == 0 ||
              (op.event.tag == i && gpu_holds(buf, room, i) && gpu_holds(buf + room, GUARD, 88)));
        pass(rank, buf, SMALL, mem);
    }
}

DEVICE_TEST(messages, a_short_receive_gets_what_fits, .ranks = 2)
{
    char *device = filled(GPU_PLAIN, 3 * MIB, 0), *host = filled(GPU_HOST, 3 * MIB, 0);
    struct fabctx_mem *mem = registered(rank, device, 3 * MIB);
    truncate_and_go_on(rank, device, NULL);
    truncate_and_go_on(rank, device, mem);
    truncate_and_go_on(rank, rank->id ? host : device, NULL);
    truncate_and_go_on(rank, rank->id ? device : host, NULL);
    fabctx_mem_release(mem);
}

DEVICE_TEST(messages, a_short_receive_on_the_direct_path, .no_endpoint = true)
{
    open_direct(rank);
    truncate_and_go_on(rank, filled(GPU_PLAIN, 3 * MIB, 0), NULL);
}

/* Each sender mixes sizes and kinds of memory on one tag, or on tags that a wildcard takes. */
DEVICE_TEST(messages, matching_keeps_each_senders_order, .ranks = 3, .configure = least_pinned)
{
    enum {
        EACH = 24,
        ROOM = 200000
    };
    static const size_t lens[] = {ROOM, 16, 70000, 9000, 16};
    struct op ops[2 * EACH];
    char *pools[] = {filled(GPU_PLAIN, 2 * EACH * ROOM, 0), filled(GPU_HOST, 2 * EACH * ROOM, 0)};
    size_t count = rank->id == 0 ? 2 * EACH : EACH, next[3] = {0};
    uint64_t ignore = rank->info.wildcards ? rank->info.tag_mask : 0;
    for (size_t i = 0; rank->id && i < count; i++)
        gpu_fill(pools[i % 3 == 2] + i * ROOM, lens[i % 5], 100 * (size_t)rank->id + i);
    for (size_t i = 0; i < count; i++)
        CHECK_OK(rank->id ? fabctx_send(rank->ep, 0, i % 2 & ignore, pools[i % 3 == 2] + i * ROOM,
                                        lens[i % 5], NULL, op_start(&ops[i]))
                          : fabctx_recv(rank->ep, FABCTX_PEER_ANY, 0, ignore,
                                        pools[i % 2] + i * ROOM, ROOM, NULL, op_start(&ops[i])));
    op_await_all(rank, ops, count);
    for (size_t i = 0; rank->id == 0 && i < count; i++) {
        const struct fabctx_event *event = &ops[i].event;
        CHECK(event->source == 1 || event->source == 2);
        size_t number = next[event->source]++;
        CHECK(event->len == lens[number % 5] && event->tag == (number % 2 & ignore));
        CHECK(gpu_holds(event->buf, event->len, 100 * event->source + number));
    }
}

DEVICE_TEST(messages, to_itself, .ranks = 1)
{
    skip_if_path_is_forced();
    static const size_t lens[] = {SMALL, LARGE, HUGE, HUGE, HUGE, HUGE};
    char *from = filled(GPU_PLAIN, HUGE, 5);
    struct fabctx_mem *mem = registered(rank, from, HUGE);
    for (size_t i = 0; i < FCX_COUNT(lens); i++) {
        size_t len = lens[i];
        char *to = filled(GPU_PLAIN, len, 0);
        struct op ops[2];
        CHECK_OK(fabctx_send(rank->ep, 0, 1, from, len, mem, op_start(&ops[0])));
        CHECK_OK(fabctx_recv(rank->ep, 0, 1, 0, to, len, NULL, op_start(&ops[1])));
        op_await_all(rank, ops, 2);
        CHECK(gpu_holds(to, len, 5));
    }
    CHECK_PATHS(rank, .staged = 1, .pinned_ring = 1, .device_ring = 3, .ipc = 1);
    CHECK_EQ(device_counters(rank).ipc_mappings, 0);
    fabctx_mem_release(mem);
}

DEVICE_TEST(messages, pieces_of_host_memory_meet_device_memory, .ranks = 2)
{
    for (size_t len = SMALL; len <= LARGE; len += LARGE - SMALL) {
        char *buf = filled(rank->id ? GPU_PLAIN : GPU_HOST, len, rank->id ? 0 : len);
        struct iovec pieces[] = {{buf, 1000}, {buf + 1000, len - 1000}};
        struct op op;
        if (rank->id == 1) {
            CHECK_EQ(recv_now(rank, 1, buf, len).len, len);
            send_now(rank, 0, 2, buf, len);
        } else {
            CHECK_OK(fabctx_sendv(rank->ep, 1, 1, pieces, 2, op_start(&op)));
            memset(buf, 0, op_await(rank, &op) == 0 ? len : 0);
            CHECK_OK(fabctx_recvv(rank->ep, 1, 2, 0, pieces, 2, op_start(&op)));
            CHECK_EQ(op_await(rank, &op), 0);
        }
        CHECK(gpu_holds(buf, len, len));
    }
}

DEVICE_TEST(messages, an_inject_does_not_overtake_a_copy, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, SMALL, rank->id ? 0 : 3), word[8];
    struct op op;
    int status;
    greet(rank);
    gpu_fill(word, sizeof(word), 4);
    post_half(rank, 1, buf, SMALL, NULL, &op);
    while (rank->id == 0 && (status = fabctx_inject(rank->ep, 1, 1, word, sizeof(word)))) {
        CHECK_EQ(status, -EAGAIN);
        progress_once(rank);
    }
    CHECK_EQ(op_await(rank, &op), 0);
    CHECK(op.event.len == SMALL && gpu_holds(buf, SMALL, 3));
    if (rank->id == 1)
        CHECK(recv_now(rank, 1, buf, SMALL).len == 8 && gpu_holds(buf, 8, 4));
}

DEVICE_TEST(messages, a_long_one_waits_until_its_sender_is_added, .no_endpoint = true)
{
    skip_if_path_is_forced();
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_DEVICE);
    struct {
        size_t len;
        char bytes[1024];
    } mine = {.len = sizeof(mine.bytes)}, all[2];
    char *small = filled(GPU_PLAIN, SMALL, rank->id ? 0 : 1);
    char *large = filled(GPU_PLAIN, LARGE, rank->id ? 0 : 2);
    fabctx_peer peer;
    struct op op;
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_ep_address(rank->ep, mine.bytes, &mine.len));
    CHECK_OK(job_allgather(rank, &mine, all, sizeof(mine)));
    if (rank->id == 0) {
        CHECK_OK(fabctx_peer_add(rank->ep, all[1].bytes, all[1].len, &peer));
        CHECK_OK(fabctx_send(rank->ep, peer, 2, large, LARGE, NULL, op_start(&op)));
        send_now(rank, peer, 1, small, SMALL);
    } else {
        CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 2, 0, large, LARGE, NULL, op_start(&op)));
        CHECK(recv_now(rank, 1, small, SMALL).len == SMALL && gpu_holds(small, SMALL, 1));
        progress_for(rank, 10);
        CHECK_EQ(op.completions, 0);
        CHECK_OK(fabctx_peer_add(rank->ep, all[0].bytes, all[0].len, &peer));
    }
    CHECK_EQ(op_await(rank, &op), 0);
    CHECK(gpu_holds(large, LARGE, 2));
}
