/* A rank group: the worker processes of one contender, as the coordinator sees them. It owns the
 * processes and their channels.
 *
 * A group is open or failed. A failure ends the whole run, unless `may_fail` is set. Then the
 * workers are killed, every coordinator gets the same `failure`, and the group ignores tasks until
 * it is closed. All ranks of an open group send the same kinds and lengths of message in the same
 * sequence. */
#ifndef BENCH_RANK_GROUP_H
#define BENCH_RANK_GROUP_H

#include "harness/bench.h"

struct rank_group_opts {
    const char *workload;
    const struct fabric_info *fabric;
    size_t buffer_bytes;
    uint32_t gpu_ranks;
    /* One process that sends to itself. Under a launcher, each coordinator has its own. */
    bool single_process;
    bool threaded;              /* its workers run TEST_THREADS */
    bool traced;                /* fabctx records a trace */
    const char *const *wrapper; /* callgrind's command line, or NULL */
    bool may_fail;
};

struct failure {
    enum {
        FAILURE_NONE,
        FAILURE_TIMEOUT,
        FAILURE_OTHER
    } kind;
    char text[TEXT_SIZE];
};

struct rank_group {
    uint32_t ranks;
    struct failure failure;
    bool single_process, may_fail;
    char title[2 * NAME_SIZE];
    size_t local_count; /* this coordinator's workers */
    struct process *workers;
};

/* The number of ranks in a group that is not `single_process`. */
uint32_t rank_group_size(void);

/* Ends the run if that number is odd. */
void require_pairs(const char *command);

static inline bool rank_group_failed(const struct rank_group *group)
{
    return group->failure.kind != FAILURE_NONE;
}

/* Starts the workers, and waits until they have opened and connected. */
struct rank_group *rank_group_open(const struct rank_group_opts *opts);

/* Runs a task on all ranks. Returns the longest time, the sums of operations and of verified
 * messages, and the largest of each value; or zeroes if the group has failed. */
struct result rank_group_run(struct rank_group *group, const struct task *task);

/* The same, for a workload that calls worker_reply. Returns each rank's `len` bytes in rank order,
 * which the caller frees; or NULL if the group has failed. */
void *rank_group_query(struct rank_group *group, const struct task *task, size_t *len);

/* Closes all ranks together, and frees the group. NULL is ignored. */
void rank_group_close(struct rank_group *group);

#endif
