/*
 * This header lets a CUDA kernel wait for the word that fabctx_recv_signal sets. It needs no other
 * header of fabctx.
 */
#ifndef FABCTX_SIGNAL_CUH
#define FABCTX_SIGNAL_CUH

#include <stdint.h>

/**
 * Return whether the signal word `*word` has reached `value`.
 *
 * The comparison wraps around, so it is true if the word is less than 2^31 ahead of `value`. When
 * it is true, this thread can read the message, and after `__syncthreads()` so can the rest of its
 * block. Do not read the message with `__ldg` or through a `const __restrict__` pointer, because
 * their cache is not kept up to date.
 *
 * Threads: Any thread of a kernel may call it.
 * Errors: It cannot fail.
 */
static __device__ inline bool fabctx_signal_test(const uint32_t *word, uint32_t value)
{
    if ((int32_t)(*(const volatile uint32_t *)word - value) < 0)
        return false;
    __threadfence_system();
    return true;
}

/* This is private. It reads the GPU's clock, in nanoseconds. */
static __device__ inline uint64_t fabctx_signal_clock_ns(void)
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/**
 * Poll a signal word until fabctx_signal_test is true, for at most `limit_ns` nanoseconds.
 *
 * Threads: Any thread of a kernel may call it.
 * Errors: It returns false if the limit has passed. A receive that fails never sets its word.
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
