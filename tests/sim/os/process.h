/* Simulated processes and threads, and the part of libc through which the library sees them.
 *
 * The build redirects the library's calls of each function NAME for which this folder defines
 * sim_libc_NAME. A process owns what the library allocates and opens while one of its threads runs,
 * so a leak is found when it exits, and a kill takes it all away without the library's help.
 *
 * Only one thread runs at a time. A process's main thread runs on the caller's stack and cannot
 * sleep. Other threads have stacks of their own, and give way where they sleep, yield or spin. */
#ifndef SIM_PROCESS_H
#define SIM_PROCESS_H

#include "core/list.h"
#include "os/run.h"

#include <pthread.h>

#define SIM_FILES_MAX 16
#define SIM_KEYS_MAX 4
#define SIM_LOCKS_MAX 4
#define SIM_WATCHED_MAX 2

struct sim_file {
    bool open;
    bool signalled; /* an eventfd */
    char text[64];  /* a memfd's name, or the contents of a file in /proc */
    /* A back end's file descriptor: when it becomes readable. */
    int64_t (*readable_at)(const void *arg);
    const void *arg;
};

struct sim_thread {
    struct sim_process *process;
    const pthread_mutex_t *locks[SIM_LOCKS_MAX];
    unsigned lock_count;
    const void *specific[SIM_KEYS_MAX];
    /* For the model. */
    bool may_call_back; /* it is inside progress, a wait or a close */
    bool in_callback;
    int callbacks;
    unsigned sleeps; /* on a file descriptor or a condition variable */
};

enum sim_process_state {
    SIM_RUNNING,
    SIM_ZOMBIE,
    SIM_REAPED
};

struct sim_process {
    unsigned index, host;
    enum sim_process_state state;
    int64_t stopped_until;
    struct sim_thread main;
    unsigned threads; /* besides the main one */
    struct fcx_link blocks;
    struct sim_file files[SIM_FILES_MAX];
    bool keys[SIM_KEYS_MAX];
    uint64_t faults;   /* injected into it, other than refusals and resets */
    uint64_t errors;   /* of those, the operations that the provider has failed with -EIO */
    uint64_t resets;   /* of connections between it and a live peer */
    struct port *port; /* the back end's: its open transport, of which it has one at most */
    struct node *node; /* the model's */
};

/* The thread that runs, or NULL between processes. */
extern struct sim_thread *sim_self;

/* ---- process.c ---- */

/* It lasts until sim_processes_free. */
struct sim_process *sim_process_create(unsigned host);
/* Makes the caller the process's main thread, or with NULL no thread. */
void sim_enter(struct sim_process *process);
/* Fails unless the library has given back all that it took in the process. */
void sim_process_check_clean(const struct sim_process *process);
/* Its threads never run again, and its memory and files are gone. */
void sim_process_end(struct sim_process *process);
void sim_processes_free(void);
/* Draws whether a fault of this rate happens now, and counts it against the running process. */
bool sim_inject(unsigned rate);

/* These work on the running process. */
int sim_file_open(const struct sim_file *file);
struct sim_file *sim_file_at(int fd);
int sim_libc_close(int fd);

/* ---- heap.c ---- */

void sim_heap_check_empty(const struct sim_process *process);
void sim_heap_free_all(struct sim_process *process);

/* ---- thread.c ---- */

/* The thread first runs in the next sim_threads_run. */
void sim_thread_start(struct sim_process *process, void (*body)(void *arg), void *arg);
/* Lets each thread that is not asleep run until it gives way. */
void sim_threads_run(void);
/* When the next thread wakes; FCX_NEVER if there is none. */
int64_t sim_threads_next(void);
/* Whether a thread of the process sleeps on file descriptors, and none of them is readable. */
bool sim_sleeps_on_files(const struct sim_process *process);
void sim_threads_kill(struct sim_process *process);
/* Gives way, unless this is a main thread or holds a lock. */
void sim_yield(void);

/* What goes on without any thread, such as a GPU's work. A thread that yields calls it. */
extern void (*sim_hardware)(void);

#endif
