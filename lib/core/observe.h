/* The calls of <fabctx/observe.h>, for either owner. They take the lock, and `d` may be NULL. */
#ifndef FCX_OBSERVE_H
#define FCX_OBSERVE_H

#include "core/dispatcher.h"

int fcx_read_counters(struct fcx_dispatcher *d, const char *call, struct fabctx_counters *counters);
int fcx_set_watchdog(struct fcx_dispatcher *d, const char *call, int stall_ms,
                     fabctx_watchdog *callback, void *arg);
int fcx_write_trace(struct fcx_dispatcher *d, const char *call, FILE *out);

/* Finishes the heading line that the owner began, and lists the records. It expects the lock. */
void fcx_dump_records(struct fcx_dispatcher *d, FILE *out);

#endif
