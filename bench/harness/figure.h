/* Figures: alternating rounds, and the rows that they become. */
#ifndef BENCH_FIGURE_H
#define BENCH_FIGURE_H

#include "harness/rank_group.h"
#include "harness/report.h"

#define CONTENDERS_MAX 24

extern const struct layout figure_layout;

struct unit {
    const char *name;
    double (*of)(const struct task *task, const struct result *total, uint32_t ranks);
};

extern const struct unit unit_one_way_us, unit_round_trip_us, unit_million_per_s, unit_mb_per_s,
    unit_ns_per_operation;

struct contender {
    const char *name;
    struct rank_group *group;
    struct task task; /* `count` 0 is set so that a round lasts --round-ms */
    double values[ROUNDS_MAX];
    double verified;
};

/* Contenders that take turns. Zero it, and set the first three fields. */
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

/* A row with the medians, and the median and quartiles of the rounds' ratios. It does nothing if
 * either contender is NULL. */
void comparison_report(const struct comparison *comparison, const struct contender *subject,
                       const struct contender *baseline);

/* One row. Start from figure_of, which leaves every number out. */
struct figure {
    const char *measure, *subject, *baseline, *unit;
    double size, ranks, rounds, verified;
    double value, baseline_value;
    double ratio, ratio_low, ratio_high; /* for a cost that adds up, set `excess` instead */
    double excess;
};

struct figure figure_init(const char *measure, const char *subject, double value, const char *unit);
void figure_report(const struct fabric_info *fabric, const struct figure *figure);

/* Sorts the values, and interpolates. */
double quantile(double *values, size_t count, double fraction);

/* The sizes to measure: --sizes, or else these. Refuses any above `limit`. */
struct sizes {
    size_t count;
    size_t bytes[LIST_MAX];
};

struct sizes choose_sizes(struct sizes defaults, const struct fabric_info *fabric, size_t limit);

/* --window, or fewer for large messages, and the buffer that the sizes then need. */
size_t window_for(size_t size);
size_t buffer_bytes_for(const struct sizes *sizes);

/* Refuses a number of ranks that does not make pairs. */
void require_pairs(const char *command);

#endif
