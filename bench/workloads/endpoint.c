/* The loops on a fabctx endpoint. */
#include "workloads/comm.h"
#include "workloads/jacobi_loops.h"
#include "workloads/rma_loops.h"
#include "workloads/threads.h"

#include <errno.h>

/* The Jacobi steps that the host queues before the GPU has run them. */
#define STEPS_AHEAD 4
/* An idle wait that returns before this part of its time has passed is an error. */
#define IDLE_MIN_FRACTION 0.9

static struct fabctx_req sends[SLOTS], recvs[SLOTS];
static struct fabctx_remote *target;
static struct fabctx_mem *out_mem, *in_mem; /* during STYLE_REGISTERED */

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req;
    must(event->status);
    pending--;
}

FCX_INLINE void poll_completions(enum style style)
{
    (void)style;
    must(fabctx_progress(comm.ep));
}

FCX_INLINE void posted(int status)
{
    must(status);
    pending++;
}

FCX_INLINE void post_send(enum style style, size_t slot, uint32_t to, uint64_t tag, const void *buf,
                          size_t len)
{
    if (style != STYLE_INJECT) {
        struct fabctx_mem *mem = style == STYLE_REGISTERED ? out_mem : NULL;
        posted(fabctx_send(comm.ep, to, tag, buf, len, mem, &sends[slot]));
        return;
    }
    int status;
    for (unsigned spins = 0; (status = fabctx_inject(comm.ep, to, tag, buf, len)) == -EAGAIN;
         spin(&spins))
        poll_completions(style);
    must(status);
}

FCX_INLINE void post_recv(enum style style, size_t slot, uint64_t tag, void *buf, size_t len)
{
    struct fabctx_mem *mem = style == STYLE_REGISTERED ? in_mem : NULL;
    posted(fabctx_recv(comm.ep, FABCTX_PEER_ANY, tag, 0, buf, len, mem, &recvs[slot]));
}

FCX_INLINE void post_put(enum style style, size_t slot, size_t offset, const void *buf, size_t len)
{
    (void)style;
    posted(fabctx_put(comm.ep, target, offset, buf, len, NULL, &sends[slot]));
}

FCX_INLINE void post_get(size_t slot, size_t offset, void *buf, size_t len)
{
    posted(fabctx_get(comm.ep, target, offset, buf, len, NULL, &sends[slot]));
}

FCX_INLINE void post_fetch_add(size_t offset, const uint64_t *operand, uint64_t *old)
{
    posted(fabctx_atomic64(comm.ep, target, offset, FABCTX_FETCH_ADD, *operand, 0, old, sends));
}

FCX_INLINE void post_flush(void)
{
    posted(fabctx_flush(comm.ep, partner(), sends));
}

static uint64_t jacobi_in_stream_order(const struct task *task)
{
    jacobi_begin(task);
    for (uint64_t iteration = 0; iteration < task->count; iteration++) {
        for (unsigned spins = 0; pending > 2 * (STEPS_AHEAD - 1); spin(&spins))
            poll_completions(task->style);
        struct halo halo = jacobi_sweep(task, iteration);
        struct fabctx_message send = {.peer = partner(),
                                      .tag = TAG_DATA,
                                      .buf = (void *)halo.edge,
                                      .len = task->size,
                                      .req = &sends[iteration % SLOTS]};
        struct fabctx_message recv = {.peer = FABCTX_PEER_ANY,
                                      .tag = TAG_DATA,
                                      .buf = halo.ghost,
                                      .len = task->size,
                                      .req = &recvs[iteration % SLOTS]};
        must(fabctx_stream_exchange(comm.ep, cuda_stream(), &send, 1, &recv, 1));
        pending += 2;
    }
    await_all(task->style);
    cuda_synchronize();
    jacobi_check(task);
    return leads_pair() ? task->count : 0;
}

