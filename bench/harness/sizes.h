/* The message sizes of a command, and the windows and buffers that follow from them. */
#ifndef BENCH_SIZES_H
#define BENCH_SIZES_H

#include "harness/bench.h"

/* The default sizes of most commands. */
#define SMALL_MESSAGE 8
#define LARGE_MESSAGE (1 << 20)

struct sizes {
    size_t count;
    size_t bytes[LIST_MAX];
};

/* --sizes, or else the defaults. Ends the run if one is above `limit`. */
struct sizes choose_sizes(struct sizes defaults, const struct fabric_info *fabric, size_t limit);

/* A task with a `count` of 0. Its window is 1 for a test of latency. Otherwise it is --window, or
 * less for large messages. */
struct task task_init(enum test test, enum style style, size_t size);

/* The buffer that holds a window of any of these sizes. */
size_t buffer_bytes_for(const struct sizes *sizes);

/* How many of the task's windows make `messages` messages, or `bytes` bytes if that is fewer. */
uint64_t windows_for(const struct task *task, size_t messages, size_t bytes);

#endif
