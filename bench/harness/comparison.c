#include "harness/comparison.h"

#include "harness/sizes.h"

#include <stdlib.h>

/* --verify checks this many messages of each contender, or fewer if they pass this many bytes. */
#define VERIFIED_MESSAGES 1024
#define VERIFIED_BYTES ((size_t)32 << 20)
/* Calibration multiplies the count by this until a run lasts that fraction of a round. */
#define CALIBRATION_FACTOR 8

static double round_trip_us(const struct task *task, const struct result *total)
{
    return total->seconds * 1e6 / (double)task->count;
}

static double one_way_us(const struct task *task, const struct result *total)
{
    return round_trip_us(task, total) / 2;
}

static double million_per_s(const struct task *task, const struct result *total)
{
    (void)task;
    return total->operations / total->seconds / 1e6;
}

static double mb_per_s(const struct task *task, const struct result *total)
{
    return million_per_s(task, total) * (double)task->size;
}

static double ns_each(const struct task *task, const struct result *total)
{
    return 1e3 / million_per_s(task, total);
}

const struct unit unit_one_way_us = {"us", one_way_us}, unit_round_trip_us = {"us", round_trip_us},
                  unit_million_per_s = {"M/s", million_per_s}, unit_mb_per_s = {"MB/s", mb_per_s},
                  unit_ns_per_operation = {"ns/op", ns_each};

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

/* Sorts the values, and interpolates between the two nearest. */
static double quantile(double *values, size_t count, double fraction)
{
    qsort(values, count, sizeof(*values), ascending);
    double position = fraction * (double)(count - 1);
    size_t below = (size_t)floor(position), above = (size_t)ceil(position);
    return values[below] + (values[above] - values[below]) * (position - (double)below);
}

struct contender *comparison_add(struct comparison *comparison, const char *name,
                                 struct rank_group *group, struct task task)
{
    if (comparison->count == FCX_COUNT(comparison->contenders))
        fatal("%s has too many contenders", comparison->measure);
    struct contender *contender = &comparison->contenders[comparison->count++];
    *contender = (struct contender){.name = name, .group = group, .task = task, .verified = NAN};
    return contender;
}

/* A pass of its own, because checking bytes inside the timed loops would pull every ratio to 1. */
static void verify(struct contender *contender)
{
    struct task task = contender->task;
    task.verify = true;
    task.count = windows_for(&task, VERIFIED_MESSAGES, VERIFIED_BYTES);
    contender->verified = rank_group_run(contender->group, &task).verified;
    if (contender->verified < (double)task.count)
        fatal("%s verified only %.0f messages", contender->name, contender->verified);
}

static void calibrate(struct contender *contender)
{
    struct task *task = &contender->task;
    double target = (double)settings.round_ms / MS_PER_SECOND;
    /* The faster of two runs counts, so that one preemption cannot make all rounds too short. */
    for (task->count = 1;; task->count *= CALIBRATION_FACTOR) {
        double seconds = rank_group_run(contender->group, task).seconds;
        if (seconds >= target / CALIBRATION_FACTOR)
            seconds = fmin(seconds, rank_group_run(contender->group, task).seconds);
        if (seconds >= target / CALIBRATION_FACTOR) {
            task->count = (uint64_t)ceil((double)task->count * target / seconds);
            return;
        }
    }
}

void comparison_run(struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->count; i++) {
        struct contender *contender = &comparison->contenders[i];
        report_progress("%s: %s, warming %s up", comparison->fabric->provider, comparison->measure,
                        contender->name);
        if (contender->task.count)
            continue;
        if (settings.verify)
            verify(contender);
        calibrate(contender);
    }
    for (size_t round = 0; round < settings.rounds; round++) {
        report_progress("%s: %s, %zu bytes, round %zu of %zu", comparison->fabric->provider,
                        comparison->measure, comparison->contenders[0].task.size, round + 1,
                        settings.rounds);
        for (size_t i = 0; i < comparison->count; i++) {
            struct contender *contender =
                &comparison->contenders[round % 2 ? comparison->count - 1 - i : i];
            struct result total = rank_group_run(contender->group, &contender->task);
            contender->values[round] = comparison->unit->value_of(&contender->task, &total);
        }
    }
}

static double median_of(const struct contender *contender)
{
    double values[ROUNDS_MAX];
    memcpy(values, contender->values, sizeof(values));
    return quantile(values, settings.rounds, 0.5);
}

void comparison_report(const struct comparison *comparison, const struct contender *subject,
                       const struct contender *baseline)
{
    if (!subject || !baseline)
        return;
    double ratios[ROUNDS_MAX], excesses[ROUNDS_MAX];
    for (size_t round = 0; round < settings.rounds; round++) {
        ratios[round] = subject->values[round] / baseline->values[round];
        excesses[round] = subject->values[round] - baseline->values[round];
    }
    struct figure figure =
        figure_init(comparison->measure, subject->name, median_of(subject), comparison->unit->name);
    if (subject->task.test != TEST_ADD_PEERS)
        figure.size = (double)subject->task.size;
    figure.ranks = subject->group->ranks;
    figure.rounds = (double)settings.rounds;
    figure.verified = subject->verified;
    figure.baseline = baseline->name;
    figure.baseline_value = median_of(baseline);
    figure.ratio = quantile(ratios, settings.rounds, 0.5);
    figure.ratio_low = quantile(ratios, settings.rounds, 0.25);
    figure.ratio_high = quantile(ratios, settings.rounds, 0.75);
    if (comparison->unit == &unit_ns_per_operation)
        figure.excess = quantile(excesses, settings.rounds, 0.5);
    figure_report(comparison->fabric, &figure);
}
