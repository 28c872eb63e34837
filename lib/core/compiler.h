/* Hints to the compiler about the fast paths, and other macros that all files share. */
#ifndef FCX_COMPILER_H
#define FCX_COMPILER_H

#define fcx_likely(condition) __builtin_expect(!!(condition), 1)
#define fcx_unlikely(condition) __builtin_expect(!!(condition), 0)
#define FCX_INLINE static inline __attribute__((always_inline))
#define FCX_OUT_OF_LINE __attribute__((noinline))
/* Out of line, and with no clone that takes other arguments. */
#if defined(__clang__)
#define FCX_SAME_ARGUMENTS __attribute__((noinline, used))
#else
#define FCX_SAME_ARGUMENTS __attribute__((noipa))
#endif
#define FCX_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Checks an invariant in builds for testing. A released library never aborts. */
#ifdef FCX_ASSERTIONS
#include <assert.h>
#define FCX_ASSERT(condition) assert(condition)
#else
#define FCX_ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
