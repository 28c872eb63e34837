/* A worker process: one rank of a crew. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include "harness/bench.h"

#include <fabctx/base.h>

/* How a worker carries out orders. A process has one, so its state can be static. A driver ends
 * with `fatal` on any failure. Only `name` and `run` are required. */
struct workload {
    const char *name;
    bool raw; /* it bypasses fabctx, and so gets the environment that fabctx would have set */
    void (*open)(void);
    void (*run)(const struct task *task, struct result *result);
    void (*progress)(void); /* keeps peers going while this rank waits for the conductor */
    void (*close)(void);
};

/* What lib/fabctx/bench-NAME.so exports. */
#define WORKLOAD_SYMBOL "bench_workload"

/* The size of the ring, if `traced`. */
#define TRACE_EVENTS 65536

BENCH_API extern struct worker_config self;

int worker_main(int channel);

/* In a worker, reports the failure and exits. In the conductor, returns. */
void worker_fail(const char *text);

/* Every rank gives `len` bytes. Returns those of all ranks, which the caller frees. */
BENCH_API void *worker_allgather(const void *mine, size_t len) __attribute__((returns_nonnull));
BENCH_API void worker_barrier(void);

/* From `run`: answers with these bytes in place of the result. */
void worker_reply(const void *bytes, size_t len);

/* Opens the assignment's endpoint. */
struct fabctx_ep *worker_open_endpoint(void);

/* Makes all ranks its peers. */
void worker_connect(struct fabctx_ep *ep);

/* Ends with fabctx_last_error. Out of line, so that checking costs the loops two instructions. */
_Noreturn void fatal_last_error(void) __attribute__((cold));

/* For the result of a fabctx call. */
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

static inline bool leads_pair(void)
{
    return self.rank <= partner();
}

#endif
