/* Times a loop, in the same way for every workload. */
#ifndef BENCH_STOPWATCH_H
#define BENCH_STOPWATCH_H

#include "harness/bench.h"

#include <sched.h>

#define SPINS_PER_YIELD 1024

/* Runs the task, and returns how many operations this rank began. */
typedef uint64_t timed_loop(const struct task *task);

/* Runs the loop briefly, to warm the caches and bring the ranks into step, and then times it. It
 * makes progress until all ranks have finished. */
BENCH_API void stopwatch_run(timed_loop *loop, const struct task *task, struct result *result);

/* Call it in each pass of a busy wait. It yields now and then, as ranks may outnumber
 * processors. */
FCX_INLINE void spin(unsigned *spins)
{
    if (fcx_unlikely(++*spins % SPINS_PER_YIELD == 0))
        sched_yield();
}

#endif
