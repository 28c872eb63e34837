/* Monotonic time. Reading it makes no system call. */
#ifndef FCX_CLOCK_H
#define FCX_CLOCK_H

#include <stdint.h>
#include <time.h>

#define FCX_US INT64_C(1000)
#define FCX_MS INT64_C(1000000)
#define FCX_SECOND INT64_C(1000000000)
#define FCX_NEVER INT64_MAX

static inline int64_t fcx_read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * FCX_SECOND + time.tv_nsec;
}

static inline int64_t fcx_now(void)
{
    return fcx_read_clock(CLOCK_MONOTONIC);
}

/* Several times cheaper, and up to 10 ms behind. */
static inline int64_t fcx_now_coarse(void)
{
    return fcx_read_clock(CLOCK_MONOTONIC_COARSE);
}

/* A negative time-out never passes. */
static inline int64_t fcx_deadline(int64_t now, int timeout_ms)
{
    return timeout_ms < 0 ? FCX_NEVER : now + timeout_ms * FCX_MS;
}

static inline int64_t fcx_earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

#endif
