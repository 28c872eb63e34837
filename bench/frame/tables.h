/* The commands and the drivers, which tables.c lists. */
#ifndef BENCH_TABLES_H
#define BENCH_TABLES_H

#include "frame/report.h"
#include "frame/worker.h"

struct command {
    const char *name;
    const char *summary;
    void (*run)(const char *provider); /* once for each provider; "" if none was named */
    const struct layout *layout;
    bool solo; /* it measures one process, so a launcher makes no sense */
};

/* Both end with NULL. */
extern const struct command *const commands[];
extern const struct driver *const drivers[];

#endif
