/* Stream order. A gate stands for a kernel that is still running, and a copy for one that ends. */
#include "transfer/fixture.h"

#include <unistd.h>

static const size_t lens[] = {SMALL, 40000, LARGE};

DEVICE_TEST(streams, a_send_waits_for_earlier_work_and_later_sends_for_it, .ranks = 2)
{
    CUstream stream = gpu_stream_create();
    for (size_t i = 0; i < 2 * FCX_COUNT(lens); i++) {
        size_t len = lens[i / 2];
        char *buf = filled(i % 2 ? GPU_PINNED : GPU_PLAIN, len, 0), later[8] = "later";
        char *fresh = filled(GPU_PINNED, len, 1);
        struct op ops[2];
        if (rank->id == 0) {
            struct gate gate = gate_on(stream);
            copy_on(stream, buf, fresh, i % 2 ? 0 : len);
            CHECK_OK(fabctx_stream_send(rank->ep, stream, 1, 1, buf, len, NULL, op_start(&ops[0])));
            post_half(rank, 1, later, sizeof(later), NULL, &ops[1]);
            progress_for(rank, 10);
            CHECK(!ops[0].completions && !ops[1].completions);
            memcpy(buf, fresh, i % 2 ? len : 0);
            gate_open(gate);
        } else {
            post_half(rank, 1, buf, len, NULL, &ops[0]);
            post_half(rank, 1, memset(later, 0, sizeof(later)), sizeof(later), NULL, &ops[1]);
        }
        op_await_all(rank, ops, 2);
        CHECK(gpu_holds(buf, len, 1) && strcmp(later, "later") == 0);
    }
}

DEVICE_TEST(streams, a_receive_stands_between_earlier_and_later_work, .ranks = 2)
{
    skip_if_path_is_forced();
    CUstream stream = gpu_stream_create();
    for (size_t i = 0; i < 2 * FCX_COUNT(lens); i++) {
        size_t len = lens[i / 2];
        char *buf = filled(i % 2 ? GPU_PINNED : GPU_PLAIN, len, rank->id ? 1 : 2);
        char *before = filled(GPU_PINNED, len, 0), *after = filled(GPU_PINNED, len, 0);
        struct op op;
        if (rank->id == 0) {
            send_now(rank, 1, 1, buf, len);
            continue;
        }
        struct gate gate = gate_on(stream);
        copy_on(stream, before, buf, i % 2 ? 0 : len);
        CHECK_OK(fabctx_stream_recv(rank->ep, stream, 0, 1, 0, buf, len, NULL, op_start(&op)));
        copy_on(stream, after, buf, i % 2 ? 0 : len);
        progress_for(rank, 10);
        memcpy(before, buf, i % 2 ? len : 0);
        gate_open(gate);
        await_stream(rank, stream);
        memcpy(after, buf, i % 2 ? len : 0);
        CHECK(gpu_holds(before, len, 1) && gpu_holds(after, len, 2));
        CHECK(op_await(rank, &op) == 0 && op.event.len == len && op.event.source == 0);
    }
}

/* Each round loads the outgoing buffer, exchanges, and stores what came. The host runs ahead. */
static void run_rounds(struct rank *rank, size_t rounds, size_t len, bool enrolled)
{
    enum {
        AHEAD = 8
    };
    struct op ops[AHEAD][2];
    CUstream stream = gpu_stream_create();
    char *out = filled(GPU_PLAIN, len, 0), *in = filled(GPU_PLAIN, len, 0);
    char *loads = filled(GPU_PINNED, AHEAD * len, 0), *stores = filled(GPU_PINNED, AHEAD * len, 0);
    struct fabctx_mem *mem = enrolled ? registered(rank, out, len) : NULL;
    for (size_t round = 0; round < rounds + AHEAD; round++) {
        size_t at = round % AHEAD;
        /* A round has been stored once the next one has completed. */
        if (round >= AHEAD) {
            op_await_all(rank, ops[at], 2);
            if (round + 1 < rounds + AHEAD)
                op_await_all(rank, ops[(at + 1) % AHEAD], 2);
            else
                await_stream(rank, stream);
            CHECK(gpu_holds(stores + at * len, len, 2 * (round - AHEAD) + rank->other));
        }
        if (round >= rounds)
            continue;
        gpu_fill(loads + at * len, len, 2 * round + (size_t)rank->id);
        copy_on(stream, out, loads + at * len, len);
        struct fabctx_message send = {rank->other, 1, 0, out, len, mem, op_start(&ops[at][0])};
        struct fabctx_message recv = {rank->other, 1, 0, in, len, NULL, op_start(&ops[at][1])};
        CHECK_OK(fabctx_stream_exchange(rank->ep, stream, &send, 1, &recv, 1));
        copy_on(stream, stores + at * len, in, len);
    }
    fabctx_mem_release(mem);
}

