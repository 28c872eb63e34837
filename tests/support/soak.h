/* Tests in the suite "soak" are short in CI, and long under `make soak`. */
#ifndef TESTS_SOAK_H
#define TESTS_SOAK_H

#include <stdlib.h>

static inline long soak_size(long brief, long full)
{
    return getenv("FABCTX_TEST_SOAK") ? full : brief;
}

static inline int soak_seconds(void)
{
    return (int)soak_size(60, 1800);
}

#endif
