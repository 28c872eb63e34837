/* The choice of a path, the caps on memory, and what only a trim frees. */
#include "transfer/fixture.h"

#include <pthread.h>

static void check_paths(struct rank *rank, uint64_t ipc, uint64_t staged)
{
    struct fabctx_device_counters counters = device_counters(rank);
    CHECK_EQ(rank->id ? counters.received_ipc : counters.sent_ipc, ipc);
    CHECK_EQ(rank->id ? counters.received_staged : counters.sent_staged, staged);
}

DEVICE_TEST(paths, only_long_registered_messages_are_mapped, .ranks = 2)
{
    char *buf = filled(GPU_PLAIN, 4 * MIB, 0), *pool = filled(GPU_POOL, 2 * MIB, 0);
    struct fabctx_mem *mem = registered(rank, buf, 4 * MIB);
    struct fabctx_mem *pool_mem = registered(rank, pool, 2 * MIB);
    pass(rank, buf, 2 * MIB, NULL);
    pass(rank, buf, SMALL, mem);
    pass(rank, buf, 200 * KIB, mem);
    pass(rank, pool, 2 * MIB, pool_mem);
    check_paths(rank, 0, 4);
    pass(rank, buf, 2 * MIB, mem);
    pass(rank, buf + (rank->id ? 1001 : MIB), 3 * MIB, mem);
    check_paths(rank, 2, 4);
    CHECK_EQ(device_counters(rank).ipc_mappings, rank->id);

    CHECK_OK(fabctx_ep_trim(rank->ep));
    struct fabctx_device_counters counters = device_counters(rank);
    CHECK(!counters.ipc_mappings && !counters.ipc_bytes && !counters.pinned_bytes);
    pass(rank, buf, 2 * MIB, mem);
    pass(rank, buf, SMALL, mem);
    check_paths(rank, 3, 5);
    fabctx_mem_release(mem);
    fabctx_mem_release(pool_mem);
}

DEVICE_TEST(paths, ipc_can_be_forced, .configure = force_ipc)
{
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    struct fabctx_mem *mem = registered(rank, buf, LARGE);
    struct op op;
    CHECK_ERROR(fabctx_send(rank->ep, rank->other, 1, buf, 8, NULL, op_start(&op)), -EOPNOTSUPP,
                "not registered");
    pass(rank, buf, 8, mem);
    pass(rank, buf, LARGE, mem);
    check_paths(rank, 2, 0);
    fabctx_mem_release(mem);
}

DEVICE_TEST(paths, staging_can_be_forced, .configure = force_staged)
{
    char *buf = filled(GPU_PLAIN, 3 * MIB, 0);
    struct fabctx_mem *mem = registered(rank, buf, 3 * MIB);
    pass(rank, buf, 3 * MIB, mem);
    check_paths(rank, 0, 1);
    fabctx_mem_release(mem);
}

static void cap_mappings(struct fabctx_ep_opts *opts)
{
    opts->ipc_memory = 5 * MIB;
}

DEVICE_TEST(paths, past_the_cap_on_mappings_messages_are_staged, .configure = cap_mappings)
{
    for (int i = 0; i < 3; i++) {
        char *buf = filled(GPU_PLAIN, 2 * MIB, 0);
        struct fabctx_mem *mem = registered(rank, buf, 2 * MIB);
        pass(rank, buf, 2 * MIB, mem);
        fabctx_mem_release(mem);
    }
    check_paths(rank, 2, 1);
    CHECK_EQ(device_counters(rank).ipc_fallbacks, rank->id);
}

/* A bug that another library had: Open MPI's issue 11125. */
DEVICE_TEST(paths, a_freed_address_that_comes_back_has_fresh_data, .ranks = 2)
{
    for (int i = 0; i < 4; i++) {
        struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, 2 * MIB);
        struct fabctx_mem *mem = registered(rank, buffer.addr, buffer.len);
        pass(rank, buffer.addr, buffer.len, mem);
        fabctx_mem_release(mem);
        CHECK_OK(fabctx_ep_trim(rank->ep));
        job_barrier(rank);
        gpu_free(buffer);
    }
    check_paths(rank, 4, 0);
}

DEVICE_TEST(paths, the_cap_holds_for_a_huge_message, .configure = force_staged)
{
    size_t len = scaled(2048, 80) * MIB;
    pass(rank, gpu_alloc(GPU_PLAIN, len).addr, len, NULL);
    CHECK_EQ(device_counters(rank).pinned_bytes, 64 * MIB);
    CHECK(!gpu_sim() || gpu_sim()->calls("cuMemHostAlloc") <= 2);
}