/* A lost wake-up would stall these rounds, as one did in GROMACS on ROCm. */
DEVICE_TEST(streams, many_rounds_of_exchange_never_stall, .ranks = 2)
{
    skip_if_path_is_forced();
    run_rounds(rank, scaled(5000, 200), 64, false);
    run_rounds(rank, 12, 40000, false);
    run_rounds(rank, 12, LARGE, false);
    run_rounds(rank, 6, HUGE, true);
    CHECK_EQ(device_counters(rank).received_device_ring, 3);
    CHECK_EQ(device_counters(rank).received_ipc, 3);
}

DEVICE_TEST(streams, only_sends_take_the_direct_path, .no_endpoint = true)
{
    open_direct(rank);
    CUstream stream = gpu_stream_create();
    char *buf = filled(GPU_PLAIN, LARGE, rank->id ? 0 : 1);
    struct op op;
    CHECK_ERROR(fabctx_stream_recv(rank->ep, stream, 0, 1, 0, buf, 8, NULL, op_start(&op)),
                -EOPNOTSUPP, "forced to direct");
    if (rank->id == 0)
        CHECK_OK(fabctx_stream_send(rank->ep, stream, 1, 1, buf, LARGE, NULL, op_start(&op)));
    else
        post_half(rank, 1, buf, LARGE, NULL, &op);
    CHECK(op_await(rank, &op) == 0 && gpu_holds(buf, LARGE, 1));
    CHECK_EQ(device_counters(rank).sent_direct, rank->id == 0);
}

/* The driver folds streams onto a few queues, so one that waits may share its queue with ours. */
DEVICE_TEST(streams, any_of_many_streams_can_wait_with_copies_behind_it, .ranks = 2)
{
    skip_if_path_is_forced();
    CUstream streams[20];
    char *buf = filled(GPU_PLAIN, LARGE, 3), *pinned = filled(GPU_PINNED, LARGE, 3);
    char *in = filled(GPU_PLAIN, LARGE, 0);
    struct fabctx_mem *mem = registered(rank, buf, LARGE);
    for (size_t i = 0; i < FCX_COUNT(streams); i++)
        streams[i] = gpu_stream_create();
    for (size_t i = 0; i < 2 * FCX_COUNT(streams); i++) {
        struct op ops[2];
        size_t len = i % 2 ? LARGE : SMALL;
        struct fabctx_message send = {rank->other, 1, 0, buf, len, mem, op_start(&ops[0])};
        struct fabctx_message recv = {rank->other, 1, 0, in, len, NULL, op_start(&ops[1])};
        CHECK_OK(fabctx_stream_exchange(rank->ep, streams[i / 2], &send, 1, &recv, 1));
        copy_on(streams[i / 2], pinned, in, len);
        copy_on(streams[i / 2], buf, pinned, len);
        op_await_all(rank, ops, 2);
        await_stream(rank, streams[i / 2]);
        CHECK(gpu_holds(pinned, len, 3));
    }
    fabctx_mem_release(mem);
}

