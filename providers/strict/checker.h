/* The strict checker is a library that fabctx-strict preloads into a libfabric program.
 *
 * interpose.c takes over fi_getinfo and fi_fabric, and every object that is opened from there is
 * wrapped (wrapper.h). A post is checked (post.h), and becomes an operation (operation.h) until the
 * program reads its completion (queue.h). Violations are counted in memory that is shared with the
 * supervisor (shared_state.h), which sets the exit status.
 *
 * This module owns the process's mapping of that memory, and its one lock. */
#ifndef STRICT_CHECKER_H
#define STRICT_CHECKER_H

#include "shared_state.h"

#include <stddef.h>

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Set by checker_start(), which runs before any object is wrapped. */
extern struct shared_state *shared;
void checker_start(void);

/* One recursive lock guards all bookkeeping of this process. It is never held across a call to the
 * provider. */
void checker_lock(void);
void checker_unlock(void);

uint64_t hash64(uint64_t value);

#endif
