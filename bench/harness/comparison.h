/* A comparison times several contenders in alternating rounds, so that a change in the machine's
 * speed affects them alike. It owns their values, but not their rank groups.
 *
 * Zero it and set its first three fields. Then add the contenders, run it once, and report any
 * pairs of them. */
#ifndef BENCH_COMPARISON_H
#define BENCH_COMPARISON_H

#include "harness/figure.h"
#include "harness/rank_group.h"

#define CONTENDERS_MAX 64

/* Turns the result of one round into a value. */
struct unit {
    const char *name;
    double (*value_of)(const struct task *task, const struct result *total);
};

extern const struct unit unit_one_way_us, unit_round_trip_us, unit_million_per_s, unit_mb_per_s,
    unit_ns_per_operation;

struct contender {
    const char *name;
    struct rank_group *group;
    struct task task; /* a `count` of 0 is replaced by one that lasts --round-ms */
    double values[ROUNDS_MAX];
    double verified; /* messages; NAN without --verify */
};

struct comparison {
    const struct fabric_info *fabric;
    const char *measure;
    const struct unit *unit;
    size_t count;
    struct contender contenders[CONTENDERS_MAX];
};

struct contender *comparison_add(struct comparison *comparison, const char *name,
                                 struct rank_group *group, struct task task);

/* Verifies if asked, calibrates, and runs the rounds, every other one in reverse order. */
void comparison_run(struct comparison *comparison);

/* Reports a row with both medians, and the median and quartiles of the rounds' ratios. It does
 * nothing if either contender is NULL. */
void comparison_report(const struct comparison *comparison, const struct contender *subject,
                       const struct contender *baseline);

#endif
