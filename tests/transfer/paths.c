/* The choice of a path, the caps on memory, and what only a trim frees. */
#include "transfer/fixture.h"

#include "support/network.h"

#include <pthread.h>

DEVICE_TEST(paths, the_size_chooses_the_ring_for_every_allocator, .ranks = 2)
{
    skip_if_path_is_forced();
    static const enum gpu_kind kinds[] = {GPU_PLAIN, GPU_POOL, GPU_SEGMENTS, GPU_MANAGED};
    pass(rank, filled(GPU_PLAIN, 8, 0), 8, NULL);
    CHECK_PATHS(rank, .staged = 1);
    CHECK_EQ(device_counters(rank).pinned_bytes, 48 * MIB);
    for (size_t i = 0; i < FCX_COUNT(kinds); i++) {
        char *buf = filled(kinds[i], HUGE + 1, 0);
        pass(rank, buf, 4 * MIB, NULL);
        pass(rank, buf + 1, 64 * KIB + 1, NULL);
        pass(rank, buf, SMALL, NULL);
        CHECK_PATHS(rank, .pinned_ring = 3);
        CHECK_EQ(device_counters(rank).device_ring_bytes, i && !rank->id ? 128 * MIB : 0);
        pass(rank, buf + rank->id, HUGE, NULL);
        CHECK_PATHS(rank, .device_ring = 1);
    }
    pass(rank, filled(rank->id ? GPU_HOST : GPU_PLAIN, HUGE, 0), HUGE, NULL);
    CHECK_PATHS(rank, .pinned_ring = !rank->id);
    CHECK_EQ(device_counters(rank).ring_fallbacks, 0);
}

/* Sends it often enough that the next send may be mapped. */
static void warm_up(struct rank *rank, char *buf, struct fabctx_mem *mem)
{
    for (int i = 0; i < 3; i++)
        pass(rank, buf, HUGE, mem);
    CHECK_PATHS(rank, .device_ring = 3);
}

DEVICE_TEST(paths, only_registered_memory_that_is_sent_again_and_again_is_mapped, .ranks = 2)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, HUGE + MIB, 0), *pool = filled(GPU_POOL, HUGE, 0);
    struct fabctx_mem *mem = registered(rank, buf, HUGE + MIB);
    struct fabctx_mem *pool_mem = registered(rank, pool, HUGE);
    warm_up(rank, pool, pool_mem);
    warm_up(rank, buf, mem);
    pass(rank, pool, HUGE, pool_mem);
    pass(rank, buf, HUGE, NULL);
    pass(rank, buf, LARGE, mem);
    CHECK_PATHS(rank, .device_ring = 2, .pinned_ring = 1);
    pass(rank, buf, HUGE, mem);
    pass(rank, buf + (rank->id ? 1001 : MIB), HUGE, mem);
    CHECK_PATHS(rank, .ipc = 2);
    CHECK_EQ(device_counters(rank).ipc_mappings, 2 * rank->id);

    job_barrier(rank);
    CHECK_OK(fabctx_ep_trim(rank->ep));
    struct fabctx_device_counters counters = device_counters(rank);
    CHECK(!counters.ipc_mappings && !counters.ipc_bytes && !counters.pinned_bytes &&
          !counters.device_ring_bytes);
    pass(rank, buf, HUGE, mem);
    pass(rank, buf, HUGE, NULL);
    pass(rank, buf, SMALL, mem);
    CHECK_PATHS(rank, .ipc = 1, .device_ring = 1, .pinned_ring = 1);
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
    CHECK_PATHS(rank, .ipc = 2);
    fabctx_mem_release(mem);
}

DEVICE_TEST(paths, staging_can_be_forced, .configure = force_staged)
{
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    struct fabctx_mem *mem = registered(rank, buf, HUGE);
    pass(rank, buf, HUGE, mem);
    pass(rank, buf, SMALL, mem);
    CHECK_PATHS(rank, .staged = 2);
    fabctx_mem_release(mem);
}

static void cap_mappings(struct fabctx_ep_opts *opts)
{
    force_ipc(opts);
    opts->ipc_memory = 5 * MIB;
}

DEVICE_TEST(paths, past_the_cap_on_mappings_messages_take_the_pinned_ring,
            .configure = cap_mappings)
{
    for (int i = 0; i < 3; i++) {
        char *buf = filled(GPU_PLAIN, 2 * MIB, 0);
        struct fabctx_mem *mem = registered(rank, buf, 2 * MIB);
        pass(rank, buf, 2 * MIB, mem);
        fabctx_mem_release(mem);
    }
    CHECK_PATHS(rank, .ipc = 2, .pinned_ring = 1);
    CHECK_EQ(device_counters(rank).ipc_fallbacks > 0, rank->id);
}