static void fill_and_drain(struct rank *rank, size_t count, size_t room, size_t len, bool backwards)
{
    struct op *ops = zeroed(count * sizeof(*ops));
    char *pool = filled(GPU_PLAIN, count * room, rank->id ? 0 : 6);
    char *copy = filled(GPU_HOST, count * room, 6), *got = filled(GPU_HOST, count * room, 0);
    if (rank->id == 0)
        job_barrier(rank);
    for (size_t i = 0; i < count; i++) {
        size_t at = backwards && rank->id == 0 ? count - 1 - i : i;
        post_half(rank, at, pool + at * room, rank->id ? room : len, NULL, &ops[at]);
    }
    if (rank->id == 1)
        job_barrier(rank);
    op_await_all(rank, ops, count);
    gpu_copy(got, pool, count * room);
    for (size_t i = 0; i < count; i++)
        CHECK(ops[i].event.len == len && memcmp(got + i * room, copy + i * room, len) == 0);
    free(ops);
}

DEVICE_TEST(paths, the_cap_holds_for_1000_posted_receives, .ranks = 2)
{
    fill_and_drain(rank, 1000, 66000, scaled(66000, 5000), false);
    struct fabctx_device_counters counters = device_counters(rank);
    CHECK_EQ(counters.pinned_bytes, 64 * MIB);
    CHECK_EQ(counters.unpinned_receives > 0, rank->id);
}

DEVICE_TEST(paths, the_last_receive_matches_though_pinned_memory_is_used_up,
            .configure = least_pinned)
{
    fill_and_drain(rank, 100, 70000, 70000, true);
    fill_and_drain(rank, 100, 9000, 9000, true);
    CHECK_EQ(device_counters(rank).pinned_bytes, MIB);
}

DEVICE_TEST(paths, unmatched_sends_do_not_starve_a_later_one, .configure = least_pinned)
{
    enum {
        COUNT = 40,
        LEN = 60000
    };
    struct op ops[COUNT];
    char *buf = filled(GPU_PLAIN, LEN, rank->id ? 0 : 7);
    for (size_t i = 0; i < COUNT; i++) {
        post_half(rank, rank->id ? COUNT - 1 - i : i, buf, LEN, NULL, &ops[i]);
        CHECK(rank->id == 0 || (op_await(rank, &ops[i]) == 0 && gpu_holds(buf, LEN, 7)));
    }
    op_await_all(rank, ops, COUNT);
}

DEVICE_TEST(paths, chunks_pass_receives_that_fill_the_provider, .ranks = 2)
{
    enum {
        IDLE = 3000
    };
    struct op *idle = zeroed(IDLE * sizeof(*idle)), op;
    char *buf = filled(GPU_PLAIN, LARGE, rank->id ? 0 : 8);
    if (rank->id == 1) {
        post_half(rank, 1, buf, LARGE, NULL, &op);
        for (size_t i = 0; i < IDLE; i++)
            post_half(rank, 2, NULL, 0, NULL, &idle[i]);
    }
    job_barrier(rank);
    if (rank->id == 0)
        post_half(rank, 1, buf, LARGE, NULL, &op);
    CHECK_EQ(op_await(rank, &op), 0);
    CHECK(gpu_holds(buf, LARGE, 8));
    job_barrier(rank);
    job_close(rank, 0);
    free(idle);
}

struct worker {
    struct rank *rank;
    uint64_t tag;
    char *buf;
    struct fabctx_req req;
    int done;
};

static void worker_done(struct fabctx_req *req, const struct fabctx_event *event)
{
    CHECK_EQ(event->status, 0);
    __atomic_store_n(&fabctx_container_of(req, struct worker, req)->done, 1, __ATOMIC_RELEASE);
}

/* These threads have no CUDA context, as in NIXL's issue 2102. */
static void *run_worker(void *arg)
{
    static const struct fabctx_req_ops ops = {.complete = worker_done};
    struct worker *worker = arg;
    struct fabctx_ep *ep = worker->rank->ep;
    fabctx_req_init(&worker->req, &ops);
    for (uint64_t i = 0; i < 12; i++) {
        size_t len = i % 2 ? 300 * KIB : SMALL;
        bool sends = (uint64_t)worker->rank->id == worker->tag % 2;
        gpu_fill(worker->buf, len, sends ? worker->tag + 10 * i : 0);
        __atomic_store_n(&worker->done, 0, __ATOMIC_RELAXED);
        CHECK_OK(sends ? fabctx_send(ep, worker->rank->other, worker->tag, worker->buf, len, NULL,
                                     &worker->req)
                       : fabctx_recv(ep, FABCTX_PEER_ANY, worker->tag, 0, worker->buf, len, NULL,
                                     &worker->req));
        while (!__atomic_load_n(&worker->done, __ATOMIC_ACQUIRE))
            CHECK(fabctx_wait(ep, 100) >= 0);
        CHECK(gpu_holds(worker->buf, len, worker->tag + 10 * i) && gpu_current_context() == NULL);
    }
    return NULL;
}

JOB_TEST(paths, threads_share_an_endpoint,
         .features = FABCTX_DEVICE | FABCTX_THREADS | FABCTX_SLEEP)
{
    struct worker workers[3];
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++) {
        workers[i] = (struct worker){.rank = rank, .tag = i + 1, .buf = filled(GPU_PLAIN, MIB, 0)};
        CHECK_OK(pthread_create(&threads[i], NULL, run_worker, &workers[i]));
    }
    for (size_t i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}
