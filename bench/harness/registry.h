/* The lists of commands and workloads. Each program defines its own: fabctx-bench in registry.c,
 * and fabctx-compare in compare/. */
#ifndef BENCH_REGISTRY_H
#define BENCH_REGISTRY_H

#include "harness/report.h"
#include "harness/worker.h"

/* The options that only some commands use. The others accept and ignore them, except --memory
 * cuda. */
enum {
    TAKES_SIZES = 1 << 0,
    TAKES_MEMORY = 1 << 1,
    TAKES_VERIFY = 1 << 2,
    TAKES_RANKS = 1 << 3, /* implied, unless `single_process` */
    TAKES_ROUNDS = 1 << 4,
    TAKES_ROUND_MS = 1 << 5,
    TAKES_WINDOW = 1 << 6,
    TAKES_FLOOD = 1 << 7,
    TAKES_CLIENTS = 1 << 8,
    TAKES_THREADS = 1 << 9,
    TAKES_COMPARISON = TAKES_VERIFY | TAKES_ROUNDS | TAKES_ROUND_MS
};

struct command {
    const char *name;
    const char *summary;               /* its line in the list of commands */
    const char *help;                  /* the paragraph of its own --help */
    unsigned options;                  /* TAKES_ bits */
    void (*run)(const char *provider); /* once for each provider; "" if none was named */
    const struct layout *layout;
    bool single_process; /* it refuses to run under a launcher */
    bool only_lists;     /* it opens no endpoint, and ignores FABCTX_PROVIDER */
};

/* Both end with NULL. */
extern const struct command *const commands[];
extern const struct workload *const workloads[];

#endif
