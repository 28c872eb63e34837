/* The back end's copies, words and IPC. */
#include "fixture.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEN ((size_t)5 << 20)

/* Every call of the data path, on a buffer that exists already. */
static void round_trip(struct gpu_buffer buffer)
{
    static const size_t sizes[] = {1, 8, 4097, 32767, 32768, LEN - 3};
    const struct fcx_device *device = open_device();
    struct fcx_stream stream;
    char *out, *in;

    ASSERT_OK(device->stream_create(device->default_gpu(), &stream));
    ASSERT_OK(device->pinned_alloc(0, LEN, (void **)&out));
    ASSERT_OK(device->pinned_alloc(0, LEN, (void **)&in));
    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        gpu_fill(out, sizes[i], i);
        memset(in, 0, sizes[i]);
        ASSERT_OK(device->copy(&stream, buffer.addr + 3, out, sizes[i], FCX_FROM_HOST));
        ASSERT_OK(device->copy(&stream, in, buffer.addr + 3, sizes[i], FCX_TO_HOST));
        finish_stream(&stream);
        cr_assert(gpu_holds(buffer.addr + 3, sizes[i], i), "%s", gpu_kind_name(buffer.kind));
        cr_assert_eq(memcmp(in, out, sizes[i]), 0);
    }
    device->stream_destroy(&stream);
}

DEVICE_TEST(copies_reach_each_kind_and_leave_no_context)
{
    for (enum gpu_kind kind = 0; kind <= GPU_MANAGED; kind++)
        round_trip(gpu_alloc(kind, LEN));
    cr_assert_null(gpu_current_context());
}

DEVICE_TEST(the_callers_context_stays_current)
{
    gpu_enter();
    CUcontext before = gpu_current_context();
    round_trip(gpu_alloc(GPU_PLAIN, LEN));
    cr_assert_eq(gpu_current_context(), before);
}

DEVICE_TEST(nothing_on_the_data_path_waits_for_a_resident_kernel)
{
    const struct fcx_device *device = open_device();
    struct gpu_buffer buffers[] = {gpu_alloc(GPU_PLAIN, LEN), gpu_alloc(GPU_POOL, LEN),
                                   gpu_alloc(GPU_SEGMENTS, LEN)};
    CUstream streams[] = {NULL, gpu_stream_create()};

    device->sync_all_memops();
    for (size_t i = 0; i < 6; i++) {
        struct gpu_buffer buffer = buffers[i % 3];
        size_t offset;
        gpu_resident_begin(streams[i / 3]);
        struct fcx_memory memory = classify(buffer.addr, LEN);
        ASSERT_OK(device->sync_memops(&memory));
        ASSERT_OK(device->flush_writes(memory.gpu));
        int fd = device->dmabuf_export(&memory, buffer.addr, LEN, &offset);
        if (fd >= 0)
            close(fd);
        round_trip(buffer);
        cr_assert(gpu_resident_end(), "%s", gpu_kind_name(buffer.kind));
    }
}

