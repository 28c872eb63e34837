/* The one-sided loops. As with tagged_loops.h, the workload that includes this defines the calls
 * that are declared here. The first rank of a pair accesses the other's `buffers.in`, while that
 * one only makes progress. */
#ifndef BENCH_RMA_LOOPS_H
#define BENCH_RMA_LOOPS_H

#include "workloads/tagged_loops.h"

#include <inttypes.h>
#include <string.h>

FCX_INLINE void post_put(enum style style, size_t slot, size_t offset, const void *buf, size_t len);
FCX_INLINE void post_get(size_t slot, size_t offset, void *buf, size_t len);
FCX_INLINE void post_fetch_add(size_t offset, const uint64_t *operand, uint64_t *old);
/* Completes when the partner can see all earlier puts. */
FCX_INLINE void post_flush(void);

FCX_INLINE void move_windows(enum style style, const struct task *task, uint64_t count, bool put)
{
    size_t size = task->size, window = task->window, stride = slot_bytes(size);
    for (uint64_t iteration = 0; iteration < count; iteration++) {
        for (size_t slot = 0, offset = 0; slot < window; slot++, offset += stride) {
            if (put)
                post_put(style, slot, offset, buffers.out + offset, size);
            else
                post_get(slot, offset, buffers.in + offset, size);
        }
        await_all(style);
    }
    if (put)
        post_flush();
    await_all(style);
}

static inline void move_verified(enum style style, const struct task *task, uint64_t iteration)
{
    bool put = task->test == TEST_PUT, source = leads_pair() == put;
    if (source)
        window_fill(task, iteration);
    if (source && !put)
        memcpy(buffers.in, buffers.out, task->window * slot_bytes(task->size));
    worker_barrier();
    if (leads_pair())
        move_windows(style, task, 1, put);
    worker_barrier();
    if (!source)
        window_check(task, partner(), iteration);
}

FCX_INLINE void fetch_adds(const struct task *task)
{
    uint64_t *operand = (uint64_t *)buffers.out, *old = (uint64_t *)buffers.in;
    *operand = 3;
    for (uint64_t iteration = 0; iteration < task->count; iteration++) {
        post_fetch_add(buffers.spare, operand, old);
        await_all(STYLE_SEND);
        if (!task->verify)
            continue;
        if (*old != 3 * iteration)
            fatal("fetch-add %" PRIu64 " of 3 each gave %" PRIu64, iteration, *old);
        count_verified();
    }
}

FCX_INLINE uint64_t rma_loop(enum style style, const struct task *task)
{
    if (task->verify && task->test != TEST_FETCH_ADD) {
        for (uint64_t iteration = 0; iteration < task->count; iteration++)
            move_verified(style, task, iteration);
        return 0;
    }
    if (!leads_pair())
        return 0;
    if (task->test == TEST_PUT)
        move_windows(style, task, task->count, true);
    else if (task->test == TEST_GET)
        move_windows(style, task, task->count, false);
    else
        fetch_adds(task);
    return task->count * task->window;
}

#endif
