/* The acceptance checks that the timed loops do not cover. A task is one step of a check, in which
 * each rank works on the rank `count` places after it. */
#ifndef BENCH_CHECK_H
#define BENCH_CHECK_H

/* The `buffer_bytes` that they need: three messages of their largest size. */
#define CHECK_LARGE (1 << 20)
#define CHECK_BUFFER_BYTES (3 * CHECK_LARGE)

enum check_test {
    CHECK_UNEXPECTED,
    CHECK_WILDCARDS,
    CHECK_SCATTER_GATHER,
    CHECK_TRUNCATION,
    CHECK_CANCEL,
    CHECK_TIMEOUT,
    CHECK_SOURCE,
    CHECK_WAIT,
    CHECK_THREADS,
    CHECK_PUT,
    CHECK_PUT_NOTIFY,
    CHECK_GET,
    CHECK_ATOMIC32,
    CHECK_ATOMIC64
};

/* Above the length from which a GPU's messages stay on it. */
#define CHECK_GPU_LARGE (6 << 20)

enum check_gpu_test {
    CHECK_GPU_MESSAGES,
    CHECK_GPU_SIGNAL,
    CHECK_GPU_STREAM,
    CHECK_GPU_PUT_AND_GET
};

/* The `values` of those: how often each path was taken. */
enum {
    GPU_PATH_DIRECT,
    GPU_PATH_IPC,
    GPU_PATH_PINNED_RING,
    GPU_PATH_DEVICE_RING,
    GPU_PATH_STAGED,
    GPU_PATHS
};

#endif