DEVICE_TEST(the_simulation_catches_a_call_that_would_stall)
{
    int status;
    if (getenv("FABCTX_TEST_GPU"))
        cr_skip_test("this tests the simulated device");
    pid_t child = fork();
    if (child == 0) {
        struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, 8);
        signal(SIGABRT, SIG_DFL);
        close(STDERR_FILENO);
        gpu_resident_begin(NULL);
        gpu_free(buffer);
        _exit(0);
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

DEVICE_TEST(a_word_holds_a_stream_and_another_reports_its_end)
{
    const struct fcx_device *device = open_device();
    struct gpu_buffer from = gpu_alloc(GPU_PLAIN, LEN), to = gpu_alloc(GPU_PLAIN, LEN);
    uint32_t *words = (uint32_t *)gpu_alloc(GPU_PINNED, 8).addr;
    uint32_t *on_gpu = classify(words, 8).gpu_address;
    struct fcx_stream stream;
    struct fcx_event event;

    gpu_fill(from.addr, LEN, 1);
    words[0] = UINT32_MAX;
    words[1] = 0;
    ASSERT_OK(device->stream_borrow(gpu_stream_create(), &stream));
    ASSERT_OK(device->event_create(&stream, &event));
    ASSERT_OK(device->await_word(&stream, &on_gpu[0], 1));
    ASSERT_OK(device->copy(&stream, to.addr, from.addr, LEN, FCX_ON_DEVICE));
    ASSERT_OK(device->write_word(&stream, &on_gpu[1], 7));
    ASSERT_OK(device->event_record(&event, &stream));
    usleep(20000);
    cr_assert_eq(device->event_poll(&event), -EAGAIN);
    cr_assert_eq(__atomic_load_n(&words[1], __ATOMIC_ACQUIRE), 0);

    __atomic_store_n(&words[0], 2, __ATOMIC_RELEASE);
    while (__atomic_load_n(&words[1], __ATOMIC_ACQUIRE) != 7)
        sched_yield();
    cr_assert(gpu_holds(to.addr, LEN, 1));
}

DEVICE_TEST(a_capture_is_refused_and_survives_our_own_work)
{
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, 8), pinned = gpu_alloc(GPU_PINNED, 8);
    const struct fcx_device *device = open_device();
    CUstream captured = gpu_stream_create();
    struct fcx_stream stream;
    void *more;

    gpu_stream_capture(captured, true);
    ASSERT_FAILS(device->stream_borrow(captured, &stream), -EINVAL, "graph");
    ASSERT_OK(device->stream_create(0, &stream));
    ASSERT_OK(device->pinned_alloc(0, 4096, &more));
    ASSERT_OK(device->copy(&stream, buffer.addr, pinned.addr, 8, FCX_FROM_HOST));
    finish_stream(&stream);
    gpu_stream_capture(captured, false);
    ASSERT_OK(device->stream_borrow(captured, &stream));

    ASSERT_FAILS(device->stream_borrow(NULL, &stream), -EINVAL, "context");
    gpu_enter();
    ASSERT_OK(device->stream_borrow(NULL, &stream));
}

/* Returns 0 if the other process wrote to the buffer that this one exported. */
static int export_and_check(int link)
{
    const struct fcx_device *device;
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, LEN);
    struct fcx_ipc_handle handle;
    struct fcx_memory memory;
    char done;

    gpu_fill(buffer.addr, LEN, 1);
    return fcx_device_open(fcx_describe, &device) ||
           device->classify(buffer.addr + 9, 1, &memory) || device->ipc_export(&memory, &handle) ||
           write(link, &handle, sizeof(handle)) != sizeof(handle) || read(link, &done, 1) != 1 ||
           !gpu_holds(buffer.addr, LEN, 2);
}

DEVICE_TEST(another_process_reads_and_writes_exported_memory)
{
    struct fcx_ipc_handle handle;
    int link[2], status;
    void *mapped;

    ASSERT_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, link));
    pid_t child = fork();
    close(link[child ? 1 : 0]);
    if (child == 0)
        _exit(export_and_check(link[1]));
    cr_assert_eq(read(link[0], &handle, sizeof(handle)), sizeof(handle));
    ASSERT_OK(open_device()->ipc_open(0, &handle, &mapped));
    cr_assert(gpu_holds(mapped, LEN, 1));
    gpu_fill(mapped, LEN, 2);
    open_device()->ipc_close(0, mapped);
    cr_assert_eq(write(link[0], "", 1), 1);
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
}

DEVICE_TEST(calls_after_the_driver_has_shut_down_are_harmless)
{
    const struct fcx_device *device = open_device();
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, 8);
    struct fcx_memory memory = classify(buffer.addr, 8);
    struct fcx_stream stream;
    void *pinned;

    if (!gpu_sim())
        cr_skip_test("a real driver shuts down only during exit");
    ASSERT_OK(device->stream_create(0, &stream));
    ASSERT_OK(device->pinned_alloc(0, 8, &pinned));
    gpu_sim()->shut_down();
    ASSERT_FAILS(device->copy(&stream, pinned, buffer.addr, 8, FCX_TO_HOST), -ESHUTDOWN, "copy");
    cr_assert_not(device->unchanged(&memory));
    cr_assert_eq(classify(&memory, 8).kind, FCX_MEMORY_HOST);
    device->pinned_free(0, pinned);
    device->stream_destroy(&stream);
}
