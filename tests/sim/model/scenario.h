/* One run of the simulator: random traffic with faults, a calm in which all must finish, and a
 * close that must leave nothing. */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* What is 0 is drawn from the seed. */
struct scenario {
    uint64_t seed;
    unsigned ranks;
    unsigned steps;
    /* Endpoints without ranks close and are killed, and nothing else goes wrong. No loss between
     * live peers is then excused. */
    bool only_restarts;
    bool linear; /* see linear.c */
    FILE *log;
};

/* It returns only if every check holds. */
void scenario_run(const struct scenario *scenario);
/* Its part for `linear`, between the beginning and the end of a run. */
void linear_run(const struct scenario *scenario);

#endif
