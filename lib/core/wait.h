/* Waiting for progress: spinning, sleeping and being woken. It owns the dispatcher's `waiters`.
 *
 * At most one thread sleeps on the file descriptors. Other waiting threads sleep on a condition
 * variable, and all return when any round has run callbacks. */
#ifndef FCX_WAIT_H
#define FCX_WAIT_H

#include "core/dispatcher.h"

int fcx_waiters_init(struct fcx_dispatcher *d, int provider_fd);
void fcx_waiters_destroy(struct fcx_dispatcher *d);
/* Returns when no other thread is waiting or running callbacks. */
void fcx_end_waits(struct fcx_dispatcher *d);
/* One idle step of a loop that began at `since`: spins at first, and later sleeps. */
void fcx_idle(struct fcx_dispatcher *d, int64_t since, int64_t now, int64_t deadline);

/* The public calls of the same names. They take the lock themselves, and `d` may be NULL. */
int fcx_wait(struct fcx_dispatcher *d, const char *call, int timeout_ms);
void fcx_wake(struct fcx_dispatcher *d);
int fcx_wait_fd(struct fcx_dispatcher *d, const char *call);
int fcx_trywait(struct fcx_dispatcher *d, const char *call, int *sleep_at_most_ms);

#endif
