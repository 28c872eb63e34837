/* Chooses the processor that a worker is pinned to. */
#ifndef BENCH_AFFINITY_H
#define BENCH_AFFINITY_H

#include <sched.h>

#define NOT_PINNED (-1)

/* Picks one of the processors that this process may use, or all of them for NOT_PINNED. The index
 * counts whole cores first, then their further hardware threads, and then wraps around. */
void affinity_choose(int cpu_index, cpu_set_t *chosen);

#endif
