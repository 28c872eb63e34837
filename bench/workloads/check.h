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

#endif
