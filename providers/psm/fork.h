/* Keeps a forked child's exit from removing the segments of its parent's endpoints. */
#ifndef FCX_PSM_FORK_H
#define FCX_PSM_FORK_H

#include "core/list.h"
#include "psm/segment.h"

#include <sys/types.h>

struct fcx_fork_guard {
    struct fcx_link link;
    pid_t owner;
    const char *path;
};

/* `prepare` comes before PSM opens an endpoint, `start` after that, and `stop` at its close. */
void fcx_fork_guard_prepare(void);
void fcx_fork_guard_start(struct fcx_fork_guard *guard, const char *path);
void fcx_fork_guard_stop(struct fcx_fork_guard *guard);

/* Whether a segment exists, even while a child of its owner is exiting. */
bool fcx_segment_exists(const char *path);

#endif
