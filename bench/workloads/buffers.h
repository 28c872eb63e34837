/* A worker's message buffers, and the bytes that verified messages carry. */
#ifndef BENCH_BUFFERS_H
#define BENCH_BUFFERS_H

#include "harness/bench.h"

/* Each is the assignment's `buffer_bytes` long, then has a scratch line at `spare`. */
struct buffers {
    char *out, *in;
    size_t spare, len;
    bool on_gpu;
};

BENCH_API extern struct buffers buffers;

BENCH_API void buffers_open(void);
BENCH_API void buffers_close(void);

/* To or from one of them, wherever they are. */
void buffers_copy(void *to, const void *from, size_t len);

/* So that nothing from an earlier run can pass for a message. */
BENCH_API void buffers_clear(void);

/* Messages in flight have a slot each, in whole cache lines. */
static inline size_t slot_bytes(size_t size)
{
    return size ? (size + 63) & ~(size_t)63 : 64;
}

/* The bytes depend on their place, on the sender and on the message's number. */
BENCH_API void pattern_fill(void *buf, size_t len, uint32_t sender, uint64_t number);
BENCH_API void pattern_check(const void *buf, size_t len, uint32_t sender, uint64_t number);

/* The same for the slots of the `turn`th window, in `out` and in `in`. */
BENCH_API void window_fill(const struct task *task, uint64_t iteration);
BENCH_API void window_check(const struct task *task, uint32_t sender, uint64_t iteration);

/* Counts one verified message that needs no pattern. */
BENCH_API void count_verified(void);

/* How many messages have been verified since the last call. */
BENCH_API double take_verified(void);

#endif
