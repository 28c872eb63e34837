/* The commands and the drivers, which tables.c lists. */
#ifndef BENCH_TABLES_H
#define BENCH_TABLES_H

#include "frame/report.h"
#include "frame/worker.h"

/* The options that only some commands heed. */
enum {
    HEEDS_SIZES = 1 << 0,
    HEEDS_MEMORY = 1 << 1,
    HEEDS_VERIFY = 1 << 2,
    HEEDS_RANKS = 1 << 3, /* implied, unless the command is `solo` */
    HEEDS_ROUNDS = 1 << 4,
    HEEDS_ROUND_MS = 1 << 5,
    HEEDS_WINDOW = 1 << 6,
    HEEDS_FLOOD = 1 << 7,
    HEEDS_RACE = HEEDS_VERIFY | HEEDS_ROUNDS | HEEDS_ROUND_MS
};

struct command {
    const char *name;
    const char *summary; /* its line in the list of commands */
    const char *help;    /* the paragraph of its own --help */
    unsigned heeds;
    void (*run)(const char *provider); /* once for each provider; "" if none was named */
    const struct layout *layout;
    bool solo; /* it measures one process, so a launcher makes no sense */
};

/* Both end with NULL. */
extern const struct command *const commands[];
extern const struct driver *const drivers[];

#endif
