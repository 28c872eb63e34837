/* The active-message loops. As with tagged_loops.h, the workload that includes this defines the
 * calls that are declared here. */
#ifndef BENCH_AM_LOOPS_H
#define BENCH_AM_LOOPS_H

#include "harness/worker.h"
#include "workloads/buffers.h"
#include "workloads/stopwatch.h"

#include <stdlib.h>

/* A sender polls after this many messages even if none was refused, as a runtime would. */
#define AM_POLL_EVERY 4096

/* Returns once the message is taken and its buffer is free. */
FCX_INLINE void am_post(uint32_t to, const void *buf, size_t len);
FCX_INLINE void am_poll(void);

/* Never reset, because the next loop's messages can arrive before this loop has ended. */
static uint64_t am_handled, am_expected;

/* While verifying, else NULL: for each rank, how many messages were sent to it and handled from
 * it. */
static struct am_sequence {
    uint64_t sent, handled;
} * am_sequence;
static size_t am_verified_size;

/* The workload's handler calls this. `from` is used only while verifying. */
FCX_INLINE void am_arrived(uint32_t from, const void *payload, size_t len)
{
    am_handled++;
    if (fcx_likely(!am_sequence))
        return;
    if (len != am_verified_size || from >= self.ranks)
        fatal("an active message has %zu bytes from rank %u, not %zu", len, from, am_verified_size);
    pattern_check(payload, len, from, am_sequence[from].handled++);
}

FCX_INLINE void am_send_many(const struct task *task, uint32_t to, uint64_t count)
{
    char *buf = buffers.out;
    size_t size = task->size;
    if (!am_sequence) {
        for (uint64_t i = 0; i < count; i++)
            am_post(to, buf, size);
        return;
    }
    for (uint64_t i = 0; i < count; i++) {
        pattern_fill(buf, size, self.rank, am_sequence[to].sent++);
        am_post(to, buf, size);
    }
}

FCX_INLINE void am_await(uint64_t count)
{
    am_expected += count;
    for (unsigned spins = 0; am_handled < am_expected; spin(&spins))
        am_poll();
}

/* Sends a window to each of `peers` ranks from `first` on, `count` times over. */
FCX_INLINE uint64_t am_send_windows(const struct task *task, uint32_t first, uint32_t peers)
{
    uint64_t unpolled = 0;
    for (uint64_t iteration = 0; iteration < task->count; iteration++) {
        for (uint32_t i = 0; i < peers; i++)
            am_send_many(task, (first + i) % self.ranks, task->window);
        unpolled += task->window;
        if (unpolled >= AM_POLL_EVERY) {
            am_poll();
            unpolled = 0;
        }
    }
    return task->count * task->window * peers;
}

static uint64_t am_loop(const struct task *task)
{
    uint32_t peer = partner();
    bool leads = leads_pair();
    uint64_t sent = 0;
    if (task->test == TEST_PING_PONG) {
        for (uint64_t iteration = 0; iteration < task->count; iteration++) {
            if (!leads)
                am_await(1);
            am_send_many(task, peer, 1);
            if (leads)
                am_await(1);
        }
        sent = leads ? task->count : 0;
    } else if (task->test == TEST_ALL_TO_ALL) {
        sent = am_send_windows(task, self.rank + 1, self.ranks > 1 ? self.ranks - 1 : 1);
        am_await(sent);
    } else if (leads) {
        sent = am_send_windows(task, peer, 1);
        am_await(1);
    } else {
        am_await(task->count * task->window);
        am_send_many(task, peer, 1);
    }
    am_poll();
    return sent;
}

static inline void am_run(const struct task *task, struct result *result)
{
    am_sequence = task->verify ? allocate(self.ranks, sizeof(*am_sequence)) : NULL;
    am_verified_size = task->size;
    stopwatch_run(am_loop, task, result);
    free(am_sequence);
    am_sequence = NULL;
}

#endif