/* A bug that another library had: Open MPI's issue 11125. */
DEVICE_TEST(paths, a_freed_address_that_comes_back_has_fresh_data, .configure = force_ipc)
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
    CHECK_PATHS(rank, .ipc = 4);
}

/* A peer's mapping keeps memory that its owner has freed. */
static void send_and_free(struct rank *rank, int rounds, int sends)
{
    size_t len = scaled(256 * MIB, HUGE);
    char *target = filled(GPU_PLAIN, rank->id ? len : 8, 0);
    job_barrier(rank);
    size_t free_before = gpu_free_bytes();
    job_barrier(rank);
    for (int round = 0; round < rounds; round++) {
        struct gpu_buffer tensor =
            rank->id ? (struct gpu_buffer){.addr = target} : gpu_alloc(GPU_PLAIN, 256 * MIB);
        struct fabctx_mem *mem = registered(rank, tensor.addr, len);
        for (int i = 0; i < sends; i++) {
            struct op op;
            post_half(rank, 1, tensor.addr, len, mem, &op);
            CHECK_OK(op_await(rank, &op));
        }
        fabctx_mem_release(mem);
        if (rank->id == 0)
            gpu_free(tensor);
    }
    job_barrier(rank);
    CHECK(device_counters(rank).ipc_bytes <= 512 * MIB);
    /* Other programs on the GPU would disturb this figure, so it is only shown. */
    if (rank->id == 0 && !gpu_sim())
        fprintf(stderr, "GPU memory missing after %d rounds: %lld MiB\n", rounds,
                ((long long)free_before - (long long)gpu_free_bytes()) / (long long)MIB);
}

DEVICE_TEST(paths, tensors_that_are_sent_once_and_freed_come_back, .ranks = 2)
{
    skip_if_path_is_forced();
    send_and_free(rank, (int)scaled(40, 6), 1);
    CHECK_PATHS(rank, .device_ring = scaled(40, 6));
}

DEVICE_TEST(paths, tensors_that_are_sent_often_and_freed_strand_little, .ranks = 2)
{
    skip_if_path_is_forced();
    send_and_free(rank, 6, 5);
    CHECK_PATHS(rank, .device_ring = 28, .ipc = 2);
}

static void move_to_another_host(struct fabctx_ep_opts *opts)
{
    if (!job_provider_is("tcp"))
        job_skip("only tcp reaches a process that seems to be on another host");
    if (opts->rank == 1)
        pose_as_another_host();
}

DEVICE_TEST(paths, between_hosts_the_provider_carries_them, .configure = move_to_another_host)
{
    skip_if_path_is_forced();
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    bool direct = getenv("FABCTX_TEST_DIRECT");
    pass(rank, buf, SMALL, NULL);
    pass(rank, buf, HUGE, NULL);
    CHECK_PATHS(rank, .staged = 2 - direct, .direct = direct);
    CHECK_EQ(device_counters(rank).ring_fallbacks, 0);
}

DEVICE_TEST(paths, the_cap_holds_for_a_huge_message, .configure = force_staged)
{
    size_t len = scaled(2048, 80) * MIB;
    pass(rank, gpu_alloc(GPU_PLAIN, len).addr, len, NULL);
    CHECK_EQ(device_counters(rank).pinned_bytes, 48 * MIB);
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
    CHECK(counters.pinned_bytes <= 64 * MIB);
}

DEVICE_TEST(paths, the_last_receive_matches_though_pinned_memory_is_used_up,
            .configure = least_pinned)
{
    fill_and_drain(rank, 100, 70000, 70000, true);
    fill_and_drain(rank, 100, 9000, 9000, true);
    CHECK(device_counters(rank).pinned_bytes <= MIB);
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
        CHECK(gpu_holds(worker->buf, len, worker->tag + 10 * i));
        CHECK(getenv("PSM2_CUDA") || gpu_current_context() == NULL);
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

/* It would crash on a GPU's pointer. */
DEVICE_TEST(paths, a_libpsm2_without_cuda_is_never_given_gpu_memory, .no_endpoint = true)
{
    if (!job_on_psm2() || getenv("PSM2_CUDA"))
        job_skip("it needs a libpsm2 that was built without CUDA");
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_DEVICE | FABCTX_SOURCE);
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    setenv("PSM2_CUDA", "1", 1);
    opts.device_path = FABCTX_PATH_DIRECT;
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EOPNOTSUPP, "built with CUDA");
    opts.device_path = FABCTX_PATH_AUTO;
    job_open(rank, &opts);
    struct fabctx_mem *mem = registered(rank, buf, LARGE);
    CHECK_EQ(info_of(mem).path, FABCTX_MEM_STAGED);
    fabctx_mem_release(mem);
}
