/* Puts and gets that the target's library carries out. tests/memory has the kinds of memory. */
#include "transfer/fixture.h"

#define ACCESS_TEST(name, ...)                                                                     \
    JOB_TEST(access, name, .features = FABCTX_DEVICE | FABCTX_SOURCE | FABCTX_RMA, __VA_ARGS__)
#define BOTH (FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE)
#define MARGIN 64

/* A range on rank 1's GPU, between two margins. No provider takes managed memory. */
struct target {
    char *range;
    struct fabctx_mem *mem;
    struct fabctx_remote *remote;
};

static struct target open_target(struct rank *rank, size_t len, unsigned access)
{
    char mine[FABCTX_KEY_MAX], key[sizeof(mine)];
    enum gpu_kind kind = getenv("FABCTX_TEST_DIRECT") ? GPU_MANAGED : GPU_PLAIN;
    struct target target = {.range = filled(kind, MARGIN + len + MARGIN, 1) + MARGIN};
    gpu_fill(target.range + len, MARGIN, 2);
    target.mem = must_register(fabctx_ep_domain(rank->ep), target.range, len, access);
    if (info_of(target.mem).path != FABCTX_MEM_STAGED)
        job_skip("this build of the provider takes GPU memory directly");
    CHECK_OK(fabctx_mem_export(target.mem, mine, &(size_t){sizeof(mine)}));
    job_exchange(rank, mine, 1, key, sizeof(key));
    CHECK_OK(fabctx_remote_import(rank->ep, 1, key, sizeof(key), &target.remote));
    return target;
}

static void close_target(struct rank *rank, struct target *target)
{
    job_barrier(rank);
    fabctx_remote_release(target->remote);
    fabctx_mem_release(target->mem);
}

ACCESS_TEST(puts_of_many_ranks_are_there_after_a_flush, .ranks = 4)
{
    struct target target = open_target(rank, 4 * LARGE, BOTH);
    char *buf = filled(rank->id % 2 ? GPU_HOST : GPU_POOL, LARGE, (uint64_t)rank->id);
    struct op ops[2];
    CHECK_OK(fabctx_put(rank->ep, target.remote, (size_t)rank->id * LARGE, buf, LARGE, NULL,
                        op_start(&ops[0])));
    CHECK_OK(fabctx_flush(rank->ep, 1, op_start(&ops[1])));
    CHECK_OK(op_await(rank, &ops[1]));
    job_barrier(rank);
    for (size_t i = 0; i < 4 && rank->id == 1; i++)
        CHECK(gpu_holds(target.range + i * LARGE, LARGE, i));
    CHECK(gpu_holds(target.range - MARGIN, MARGIN, 1));
    CHECK(gpu_holds(target.range + 4 * LARGE, MARGIN, 2));
    CHECK_OK(op_await(rank, &ops[0]));
    CHECK_OK(fabctx_get(rank->ep, target.remote, rank->other * LARGE, buf, LARGE, NULL,
                        op_start(&ops[0])));
    CHECK(op_await(rank, &ops[0]) == 0 && gpu_holds(buf, LARGE, rank->other));
    CHECK_EQ(device_counters(rank).staged_accesses, 2);
    close_target(rank, &target);
}

ACCESS_TEST(a_notification_follows_its_data, .ranks = 2)
{
    static const size_t lens[] = {0, 1, SMALL, LARGE, HUGE};
    struct target target = open_target(rank, HUGE, FABCTX_MEM_REMOTE_WRITE);
    for (size_t i = 0; i < FCX_COUNT(lens); i++) {
        struct op op;
        if (rank->id == 0) {
            CHECK_OK(fabctx_put_notify(rank->ep, target.remote, 0, filled(GPU_PLAIN, lens[i], i),
                                       lens[i], NULL, i, op_start(&op)));
            CHECK(op_await(rank, &op) == 0 && op.event.len == lens[i]);
        } else {
            CHECK(recv_now(rank, i, NULL, 0).source == 0 && gpu_holds(target.range, lens[i], i));
        }
        job_barrier(rank);
    }
    close_target(rank, &target);
}

ACCESS_TEST(a_key_keeps_its_range_its_rights_and_its_end, .ranks = 2)
{
    struct target target = open_target(rank, LARGE, FABCTX_MEM_REMOTE_WRITE);
    struct fabctx_remote *remote = target.remote;
    char *buf = filled(GPU_PLAIN, LARGE, 3);
    struct op op;
    CHECK_EQ(fabctx_put(rank->ep, remote, 1, buf, LARGE, NULL, op_start(&op)), -ERANGE);
    CHECK_EQ(fabctx_get(rank->ep, remote, 0, buf, 8, NULL, op_start(&op)), -EACCES);
    if (rank->id == 1)
        fabctx_mem_release(target.mem);
    job_barrier(rank);
    CHECK_OK(fabctx_put(rank->ep, remote, 0, buf, LARGE, NULL, op_start(&op)));
    CHECK_EQ(op_await(rank, &op), -EACCES);
    CHECK(gpu_holds(target.range - MARGIN, MARGIN + LARGE, 1));
    pass(rank, buf, LARGE, NULL);
    target.mem = rank->id == 1 ? NULL : target.mem;
    close_target(rank, &target);
}

JOB_TEST(access, atomics_are_refused, .features = FABCTX_DEVICE | FABCTX_ATOMIC)
{
    struct target target = open_target(rank, 8, BOTH);
    struct op op;
    CHECK_ERROR(fabctx_atomic64(rank->ep, target.remote, 0, FABCTX_ADD, 1, 0, NULL, op_start(&op)),
                -EOPNOTSUPP, "GPU");
    close_target(rank, &target);
}

ACCESS_TEST(a_dead_target_fails_what_waits_for_it, .ranks = 2)
{
    struct target target = open_target(rank, LARGE, BOTH);
    char *buf = filled(GPU_PLAIN, 2 * LARGE, 3);
    struct op ops[3];
    greet(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 0) {
        CHECK_OK(fabctx_put(rank->ep, target.remote, 0, buf, LARGE, NULL, op_start(&ops[0])));
        CHECK_OK(
            fabctx_get(rank->ep, target.remote, 0, buf + LARGE, LARGE, NULL, op_start(&ops[1])));
        CHECK_OK(fabctx_flush(rank->ep, 1, op_start(&ops[2])));
        progress_for(rank, 20);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        job_die();
    for (size_t i = 0; i < FCX_COUNT(ops); i++)
        CHECK_EQ(op_await(rank, &ops[i]), -ECONNRESET);
    close_target(rank, &target);
}
