/* Counts instructions with callgrind. Workers dump their profiles into one file in memory, which
 * the coordinator parses and empties. */
#ifndef BENCH_CALLGRIND_H
#define BENCH_CALLGRIND_H

#include "harness/bench.h"

/* In a worker, around what is to be counted. */
void callgrind_begin(void);
void callgrind_end(void);

/* In the coordinator: the command to run workers under. Ends the run if valgrind is missing. */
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
