/* fabctx ends every sleep at its next periodic tick, which would hide a lost wake-up as a delay
 * that no test can tell from a stalled machine. So this suite has a ppoll of its own. */
#ifndef TESTS_SLEEPS_H
#define TESTS_SLEEPS_H

#include <poll.h>
#include <stdbool.h>

/* A longer limit means that fabctx relies on its descriptors. */
#define LONGEST_NAP_MS 2

/* Waits for a descriptor with no help from a tick. The rank fails if none becomes readable. */
int await_wake_up(struct pollfd *fds, nfds_t count);

/* While this is on, every sleep but a nap is of that kind, so no time-out may be pending. */
void sleeps_need_wake_ups(bool on);

/* The next thread that goes to sleep, even for a nap, stops just before the system call. */
void hold_next_sleeper(void);
void await_held_sleeper(void);
/* Lets it go on, to a sleep that needs a wake-up. */
void release_sleeper(void);

#endif
