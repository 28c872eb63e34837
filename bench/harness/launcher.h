/* The coordinators of a run: this one alone, or one for each rank that a PMIx launcher started. It
 * owns the connection to PMIx. All coordinators must make the same calls in the same sequence;
 * without a launcher these return at once. */
#ifndef BENCH_LAUNCHER_H
#define BENCH_LAUNCHER_H

#include "harness/bench.h"

struct launcher {
    bool present, spans_hosts;
    uint32_t rank, ranks;          /* 0 and 1 without a launcher */
    uint8_t run_key[JOB_KEY_SIZE]; /* random, and the same for all coordinators */
};

extern struct launcher launcher;

void launcher_join(void);
void launcher_allgather(const void *mine, void *all, size_t len);
void launcher_barrier(void);
void launcher_leave(void);

#endif
