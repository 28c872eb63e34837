/* The commands and the drivers, which tables.c lists. */
#ifndef BENCH_REGISTRY_H
#define BENCH_REGISTRY_H

#include "harness/report.h"
#include "harness/worker.h"

/* The options that only some commands heed. */
enum {
    TAKES_SIZES = 1 << 0,
    TAKES_MEMORY = 1 << 1,
    TAKES_VERIFY = 1 << 2,
    TAKES_RANKS = 1 << 3, /* implied, unless the command is `solo` */
    TAKES_ROUNDS = 1 << 4,
    TAKES_ROUND_MS = 1 << 5,
    TAKES_WINDOW = 1 << 6,
    TAKES_FLOOD = 1 << 7,
    TAKES_COMPARISON = TAKES_VERIFY | TAKES_ROUNDS | TAKES_ROUND_MS
};

struct command {
    const char *name;
    const char *summary; /* its line in the list of commands */
    const char *help;    /* the paragraph of its own --help */
    unsigned options;
    void (*run)(const char *provider); /* once for each provider; "" if none was named */
    const struct layout *layout;
    bool single_process; /* it measures one process, so a launcher makes no sense */
};

/* Both end with NULL. */
extern const struct command *const commands[];
extern const struct workload *const workloads[];

#endif
