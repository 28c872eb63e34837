/* What a polling loop does after a round in which nothing happened. */
#ifndef TESTS_IDLE_H
#define TESTS_IDLE_H

#include <sched.h>
#include <unistd.h>

enum {
    IDLE_SPIN_ROUNDS = 1000, /* about a millisecond, in which a running peer has answered */
    IDLE_BURST_ROUNDS = 16,  /* a long message moves in rounds that run no callback */
    IDLE_SLEEP_US = 300
};

/* Yields the core. In a long wait it sleeps between bursts of rounds, because a process that only
 * yields still takes its share of the processor from the tests that run beside it. `rounds` counts
 * the idle rounds in a row, and starts at 0. */
static inline void idle_round(unsigned *rounds)
{
    ++*rounds;
    if (*rounds > IDLE_SPIN_ROUNDS && *rounds % IDLE_BURST_ROUNDS == 0)
        usleep(IDLE_SLEEP_US);
    else
        sched_yield();
}

#endif
