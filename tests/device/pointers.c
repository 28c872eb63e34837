/* What the back end makes of pointers. */
#include "fixture.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEN (3 * GPU_SEGMENT)

static const enum gpu_kind device_kinds[] = {GPU_PLAIN, GPU_POOL, GPU_SEGMENTS};

DEVICE_TEST(no_gpu_is_refused_with_the_remedy)
{
    const struct fcx_device *device;
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    ASSERT_FAILS(fcx_device_open(fcx_describe, &device), -EOPNOTSUPP, "CUDA_VISIBLE_DEVICES");
}

DEVICE_TEST(the_cpu_faults_on_device_memory)
{
    volatile char *addr = gpu_alloc(GPU_PLAIN, 64).addr;
    int status;
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        _exit(*addr);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

DEVICE_TEST(each_kind_is_told_apart)
{
    static const enum fcx_memory_kind expected[GPU_KINDS] = {FCX_MEMORY_DEVICE, FCX_MEMORY_DEVICE,
                                                             FCX_MEMORY_DEVICE, FCX_MEMORY_MANAGED,
                                                             FCX_MEMORY_PINNED, FCX_MEMORY_HOST};

    for (enum gpu_kind kind = 0; kind < GPU_KINDS; kind++) {
        const char *name = gpu_kind_name(kind);
        struct gpu_buffer buffer = gpu_alloc(kind, LEN);
        struct fcx_memory memory = classify(buffer.addr + 100, LEN - 200);
        cr_expect_eq(memory.kind, expected[kind], "%s", name);
        cr_expect_eq(memory.segmented, kind == GPU_SEGMENTS, "%s", name);
        cr_expect_eq(memory.ipc, kind == GPU_PLAIN, "%s", name);
        if (kind != GPU_HOST) {
            cr_expect(memory.base == buffer.addr && memory.size == LEN, "%s", name);
            cr_expect(open_device()->unchanged(&memory), "%s", name);
        }
        gpu_free(buffer);
    }
    cr_assert_null(gpu_current_context());
}

DEVICE_TEST(a_freed_pointer_and_an_overrun_are_errors)
{
    struct fcx_memory memory;
    for (size_t i = 0; i < 6; i++) {
        size_t len = i < 3 || device_kinds[i % 3] == GPU_SEGMENTS ? LEN : 1024;
        struct gpu_buffer buffer = gpu_alloc(device_kinds[i % 3], len);
        ASSERT_FAILS(open_device()->classify(buffer.addr + 1, len, &memory), -ERANGE, "past the");
        ASSERT_FAILS(open_device()->classify(buffer.addr, SIZE_MAX, &memory), -ERANGE, "past the");
        gpu_free(buffer);
        ASSERT_FAILS(open_device()->classify(buffer.addr, 8, &memory), -EFAULT, "freed");
    }
}

DEVICE_TEST(an_address_that_comes_back_is_other_memory)
{
    for (size_t i = 0; i < 3; i++) {
        struct gpu_buffer first = gpu_alloc(device_kinds[i], LEN);
        struct fcx_memory memory = classify(first.addr, LEN);
        gpu_free(first);
        cr_expect_not(open_device()->unchanged(&memory));
        struct gpu_buffer second = gpu_alloc(device_kinds[i], LEN);
        cr_expect_eq(second.addr, first.addr, "%s", gpu_kind_name(first.kind));
        cr_expect_not(open_device()->unchanged(&memory));
        gpu_free(second);
    }
}

DEVICE_TEST(a_new_segment_anywhere_in_a_range_is_noticed)
{
    struct gpu_buffer buffer = gpu_alloc(GPU_SEGMENTS, LEN);
    for (size_t index = 0; index < 3; index++) {
        struct fcx_memory whole = classify(buffer.addr, LEN), first = classify(buffer.addr, 8);
        gpu_remap_segment(buffer, index);
        cr_expect_not(open_device()->unchanged(&whole));
        cr_expect_eq(open_device()->unchanged(&first), index != 0);
    }
}

DEVICE_TEST(a_buffer_that_is_pinned_in_part_is_host_memory)
{
    static _Alignas(4096) char buffer[8192];
    ASSERT_OK(open_device()->pin(0, buffer, 4096));
    cr_expect_eq(classify(buffer, 4096).kind, FCX_MEMORY_PINNED);
    cr_expect_eq(classify(buffer, 8192).kind, FCX_MEMORY_HOST);
    open_device()->unpin(0, buffer);
    cr_expect_eq(classify(buffer, 4096).kind, FCX_MEMORY_HOST);
}

DEVICE_TEST(sync_memops_is_set_where_the_memory_takes_it)
{
    for (size_t i = 0; i < 3; i++) {
        struct gpu_buffer buffer = gpu_alloc(device_kinds[i], LEN);
        struct fcx_memory memory = classify(buffer.addr, LEN);
        if (buffer.kind == GPU_SEGMENTS) {
            ASSERT_FAILS(open_device()->sync_memops(&memory), -EOPNOTSUPP, "cudaDeviceSyncMemops");
            open_device()->sync_all_memops();
        }
        ASSERT_OK(open_device()->sync_memops(&memory));
        cr_expect_eq(gpu_has_sync_memops(buffer.addr), buffer.kind != GPU_SEGMENTS, "%s",
                     gpu_kind_name(buffer.kind));
    }
}

DEVICE_TEST(a_dmabuf_covers_whole_pages)
{
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, LEN), managed = gpu_alloc(GPU_MANAGED, 4096);
    struct fcx_memory memory = classify(managed.addr, 4096);
    size_t offset;

    cr_expect_eq(open_device()->dmabuf_export(&memory, managed.addr, 4096, &offset), -EOPNOTSUPP);
    memory = classify(buffer.addr, LEN);
    int fd = open_device()->dmabuf_export(&memory, buffer.addr + 100, 5000, &offset);
    if (fd == -EOPNOTSUPP && !gpu_sim())
        cr_skip_test("this driver exports no dma-buf");
    cr_assert_geq(fd, 0);
    cr_assert_eq(offset, 100);
    ASSERT_OK(close(fd));
}
