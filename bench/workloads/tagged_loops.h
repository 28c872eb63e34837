/* The tagged loops. A workload includes this and defines the three calls that are declared here.
 * They are inlined, so that contenders differ in those calls and in nothing else. */
#ifndef BENCH_TAGGED_LOOPS_H
#define BENCH_TAGGED_LOOPS_H

#include "harness/worker.h"
#include "workloads/buffers.h"
#include "workloads/stopwatch.h"

/* A slot holds one operation in flight: one for each message of a window, and one for its ack. */
#define SLOTS (WINDOW_MAX + 1)

enum {
    TAG_DATA = 1,
    TAG_ACK,
    TAG_SHIFTED /* all_to_all adds the distance between the ranks */
};

/* A post adds one if it will complete later, and poll_completions subtracts those that have. */
static size_t pending;

FCX_INLINE void post_send(enum style style, size_t slot, uint32_t to, uint64_t tag, const void *buf,
                          size_t len);
FCX_INLINE void post_recv(enum style style, size_t slot, uint64_t tag, void *buf, size_t len);
FCX_INLINE void poll_completions(enum style style);

FCX_INLINE void await_all(enum style style)
{
    for (unsigned spins = 0; pending; spin(&spins))
        poll_completions(style);
}

FCX_INLINE void send_window(enum style style, const struct task *task, uint32_t to, uint64_t tag,
                            uint64_t iteration)
{
    size_t size = task->size, window = task->window, stride = slot_bytes(size);
    const char *buf = buffers.out;
    if (task->verify)
        window_fill(task, iteration);
    for (size_t slot = 0; slot < window; slot++, buf += stride)
        post_send(style, slot, to, tag, buf, size);
}

FCX_INLINE void recv_window(enum style style, const struct task *task, uint64_t tag)
{
    size_t size = task->size, window = task->window, stride = slot_bytes(size);
    char *buf = buffers.in;
    for (size_t slot = 0; slot < window; slot++, buf += stride)
        post_recv(style, slot, tag, buf, size);
}

FCX_INLINE void await_window(enum style style, const struct task *task, uint32_t from,
                             uint64_t iteration)
{
    await_all(style);
    if (task->verify)
        window_check(task, from, iteration);
}

/* Each side posts its receive while its own message travels. */
FCX_INLINE uint64_t ping_pong(enum style style, const struct task *task)
{
    uint32_t peer = partner();
    bool leads = leads_pair();
    for (uint64_t iteration = 0; iteration < task->count; iteration++) {
        if (leads)
            send_window(style, task, peer, TAG_DATA, iteration);
        recv_window(style, task, TAG_DATA);
        await_window(style, task, peer, iteration);
        if (!leads)
            send_window(style, task, peer, TAG_DATA, iteration);
    }
    await_all(style);
    return leads ? task->count : 0;
}

/* The receiver acknowledges when the next window's receives are posted. */
FCX_INLINE uint64_t stream(enum style style, const struct task *task)
{
    uint32_t peer = partner();
    if (leads_pair()) {
        for (uint64_t iteration = 0; iteration <= task->count; iteration++) {
            post_recv(style, task->window, TAG_ACK, buffers.in + buffers.spare, 0);
            if (iteration)
                send_window(style, task, peer, TAG_DATA, iteration - 1);
            await_all(style);
        }
        return task->count * task->window;
    }
    for (uint64_t iteration = 0; iteration < task->count; iteration++) {
        recv_window(style, task, TAG_DATA);
        post_send(style, task->window, peer, TAG_ACK, buffers.out, 0);
        await_window(style, task, peer, iteration);
    }
    post_send(style, task->window, peer, TAG_ACK, buffers.out, 0);
    await_all(style);
    return 0;
}

/* A window to each other rank in turn; a lone rank sends to itself. */
FCX_INLINE uint64_t all_to_all(enum style style, const struct task *task)
{
    uint32_t ranks = self.ranks, shifts = ranks > 1 ? ranks - 1 : 1;
    for (uint64_t iteration = 0; iteration < task->count; iteration++) {
        for (uint32_t shift = 1; shift <= shifts; shift++) {
            recv_window(style, task, TAG_SHIFTED + shift);
            send_window(style, task, (self.rank + shift) % ranks, TAG_SHIFTED + shift, iteration);
            await_window(style, task, (self.rank + ranks - shift) % ranks, iteration);
        }
    }
    return task->count * shifts * task->window;
}

FCX_INLINE uint64_t tagged_loop(enum style style, const struct task *task)
{
    switch (task->test) {
    case TEST_PING_PONG:
        return ping_pong(style, task);
    case TEST_STREAM:
        return stream(style, task);
    case TEST_ALL_TO_ALL:
        return all_to_all(style, task);
    case TEST_SELF: /* a send and a receive are an operation each */
        return 2 * all_to_all(style, task);
    default:
        fatal("the workload has no test %d", task->test);
    }
}

#endif
