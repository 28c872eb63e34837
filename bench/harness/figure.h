/* A figure is one measured value, with its baseline if it has one. It makes one row of the
 * report. */
#ifndef BENCH_FIGURE_H
#define BENCH_FIGURE_H

#include "harness/report.h"

extern const struct layout figure_layout;

/* Start from figure_init, which leaves the other numbers NAN, and so out of the row. */
struct figure {
    const char *measure, *subject, *baseline, *unit;
    double size, ranks, rounds, verified;
    double value, baseline_value;
    double ratio, ratio_low, ratio_high; /* for a cost that adds up, set `excess` instead */
    double excess;
};

struct figure figure_init(const char *measure, const char *subject, double value, const char *unit);
void figure_report(const struct fabric_info *fabric, const struct figure *figure);

#endif
