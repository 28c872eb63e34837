/* One run of the simulator: random traffic with faults, a calm in which all must finish, and a
 * close that must leave nothing. */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include <stdint.h>
#include <stdio.h>

/* What is 0 is drawn from the seed. */
struct scenario {
    uint64_t seed;
    unsigned ranks;
    unsigned steps;
    FILE *log;
};

/* It returns only if every check holds. */
void scenario_run(const struct scenario *scenario);

#endif
