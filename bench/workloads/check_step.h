/* What the workloads of `check` share: who talks to whom in a step, and how they wait. */
#ifndef BENCH_CHECK_STEP_H
#define BENCH_CHECK_STEP_H

#include "harness/bench.h"

#include <fabctx/req.h>

#include <stdatomic.h>

/* The low bits of a tag, which tell the messages of one step apart. */
#define SUBTAG_BITS 8
#define SUBTAG_MASK ((1 << SUBTAG_BITS) - 1)

/* In one step, this rank sends to or accesses `to`, while `from` does the same to this rank. */
struct step {
    uint32_t to, from;
    uint64_t tag; /* unique to the step, with SUBTAG_MASK clear */
};

struct operation {
    struct fabctx_req req;
    struct fabctx_event event;
    char error[TEXT_SIZE / 4];
    atomic_bool done;
};

struct step step_of(const struct task *task);

struct fabctx_req *begin(struct operation *operation);
/* These end the run unless it completes with that status, or with 0. */
void finish_with(struct operation *operation, int status);
void finish(struct operation *operation);
void expect(const char *what, uint64_t got, uint64_t wanted);

#endif