static uint64_t gpu_loop(const struct task *task)
{
    if (task->test != TEST_JACOBI)
        return tagged_loop(STYLE_REGISTERED, task);
    return task->style == STYLE_STREAM_ORDER && buffers.on_gpu ? jacobi_in_stream_order(task)
                                                               : jacobi_synchronised(task);
}

static void run_registered(const struct task *task, struct result *result)
{
    struct fabctx_domain *domain = fabctx_ep_domain(comm.ep);
    must(fabctx_mem_register(domain, buffers.out, buffers.len, 0, &out_mem));
    must(fabctx_mem_register(domain, buffers.in, buffers.len, 0, &in_mem));
    stopwatch_run(gpu_loop, task, result);
    fabctx_mem_release(out_mem);
    fabctx_mem_release(in_mem);
}

static uint64_t loop(const struct task *task)
{
    if (is_one_sided(task))
        return rma_loop(STYLE_SEND, task);
    return task->style == STYLE_INJECT ? tagged_loop(STYLE_INJECT, task)
                                       : tagged_loop(STYLE_SEND, task);
}

/* Waits `count` ms while no message is sent, then checks that a message still ends a wait. */
static void idle(const struct task *task, struct result *result)
{
    post_recv(STYLE_SEND, 0, TAG_DATA, buffers.in, 0);
    worker_barrier();
    int64_t start = fcx_now(), used = fcx_read_clock(CLOCK_PROCESS_CPUTIME_ID);
    must(fabctx_wait(comm.ep, (int)task->count));
    used = fcx_read_clock(CLOCK_PROCESS_CPUTIME_ID) - used;
    result->seconds = seconds_since(start);
    result->values[IDLE_CPU_FRACTION] = (double)used / FCX_SECOND / result->seconds;
    if (result->seconds < IDLE_MIN_FRACTION * (double)task->count / MS_PER_SECOND)
        fatal("an idle wait of %d ms ended after %.3f s", (int)task->count, result->seconds);

    worker_barrier();
    post_send(STYLE_SEND, 0, partner(), TAG_DATA, buffers.out, 0);
    while (pending)
        must(fabctx_wait(comm.ep, -1));
    worker_barrier();
}

static bool thread_send(struct thread_op *op, uint32_t to, uint64_t tag, const void *buf,
                        size_t len)
{
    return !must(fabctx_send(comm.ep, to, tag, buf, len, NULL, &op->req));
}

static bool thread_recv(struct thread_op *op, uint64_t tag, void *buf, size_t len)
{
    return !must(fabctx_recv(comm.ep, FABCTX_PEER_ANY, tag, 0, buf, len, NULL, &op->req));
}

static void run_beside_kernel(const struct task *task, struct result *result)
{
    cuda_begin_kernel();
    stopwatch_run(loop, task, result);
    worker_barrier();
    cuda_end_kernel();
}

static void run(const struct task *task, struct result *result)
{
    if (task->beside_kernels)
        run_beside_kernel(task, result);
    else if (task->test == TEST_THREADS)
        threads_run(&(struct thread_calls){thread_send, thread_recv, comm_progress}, task, result);
    else if (task->test == TEST_IDLE)
        idle(task, result);
    else if (task->style == STYLE_REGISTERED)
        run_registered(task, result);
    else
        stopwatch_run(task->test == TEST_JACOBI ? gpu_loop : loop, task, result);
}

static void open_workload(void)
{
    static const struct fabctx_req_ops ops = {.name = "bench", .complete = completed};
    for (size_t slot = 0; slot < SLOTS; slot++) {
        fabctx_req_init(&sends[slot], &ops);
        fabctx_req_init(&recvs[slot], &ops);
    }
    comm_open();
    target = comm.remotes ? comm.remotes[partner()] : NULL;
}

const struct workload endpoint_workload = {.name = "fabctx",
                                           .open = open_workload,
                                           .run = run,
                                           .progress = comm_progress,
                                           .close = comm_close};
