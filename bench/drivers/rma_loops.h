/* The one-sided loops, made as tagged_loops.h makes the tagged ones. The first rank of a pair works
 * on the other's `buffers.in`, while that one only makes progress. */
#ifndef BENCH_RMA_LOOPS_H
#define BENCH_RMA_LOOPS_H

#include "drivers/tagged_loops.h"

#include <inttypes.h>
#include <string.h>

FCX_INLINE void post_put(enum style style, size_t slot, size_t offset, const void *buf, size_t len);
FCX_INLINE void post_get(size_t slot, size_t offset, void *buf, size_t len);
FCX_INLINE void post_fetch_add(size_t offset, const uint64_t *operand, uint64_t *old);
/* Completes when the partner can see all earlier puts. */
FCX_INLINE void post_flush(void);

static inline bool is_one_sided(const struct order *order)
{
    return order->test == TEST_PUT || order->test == TEST_GET || order->test == TEST_FETCH_ADD;
}

FCX_INLINE void move_windows(enum style style, const struct order *order, uint64_t count, bool put)
{
    size_t size = order->size, window = order->window, stride = slot_bytes(size);
    for (uint64_t turn = 0; turn < count; turn++) {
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

static inline void move_verified(enum style style, const struct order *order, uint64_t turn)
{
    bool put = order->test == TEST_PUT, source = leads_pair() == put;
    if (source)
        window_fill(order, turn);
    if (source && !put)
        memcpy(buffers.in, buffers.out, order->window * slot_bytes(order->size));
    worker_barrier();
    if (leads_pair())
        move_windows(style, order, 1, put);
    worker_barrier();
    if (!source)
        window_check(order, partner(), turn);
}

FCX_INLINE void fetch_adds(const struct order *order)
{
    uint64_t *operand = (uint64_t *)buffers.out, *old = (uint64_t *)buffers.in;
    *operand = 3;
    for (uint64_t turn = 0; turn < order->count; turn++) {
        post_fetch_add(buffers.spare, operand, old);
        await_all(STYLE_SEND);
        if (!order->verify)
            continue;
        if (*old != 3 * turn)
            fatal("fetch-add %" PRIu64 " of 3 each gave %" PRIu64, turn, *old);
        count_verified();
    }
}

FCX_INLINE uint64_t rma_loop(enum style style, const struct order *order)
{
    if (order->verify && order->test != TEST_FETCH_ADD) {
        for (uint64_t turn = 0; turn < order->count; turn++)
            move_verified(style, order, turn);
        return 0;
    }
    if (!leads_pair())
        return 0;
    if (order->test == TEST_PUT)
        move_windows(style, order, order->count, true);
    else if (order->test == TEST_GET)
        move_windows(style, order, order->count, false);
    else
        fetch_adds(order);
    return order->count * order->window;
}

#endif