DEVICE_TEST(streams, a_send_and_then_a_receive_on_both_ranks, .ranks = 2)
{
    skip_if_path_is_forced();
    char *out = filled(GPU_PLAIN, LARGE, (uint64_t)rank->id), *in = filled(GPU_PLAIN, LARGE, 9);
    struct op ops[2];
    gpu_enter();
    CHECK_OK(fabctx_stream_send(rank->ep, NULL, rank->other, 1, out, LARGE, NULL, op_start(ops)));
    CHECK_OK(
        fabctx_stream_recv(rank->ep, NULL, rank->other, 1, 0, in, LARGE, NULL, op_start(&ops[1])));
    gpu_leave();
    op_await_all(rank, ops, 2);
    CHECK(gpu_holds(in, LARGE, rank->other));
}

static void hold_for(struct rank *rank, CUstream stream, char *buf, struct fabctx_req *req)
{
    CHECK_OK(fabctx_stream_recv(rank->ep, stream, rank->other, 1, 0, buf, LARGE, NULL, req));
}

DEVICE_TEST(streams, every_ending_releases_the_stream, .ranks = 2)
{
    skip_if_path_is_forced();
    CUstream stream = gpu_stream_create();
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    struct op op;
    greet(rank);
    if (rank->id == 1) {
        job_barrier(rank);
        job_die();
    }
    hold_for(rank, stream, buf, op_start(&op));
    progress_for(rank, 10);
    CHECK(!gpu_stream_is_idle(stream));
    CHECK_ERROR(fabctx_ep_trim(rank->ep), -EBUSY, "stream");
    CHECK_OK(fabctx_cancel(rank->ep, &op.req));
    CHECK_EQ(op_await(rank, &op), -ECANCELED);
    gpu_stream_wait(stream);

    hold_for(rank, stream, buf, op_start_timed(&op, 5));
    CHECK_EQ(op_await(rank, &op), -ETIMEDOUT);
    gpu_stream_wait(stream);

    hold_for(rank, stream, buf, op_start(&op));
    job_barrier(rank);
    CHECK_EQ(op_await(rank, &op), -ECONNRESET);
    gpu_stream_wait(stream);

    struct fabctx_message send = {0, 2, 0, buf, LARGE, NULL, op_start(&op)};
    CHECK_OK(fabctx_stream_exchange(rank->ep, stream, &send, 1, NULL, 0));
    progress_for(rank, 10);
    CHECK(!gpu_stream_is_idle(stream));
    job_close(rank, 0);
    CHECK_EQ(op.event.status, -ECANCELED);
    gpu_stream_wait(stream);
}

/* The receiver has matched it, and is silent while the sender gives up. */
DEVICE_TEST(streams, a_send_that_gives_up_is_never_taken_for_data, .ranks = 2)
{
    skip_if_path_is_forced();
    CUstream stream = gpu_stream_create();
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    pass(rank, buf, LARGE, NULL);
    for (size_t len = LARGE; len <= HUGE; len += HUGE - LARGE) {
        struct op op;
        if (rank->id == 0) {
            struct fabctx_message send = {1, 1, 0, buf, len, NULL, op_start(&op)};
            CHECK_OK(fabctx_stream_exchange(rank->ep, stream, &send, 1, NULL, 0));
            /* Messages keep their order, so this one tells rank 1 that the first has arrived. */
            send_now(rank, 1, 2, NULL, 0);
        } else {
            recv_now(rank, 2, NULL, 0);
        }
        job_barrier(rank);
        job_barrier_with(NULL, NULL);
        if (rank->id == 1) {
            post_half(rank, 1, buf, len, NULL, &op);
            progress_for(rank, 5);
        }
        job_barrier_with(NULL, NULL);
        if (rank->id == 0) {
            progress_for(rank, 20);
            CHECK_OK(fabctx_cancel(rank->ep, &op.req));
            CHECK_EQ(op_await(rank, &op), -ECANCELED);
            gpu_stream_wait(stream);
        }
        job_barrier_with(NULL, NULL);
        CHECK(rank->id == 0 || op_await(rank, &op) == -EIO);
        pass(rank, buf, len, NULL);
    }
}

