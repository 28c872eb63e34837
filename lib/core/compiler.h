/* Hints to the compiler about the fast paths, and other macros that all files share. */
#ifndef FCX_COMPILER_H
#define FCX_COMPILER_H

#include <stdint.h>

#define fcx_likely(condition) __builtin_expect(!!(condition), 1)
#define fcx_unlikely(condition) __builtin_expect(!!(condition), 0)
#define FCX_INLINE static inline __attribute__((always_inline))
#define FCX_OUT_OF_LINE __attribute__((noinline))
/* For a slow path that its fast path reaches by a plain jump. The compiler may not give it another
 * signature, which would cost the fast path register moves. */
#if defined(__clang__)
#define FCX_SAME_ARGUMENTS __attribute__((noinline, used))
#else
#define FCX_SAME_ARGUMENTS __attribute__((noipa))
#endif
#define FCX_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* For Fibonacci hashing: 2^64 divided by the golden ratio. */
#define FCX_HASH_MULTIPLIER UINT64_C(0x9e3779b97f4a7c15)

static inline uint64_t fcx_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

#define FCX_CACHE_LINE 64

/* Without a -march, compilers give x86 a prefetch for reading, and the write then misses again. */
FCX_INLINE void fcx_prefetch_to_write(uintptr_t address)
{
#ifdef __x86_64__
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch((const void *)address, 1);
#endif
}

/* Checks an invariant in builds for testing. A released library never aborts. */
#ifdef FCX_ASSERTIONS
#include <assert.h>
#define FCX_ASSERT(condition) assert(condition)
#else
#define FCX_ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
