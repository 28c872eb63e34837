/* The cache, with GPU memory. The library's own buffers are in the counters too. */
#include "memory.h"
#include "support/shm_files.h"

#include <sys/wait.h>
#include <unistd.h>

#define LEN (2 * GPU_SEGMENT)

JOB_TEST(memory, without_a_gpu_only_the_feature_is_refused, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_DEVICE);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    unsetenv("PSM2_CUDA");
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EOPNOTSUPP, "NVIDIA GPU");
    opts.features = 0;
    job_open(rank, &opts);
}

MEMORY_TEST(released_gpu_memory_is_kept_until_it_is_freed, FABCTX_DEVICE)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    configure(domain, (struct fabctx_cache_opts){.grace_ms = -1});
    for (enum gpu_kind kind = 0; kind <= GPU_MANAGED; kind++) {
        struct gpu_buffer buffer = gpu_alloc(kind, LEN);
        struct fabctx_cache_counters before = counters_of(domain);
        touch(domain, buffer.addr, LEN, 0);
        struct fabctx_mem *mem = must_register(domain, buffer.addr + 8, LEN - 8, 0);
        CHECK_EQ(counters_of(domain).hits, before.hits + 1);
        CHECK_EQ(info_of(mem).gpu, 0);
        CHECK(kind == GPU_SEGMENTS || gpu_has_sync_memops(buffer.addr));
        fabctx_mem_release(mem);

        char *old = buffer.addr;
        gpu_free(buffer);
        buffer = gpu_alloc(kind, LEN);
        CHECK(buffer.addr == old);
        touch(domain, buffer.addr, LEN, 0);
        struct fabctx_cache_counters after = counters_of(domain);
        CHECK_EQ(after.hits, before.hits + 1);
        CHECK_EQ(after.stale, before.stale + 1);
        CHECK_EQ(after.entries, before.entries + 1);
        fabctx_domain_trim(domain);
        gpu_free(buffer);
    }
    /* A libpsm2 that takes GPU memory needs a context, and fabctx leaves it one. */
    CHECK_EQ(gpu_current_context() != NULL, job_on_psm2() && must_be_direct());
}

MEMORY_TEST(a_new_segment_ends_every_entry_that_touches_it, FABCTX_DEVICE)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    struct gpu_buffer buffer = gpu_alloc(GPU_SEGMENTS, LEN);
    configure(domain, (struct fabctx_cache_opts){.grace_ms = -1});
    touch(domain, buffer.addr, 8, 0);
    touch(domain, buffer.addr + GPU_SEGMENT + 8, 8, 0);
    touch(domain, buffer.addr + 8, GPU_SEGMENT, 0);
    gpu_remap_segment(buffer, 1);
    touch(domain, buffer.addr, LEN, 0);
    CHECK_EQ(counters_of(domain).stale, 2);
    CHECK_EQ(counters_of(domain).idle_entries, 2);
}

MEMORY_TEST(a_handle_outlives_segments_that_it_does_not_touch, FABCTX_DEVICE)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    struct gpu_buffer buffer = gpu_alloc(GPU_SEGMENTS, LEN);
    configure(domain, (struct fabctx_cache_opts){.grace_ms = -1});
    touch(domain, buffer.addr, LEN, 0);
    struct fabctx_mem *mem = must_register(domain, buffer.addr, PAGE, 0);
    gpu_remap_segment(buffer, 1);
    CHECK_OK(fabctx_mem_acquire(mem));
    fabctx_mem_release(mem);
}

MEMORY_TEST(pinned_memory_is_the_hosts_and_none_can_be_kept, FABCTX_DEVICE)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    struct fabctx_mem *mem = must_register(domain, gpu_alloc(GPU_PINNED, PAGE).addr, PAGE, 0);
    CHECK_EQ(info_of(mem).gpu, -1);
    CHECK_OK(fabctx_mem_acquire(mem));
    fabctx_mem_release(mem);
    touch(domain, gpu_alloc(GPU_PLAIN, PAGE).addr, PAGE, FABCTX_MEM_UNCACHED);
    configure(domain, (struct fabctx_cache_opts){.flags = FABCTX_CACHE_KEEP_NONE});
    touch(domain, gpu_alloc(GPU_PLAIN, PAGE).addr, PAGE, 0);
    CHECK_EQ(counters_of(domain).idle_entries, 0);
}

