/* A crew: the worker processes of one contender, seen from the conductor. */
#ifndef BENCH_RANK_GROUP_H
#define BENCH_RANK_GROUP_H

#include "harness/bench.h"

struct rank_group_opts {
    const char *workload;
    const struct fabric_info *fabric;
    size_t buffer_bytes;
    uint32_t gpu_ranks;
    bool single_process; /* one process that talks to itself; under a launcher, one beside each rank
                          */
    bool traced;         /* fabctx records a trace */
    const char *const *wrapper; /* callgrind's command line, or NULL */
    bool may_fail;              /* a failure is left in `failure`, and does not end the run */
};

struct rank_group {
    uint32_t ranks;
    struct result *results;  /* of the last order, for each rank */
    char failure[TEXT_SIZE]; /* once it is set, the workers are gone */
    bool single_process, may_fail;
    char title[2 * NAME_SIZE];
    size_t local_count;
    struct process *workers;
};

/* The ranks of a crew that is not solo. */
uint32_t rank_group_size(void);

/* Starts the workers, and waits until they have opened and connected. */
struct rank_group *rank_group_open(const struct rank_group_opts *opts);

/* Has all ranks carry out an order. Returns the longest time, the sums of operations and of
 * verified messages, and the largest of each value. */
struct result rank_group_run(struct rank_group *group, const struct task *task);

/* The same, for a driver that answers with `worker_answer`. The caller frees rank 0's answer. */
void *rank_group_query(struct rank_group *group, const struct task *task, size_t *len);

/* Has all ranks close together, and frees the crew. NULL is ignored. */
void rank_group_close(struct rank_group *group);

#endif
