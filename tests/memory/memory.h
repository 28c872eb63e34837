/* Registration on real providers, through the public interface. */
#ifndef TESTS_MEMORY_H
#define TESTS_MEMORY_H

#include "gpu/gpu.h"
#include "support/op.h"
#include "support/registration.h"

#define PAGE ((size_t)4096)
#define REMOTE (FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE)

/* One process with one endpoint. */
#define MEMORY_TEST(name, ...) JOB_TEST(memory, name, .ranks = 1, .features = __VA_ARGS__)

/* Whether this run's provider is known to take GPU memory directly. */
static inline bool must_be_direct(void)
{
    return getenv("FABCTX_TEST_DIRECT") != NULL;
}

#endif
