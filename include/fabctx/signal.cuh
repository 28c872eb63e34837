/* For kernels: waiting for the word of fabctx_recv_signal. It needs no other header of fabctx. */
#ifndef FABCTX_SIGNAL_CUH
#define FABCTX_SIGNAL_CUH

#include <stdint.h>

/**
 * Whether `*word` has reached `value`, counting around 2^32. If so, this thread can read the
 * message, and after __syncthreads() so can its block. Do not read the message through a
 * `const __restrict__` pointer or __ldg, whose cache is not kept up to date.
 *
 * Ownership: unchanged.
 * Threads: any thread of a kernel.
 * Errors: none.
 */
static __device__ inline bool fabctx_signal_test(const uint32_t *word, uint32_t value)
{
    if ((int32_t)(*(const volatile uint32_t *)word - value) < 0)
        return false;
    __threadfence_system();
    return true;
}

static __device__ inline uint64_t fabctx_signal_clock_ns(void)
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/**
 * Poll until fabctx_signal_test is true, for `limit_ns` nanoseconds at most.
 *
 * Ownership: unchanged.
 * Threads: any thread of a kernel.
 * Errors: false if the limit has passed. A receive that fails never sets its word.
 */
static __device__ inline bool fabctx_signal_wait(const uint32_t *word, uint32_t value,
                                                 uint64_t limit_ns)
{
    uint64_t start = fabctx_signal_clock_ns();
    while (!fabctx_signal_test(word, value))
        if (fabctx_signal_clock_ns() - start > limit_ns)
            return fabctx_signal_test(word, value);
    return true;
}

#endif
