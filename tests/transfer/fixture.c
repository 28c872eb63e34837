#include "transfer/fixture.h"

void skip_if_path_is_forced(void)
{
    if (getenv("FABCTX_DEVICE_PATH"))
        job_skip("it needs fabctx's own choice of a path");
}

void least_pinned(struct fabctx_ep_opts *opts)
{
    opts->pinned_memory = MIB;
}

void force_ipc(struct fabctx_ep_opts *opts)
{
    opts->device_path = FABCTX_PATH_IPC;
}

void force_staged(struct fabctx_ep_opts *opts)
{
    opts->device_path = FABCTX_PATH_STAGED;
}

void open_direct(struct rank *rank)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_DEVICE | FABCTX_SOURCE);
    struct fabctx_ep *probe;
    opts.device_path = FABCTX_PATH_DIRECT;
    int status = fabctx_ep_open(&opts, &probe);
    if (status) {
        CHECK(!getenv("FABCTX_TEST_DIRECT"));
        CHECK_ERROR(status, -EOPNOTSUPP, "takes no GPU memory");
        job_barrier(rank);
        job_skip("this build of the provider takes no GPU memory directly");
    }
    CHECK_OK(fabctx_ep_close(probe, 0));
    job_open(rank, &opts);
}

struct fabctx_device_counters device_counters(struct rank *rank)
{
    struct fabctx_device_counters counters = {.size = sizeof(counters)};
    CHECK_OK(fabctx_ep_device_counters(rank->ep, &counters));
    return counters;
}

void check_paths(const char *file, int line, struct rank *rank, struct paths expected)
{
    static struct paths before;
    struct fabctx_device_counters counters = device_counters(rank);
    struct paths now = {counters.sent_staged, counters.sent_pinned_ring, counters.sent_device_ring,
                        counters.sent_ipc, counters.sent_direct};
    if (rank->id)
        now = (struct paths){counters.received_staged, counters.received_pinned_ring,
                             counters.received_device_ring, counters.received_ipc,
                             counters.received_direct};
    now.staged -= now.pinned_ring + now.device_ring;
#define CHECK_PATH(path)                                                                           \
    job_check_equal(file, line, #path, (long long)(now.path - before.path),                        \
                    (long long)expected.path)
    CHECK_PATH(staged);
    CHECK_PATH(pinned_ring);
    CHECK_PATH(device_ring);
    CHECK_PATH(ipc);
    CHECK_PATH(direct);
    before = now;
}

char *filled(enum gpu_kind kind, size_t len, uint64_t seed)
{
    /* So that the leak checker finds host memory. */
    static char *volatile kept[256];
    static size_t count;
    char *buf = gpu_alloc(kind, len ? len : 1).addr;
    if (kind == GPU_HOST) {
        CHECK(count < FCX_COUNT(kept));
        kept[count++] = buf;
    }
    if (len)
        gpu_fill(buf, len, seed);
    return buf;
}

struct fabctx_mem *registered(struct rank *rank, void *buf, size_t len)
{
    return must_register(fabctx_ep_domain(rank->ep), buf, len, 0);
}

void post_half(struct rank *rank, uint64_t tag, void *buf, size_t len, struct fabctx_mem *mem,
               struct op *op)
{
    CHECK_OK(rank->id == 0 ? fabctx_send(rank->ep, 1, tag, buf, len, mem, op_start(op))
                           : fabctx_recv(rank->ep, 0, tag, 0, buf, len, mem, op_start(op)));
}

void pass(struct rank *rank, void *buf, size_t len, struct fabctx_mem *mem)
{
    static uint64_t seed = 1000;
    struct op op;
    seed++;
    gpu_fill(buf, len, rank->id == 0 ? seed : 0);
    post_half(rank, 99, buf, len, mem, &op);
    CHECK_EQ(op_await(rank, &op), 0);
    CHECK(op.event.len == len && op.event.buf == buf);
    CHECK(gpu_holds(buf, len, seed));
}

struct gate gate_on(CUstream stream)
{
    struct gate gate = {stream, (uint32_t *)gpu_alloc(GPU_PINNED, sizeof(uint32_t)).addr};
    *gate.word = 0;
    GPU_CHECK(gpu_enter()->cuStreamWaitValue32_v2(stream, (uintptr_t)gate.word, 1,
                                                  CU_STREAM_WAIT_VALUE_GEQ));
    gpu_leave();
    return gate;
}

void gate_open(struct gate gate)
{
    __atomic_store_n(gate.word, 1, __ATOMIC_RELEASE);
}

void copy_on(CUstream stream, void *to, const void *from, size_t len)
{
    GPU_CHECK(gpu_enter()->cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, len, stream));
    gpu_leave();
}

void await_stream(struct rank *rank, CUstream stream)
{
    while (!gpu_stream_is_idle(stream))
        progress_once(rank);
}
