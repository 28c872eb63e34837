/* A crew: the worker processes of one contender, seen from the conductor. */
#ifndef BENCH_CREW_H
#define BENCH_CREW_H

#include "frame/bench.h"

struct crew_plan {
    const char *driver;
    const struct site *site;
    size_t buffer_bytes;
    uint32_t gpu_ranks;
    bool solo;   /* one process that talks to itself; under a launcher, one beside each rank */
    bool traced; /* fabctx records a trace */
    const char *const *wrapper; /* callgrind's command line, or NULL */
    bool survivable;            /* a failure is left in `failure`, and does not end the run */
};

struct crew {
    uint32_t ranks;
    struct result *results;  /* of the last order, for each rank */
    char failure[TEXT_ROOM]; /* once it is set, the workers are gone */
    bool solo, survivable;
    char title[2 * NAME_ROOM];
    size_t local_count;
    struct process *workers;
};

/* The ranks of a crew that is not solo. */
uint32_t crew_ranks(void);

/* Starts the workers, and waits until they have opened and connected. */
struct crew *crew_open(const struct crew_plan *plan);

/* Has all ranks carry out an order. Returns the longest time, the sums of operations and of
 * verified messages, and the largest of each value. */
struct result crew_run(struct crew *crew, const struct order *order);

/* The same, for a driver that answers with `worker_answer`. The caller frees rank 0's answer. */
void *crew_ask(struct crew *crew, const struct order *order, size_t *len);

/* Has all ranks close together, and frees the crew. NULL is ignored. */
void crew_close(struct crew *crew);

#endif
