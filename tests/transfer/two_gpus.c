/* The choice of a path when each rank has a GPU of its own. */
#include "transfer/fixture.h"

static void require_two_gpus(void)
{
    skip_if_path_is_forced();
    /* fabctx-strict, which supplies GPUDirect here, knows only one. */
    if (getenv("FABCTX_TEST_GPU") || getenv("FABCTX_TEST_DIRECT"))
        job_skip("it needs the two simulated GPUs");
}

static void take_own_gpu(struct fabctx_ep_opts *opts)
{
    require_two_gpus();
    gpu_select((int)opts->rank);
}

/* As a batch system does it: each process sees one GPU, and counts that as its first. */
static void hide_other_gpu(struct fabctx_ep_opts *opts)
{
    require_two_gpus();
    setenv("CUDA_VISIBLE_DEVICES", opts->rank ? "1" : "0", 1);
}

static void stay_on_the_gpus(struct rank *rank)
{
    char *buf = filled(GPU_PLAIN, LARGE, 0);
    struct fabctx_mem *mem = registered(rank, buf, LARGE);
    pass(rank, buf, 64 * KIB + 1, NULL);
    pass(rank, filled(GPU_SEGMENTS, 9 * MIB, 0), 9 * MIB, NULL);
    pass(rank, buf, 64 * KIB, NULL);
    CHECK_PATHS(rank, .device_ring = 2, .pinned_ring = 1);
    for (int i = 0; i < 4; i++)
        pass(rank, buf, LARGE, mem);
    CHECK_PATHS(rank, .device_ring = 3, .ipc = 1);
    fabctx_mem_release(mem);
}

DEVICE_TEST(two_gpus, with_peer_access_long_messages_stay_on_them, .configure = take_own_gpu)
{
    stay_on_the_gpus(rank);
}

DEVICE_TEST(two_gpus, a_hidden_gpu_is_not_taken_for_a_shared_one, .configure = hide_other_gpu)
{
    stay_on_the_gpus(rank);
}

static void go_through_the_host(struct rank *rank)
{
    char *buf = filled(GPU_PLAIN, HUGE, 0);
    struct fabctx_mem *mem = registered(rank, buf, HUGE);
    gpu_sim()->set_peer_access(false);
    for (int i = 0; i < 5; i++)
        pass(rank, buf, HUGE, mem);
    CHECK_PATHS(rank, .pinned_ring = 5);
    fabctx_mem_release(mem);
}

DEVICE_TEST(two_gpus, without_peer_access_they_take_the_pinned_ring, .configure = take_own_gpu)
{
    go_through_the_host(rank);
    struct fabctx_device_counters counters = device_counters(rank);
    CHECK(!counters.device_ring_bytes && !counters.ipc_fallbacks && !counters.ring_fallbacks);
}

DEVICE_TEST(two_gpus, a_hidden_gpu_without_peer_access_is_tried_once, .configure = hide_other_gpu)
{
    go_through_the_host(rank);
    CHECK_EQ(device_counters(rank).ipc_fallbacks, rank->id);
    CHECK_EQ(device_counters(rank).ring_fallbacks, rank->id ? 0 : 5);
}
