/* A worker's two message buffers, and the byte patterns of verified messages. It owns the buffers
 * from buffers_open to buffers_close, and the count of verified messages. */
#ifndef BENCH_BUFFERS_H
#define BENCH_BUFFERS_H

#include "harness/bench.h"

#define CACHE_LINE 64

/* Each buffer has `len` bytes: `self.buffer_bytes` for messages, then at least one cache line of
 * scratch space at the offset `spare`. */
struct buffers {
    char *out, *in;
    size_t spare, len;
    bool on_gpu;
};

BENCH_API extern struct buffers buffers;

BENCH_API void buffers_open(void);
BENCH_API void buffers_close(void);

/* A memcpy that also works if the buffers are on a GPU. */
void buffers_copy(void *to, const void *from, size_t len);

/* Zeroes `in`, so that bytes from an earlier task cannot pass for a message. */
BENCH_API void buffers_clear(void);

/* Messages in flight have a slot each, in whole cache lines. */
static inline size_t slot_bytes(size_t size)
{
    return size ? (size + CACHE_LINE - 1) & ~(size_t)(CACHE_LINE - 1) : CACHE_LINE;
}

/* Each byte depends on its offset, the sender and the message's number. A mismatch ends the run. */
BENCH_API void pattern_fill(void *buf, size_t len, uint32_t sender, uint64_t number);
BENCH_API void pattern_check(const void *buf, size_t len, uint32_t sender, uint64_t number);

/* The same for each slot of a window. The first fills `out`, and the second checks `in`. */
BENCH_API void window_fill(const struct task *task, uint64_t iteration);
BENCH_API void window_check(const struct task *task, uint32_t sender, uint64_t iteration);

/* Counts one verified message that needs no pattern. */
BENCH_API void count_verified(void);

/* How many messages have been verified since the last call. */
BENCH_API double take_verified(void);

#endif
