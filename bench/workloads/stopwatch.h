/* Measuring a loop, the same way for every driver. */
#ifndef BENCH_STOPWATCH_H
#define BENCH_STOPWATCH_H

#include "harness/bench.h"

#include <sched.h>

/* Carries out the order, and returns how many operations this rank began. */
typedef uint64_t timed_loop(const struct task *task);

/* Runs a short turn that warms the caches and brings the ranks into step, then the measured one.
 * It returns when all ranks have finished, and keeps them going until then. */
BENCH_API void stopwatch_run(timed_loop *loop, const struct task *task, struct result *result);

/* Call it on each turn of a spinning wait: ranks may outnumber processors. */
FCX_INLINE void spin(unsigned *spins)
{
    if (fcx_unlikely(++*spins % 1024 == 0))
        sched_yield();
}

#endif
