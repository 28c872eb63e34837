/* fabctx ends every sleep at its next periodic tick, which would hide a lost wake-up as a delay
 * that no test can tell from a stalled machine. So this suite has a ppoll of its own. */
#ifndef TESTS_SLEEPS_H
#define TESTS_SLEEPS_H

#include <poll.h>
#include <stdbool.h>

/* A nap is the short sleep with which fabctx polls a provider that cannot wake it. In any longer
 * sleep it relies on its file descriptors. */
#define LONGEST_NAP_MS 2

/* Waits for a file descriptor, with no tick to end the sleep. The rank fails if none becomes
 * readable. */
int await_wake_up(struct pollfd *fds, nfds_t count);

/* While this is on, every sleep but a nap becomes await_wake_up, so no time-out may be pending. */
void sleeps_need_wake_ups(bool on);

/* The next thread that goes to sleep, even for a nap, stops just before the system call. */
void hold_next_sleeper(void);
void await_held_sleeper(void);
/* Lets it go on, to a sleep that needs a wake-up. */
void release_sleeper(void);

#endif