MEMORY_TEST(bad_gpu_pointers_are_refused_and_traffic_goes_on, FABCTX_DEVICE)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    struct fabctx_mem *mem, *other;
    struct op ops[2];
    char text[4] = "";

    for (enum gpu_kind kind = 0; kind <= GPU_SEGMENTS; kind++) {
        struct gpu_buffer buffer = gpu_alloc(kind, LEN);
        mem = must_register(domain, buffer.addr, LEN, 0);
        CHECK_ERROR(fabctx_mem_register(domain, buffer.addr + 1, LEN, 0, &other), -ERANGE, "past");
        gpu_free(buffer);
        CHECK_ERROR(fabctx_mem_register(domain, buffer.addr, 8, 0, &other), -EFAULT, "freed");
        CHECK_ERROR(fabctx_send(rank->ep, 0, 1, buffer.addr, 8, mem, op_start(ops)), -EFAULT,
                    "freed");
        CHECK_ERROR(fabctx_send(rank->ep, 0, 1, buffer.addr, 8, NULL, op_start(ops)), -EFAULT,
                    "freed");
        CHECK_ERROR(fabctx_mem_acquire(mem), -EFAULT, "freed");
        fabctx_mem_release(mem);
    }
    CHECK_EQ(counters_of(domain).idle_entries, 0);
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, text, 4, NULL, op_start(&ops[0])));
    CHECK_OK(fabctx_send(rank->ep, 0, 1, "abc", 4, NULL, op_start(&ops[1])));
    op_await_all(rank, ops, 2);
    CHECK(strcmp(text, "abc") == 0);
}

MEMORY_TEST(misses_and_evictions_finish_beside_a_resident_kernel, FABCTX_DEVICE | FABCTX_RMA)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    CUstream streams[] = {NULL, gpu_stream_create()};
    configure(domain, (struct fabctx_cache_opts){.max_entries = 1, .grace_ms = -1});

    for (size_t i = 0; i < 2; i++) {
        struct gpu_buffer buffers[GPU_MANAGED + 1];
        for (enum gpu_kind kind = 0; kind <= GPU_MANAGED; kind++)
            buffers[kind] = gpu_alloc(kind, LEN);
        gpu_resident_begin(streams[i]);
        for (enum gpu_kind kind = 0; kind <= GPU_MANAGED; kind++) {
            struct fabctx_mem *mem = must_register(domain, buffers[kind].addr, LEN, 0);
            CHECK_OK(fabctx_mem_acquire(mem));
            fabctx_mem_release(mem);
            progress_once(rank);
        }
        CHECK(gpu_resident_end());
    }
    CHECK_EQ(counters_of(domain).evicted, 7);
}

JOB_TEST(memory, exit_is_clean_in_any_order, .ranks = 1, .no_endpoint = true)
{
    static const char *const orders[] = {"atexit", "destructor", "never"};
    struct fabctx_ep_opts opts = job_options(rank, 0);
    char program[4096];
    snprintf(program, sizeof(program), "%s/tests/memory_exit", getenv("FABCTX_TEST_BUILD"));
    setenv("FABCTX_PROVIDER", opts.provider, 1);
    setenv("FABCTX_NIC", opts.nic ? opts.nic : "", 1);
    for (size_t i = 0; i < 3; i++) {
        int status;
        pid_t child = fork();
        if (child == 0)
            _exit(execl(program, program, orders[i], NULL));
        CHECK_EQ(waitpid(child, &status, 0), child);
        shm_files_remove(child);
        CHECK_EQ(status, 0);
    }
}
