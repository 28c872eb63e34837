/* Counting instructions with callgrind. */
#ifndef BENCH_CALLGRIND_H
#define BENCH_CALLGRIND_H

#include "harness/bench.h"

/* In a worker, around what is to be counted. */
void callgrind_begin(void);
void callgrind_end(void);

/* In the conductor: the wrapper for a crew. Ends the run if counting is not possible here. */
const char *const *callgrind_command(void);

struct counts {
    double instructions;
    double in_library; /* of those, in libfabctx's own code */
    double in_tracing; /* of those, from its tracing sources; NAN without debug information */
    double allocations;
};

/* What the workers have counted since the last call. */
struct counts callgrind_take(void);

#endif
