/* A worker process: one rank of a rank group.
 *
 * It reads its settings and its worker_config, opens its workload, and replies. Then it runs one
 * task at a time and replies to each, until an empty task tells it to close. On a failure it sends
 * the message and waits to be killed. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include "harness/bench.h"

#include <fabctx/ep.h>

/* The code that runs tasks on one interface, such as fabctx or UCP. A process has one workload, so
 * its state can be static. It calls `fatal` on any failure. Only `name` and `run` are required. */
struct workload {
    const char *name;
    bool raw; /* it bypasses fabctx, and so gets the environment that fabctx would have set */
    void (*open)(void);
    void (*run)(const struct task *task, struct result *result);
    void (*progress)(void); /* called while this rank waits in an allgather or a barrier */
    void (*close)(void);
};

/* What lib/fabctx/bench-NAME.so exports. */
#define WORKLOAD_SYMBOL "bench_workload"

/* The size of the trace ring, if `traced`. */
#define TRACE_EVENTS 65536

BENCH_API extern struct worker_config self;

int worker_main(int channel);

/* In a worker, reports the failure and does not return. In the coordinator, does nothing. */
void worker_fail(const char *text);

/* Every rank gives `len` bytes. Returns those of all ranks, which the caller frees. */
BENCH_API void *worker_allgather(const void *mine, size_t len) __attribute__((returns_nonnull));
BENCH_API void worker_barrier(void);

/* For `run`: replies with these bytes in place of the result. */
void worker_reply(const void *bytes, size_t len);

/* Opens an endpoint on `self.fabric`. */
struct fabctx_ep *worker_open_endpoint(void);

/* Adds all ranks as its peers. */
void worker_connect(struct fabctx_ep *ep);

/* `fatal` with fabctx_last_error. Out of line, so that a check costs the loops two instructions. */
_Noreturn void fatal_last_error(void) __attribute__((cold));

/* Passes on the result of a fabctx call, or ends the run if it is an error. */
static inline int must(int status)
{
    if (fcx_unlikely(status < 0))
        fatal_last_error();
    return status;
}

/* Ranks i and i + ranks/2 are a pair, so pairs span hosts that a launcher fills one by one. */
static inline uint32_t partner(void)
{
    uint32_t half = self.ranks / 2;
    return self.rank < half ? self.rank + half : self.rank - half;
}

/* Whether peers will access `buffers.in`. */
static inline bool exposes_memory(void)
{
    return self.fabric.features & (FABCTX_RMA | FABCTX_ATOMIC);
}

/* The lower rank of a pair is the sender or the initiator. */
static inline bool leads_pair(void)
{
    return self.rank <= partner();
}

#endif