DEVICE_TEST(streams, a_matched_receive_gives_up_on_a_silent_sender, .ranks = 2)
{
    skip_if_path_is_forced();
    CUstream stream = gpu_stream_create();
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    struct op op;
    pass(rank, buf, LARGE, NULL);
    if (rank->id == 0) {
        post_half(rank, 1, buf, LARGE, NULL, &op);
        send_now(rank, 1, 2, NULL, 0);
    } else {
        recv_now(rank, 2, NULL, 0);
    }
    job_barrier(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        hold_for(rank, stream, buf, op_start_timed(&op, 20));
        CHECK_EQ(op_await(rank, &op), -ETIMEDOUT);
        gpu_stream_wait(stream);
        gpu_fill(buf, LARGE, 5);
    }
    job_barrier_with(NULL, NULL);
    CHECK(rank->id == 1 || op_await(rank, &op) == 0 || op.event.status == -EIO);
    job_barrier(rank);
    CHECK(rank->id == 0 || gpu_holds(buf, LARGE, 5));
    pass(rank, buf, LARGE, NULL);
}

DEVICE_TEST(streams, a_pause_after_a_cancel_loses_no_message, .ranks = 2)
{
    skip_if_path_is_forced();
    CUstream stream = gpu_stream_create();
    char *buf = filled(GPU_PLAIN, LARGE, rank->id ? 0 : 1);
    struct op op;
    if (rank->id == 0) {
        send_now(rank, 1, 1, buf, 8);
        send_now(rank, 1, 2, NULL, 0);
        return;
    }
    recv_now(rank, 2, NULL, 0);
    struct gate gate = gate_on(stream);
    hold_for(rank, stream, buf, op_start(&op));
    CHECK_OK(fabctx_cancel(rank->ep, &op.req));
    usleep(20000);
    progress_for(rank, 20);
    gate_open(gate);
    /* A provider may cancel it all the same, and then the message is still there. */
    if (op_await(rank, &op)) {
        hold_for(rank, stream, buf, op_start_timed(&op, 5000));
        CHECK_EQ(op_await(rank, &op), 0);
    }
    CHECK(gpu_holds(buf, 8, 1));
}

DEVICE_TEST(streams, bad_calls_post_nothing, .ranks = 1)
{
    skip_if_path_is_forced();
    struct fabctx_ep *ep = rank->ep;
    CUstream stream = gpu_stream_create();
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    struct op ops[FABCTX_STREAM_DEPTH + 1];
    struct fabctx_message good = {0, 1, 0, buf, 8, NULL, op_start(&ops[0])};
    struct fabctx_message bad = {5, 1, 0, buf, 8, NULL, op_start(&ops[1])};
    gpu_stream_capture(stream, true);
    CHECK_ERROR(fabctx_stream_send(ep, stream, 0, 1, buf, 8, NULL, good.req), -EINVAL, "graph");
    CHECK_ERROR(fabctx_stream_exchange(ep, stream, NULL, 0, &good, 1), -EINVAL, "graph");
    gpu_stream_capture(stream, false);
    CHECK_ERROR(fabctx_stream_send(ep, NULL, 0, 1, buf, 8, NULL, good.req), -EINVAL, "context");
    CHECK_ERROR(fabctx_stream_exchange(ep, stream, &bad, 1, &good, 1), -ENOENT, "no peer 5");
    CHECK_ERROR(fabctx_stream_exchange(ep, stream, &good, 1, &good, 1), -EBUSY, "in flight");
    CHECK_ERROR(fabctx_stream_exchange(ep, stream, NULL, 1, &good, 1), -EINVAL, "NULL");
    CHECK_ERROR(fabctx_stream_exchange(ep, stream, &good, 1, &good, FABCTX_EXCHANGE_MAX), -EINVAL,
                "too many");
    CHECK_OK(fabctx_stream_exchange(ep, stream, NULL, 0, NULL, 0));
    progress_for(rank, 5);
    CHECK(gpu_stream_is_idle(stream) && !ops[0].completions);

    for (size_t i = 0; i < FABCTX_STREAM_DEPTH; i++)
        hold_for(rank, stream, buf, op_start(&ops[i]));
    CHECK_ERROR(
        fabctx_stream_recv(ep, stream, 0, 1, 0, buf, 8, NULL, op_start(&ops[FABCTX_STREAM_DEPTH])),
        -ENOBUFS, "make progress");
    job_close(rank, 0);
    gpu_stream_wait(stream);
}
