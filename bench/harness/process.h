/* Worker processes: starting them, and seeing that none outlives the conductor. */
#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include "harness/bench.h"

#include <sys/types.h>

/* Set for a worker, to the descriptor of its channel. */
#define WORKER_VARIABLE "FABCTX_BENCH_WORKER"
#define WRAPPER_MAX 16

struct process {
    pid_t pid;   /* 0 once it is reaped */
    int channel; /* the caller closes it */
    struct process *next;
};

/* From now on, a signal that ends the conductor first ends and cleans up after its workers. */
void processes_init(void);

/* Runs this program as a worker under the NULL-terminated command `wrapper`, pinned to the
 * `place`th of our processors, or to none if that is negative. `process` must stay in place until
 * reaped. */
void process_start(struct process *process, const char *const *wrapper, int cpu_index);

/* Notes the shared memory that it has now, for the case that it crashes later. */
void process_track_shm_files(const struct process *process);

/* Waits for its end, after killing it if `force`. Returns the wait status. */
int process_reap(struct process *process, bool force);

/* Kills and reaps every worker. */
void processes_kill(void);

/* The path of the command `name` in this program's folder. The caller frees it. */
char *path_beside_program(const char *name);

/* Loads a library by its path from libfabctx's folder. NULL leaves the cause in dlerror. */
void *load_beside_library(const char *name);

#endif
