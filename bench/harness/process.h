/* Starts and reaps worker processes. It owns the list of running workers, and a thread that takes
 * the signals that end the coordinator. No worker and none of its files in /dev/shm outlives the
 * coordinator. */
#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include "harness/bench.h"

#include <signal.h>
#include <sys/types.h>

/* In a worker's environment: the file descriptor of its channel. */
#define WORKER_VARIABLE "FABCTX_BENCH_WORKER"
#define WRAPPER_MAX 16 /* words of a wrapper command */
/* A worker gets this signal if its coordinator is killed. */
#define ORPHAN_SIGNAL SIGUSR2

struct process {
    pid_t pid;   /* 0 once it is reaped */
    int channel; /* the caller closes it */
    struct process *next;
};

/* From now on, a signal that ends the coordinator first kills the workers and removes their
 * files. */
void processes_init(void);

/* Runs this program as a worker under the NULL-terminated command `wrapper`. `cpu_index` is as for
 * affinity_choose. `process` must not move until it is reaped. */
void process_start(struct process *process, const char *const *wrapper, int cpu_index);

/* Records the files that it has mapped now, so that they can be removed if it crashes. */
void process_track_shm_files(const struct process *process);

/* Waits for its end, after killing it if `force`. Returns the wait status. */
int process_reap(struct process *process, bool force);

/* Kills and reaps every worker. */
void processes_kill(void);

#endif
