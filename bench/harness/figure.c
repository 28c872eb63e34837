#include "harness/figure.h"

#include "workloads/buffers.h"

#include <stdlib.h>
#include <string.h>

#define WINDOW_BYTES ((size_t)16 << 20)
#define VERIFIED_BYTES ((size_t)32 << 20)
#define VERIFIED_MESSAGES 1024

static const struct column columns[] = {
    {"measure", "measure", COLUMN_TEXT},     {"size", "size", COLUMN_BYTES},
    {"ranks", "ranks", COLUMN_NUMBER},       {"subject", "of", COLUMN_TEXT},
    {"value", "value", COLUMN_NUMBER},       {"unit", "unit", COLUMN_TEXT},
    {"baseline", "against", COLUMN_TEXT},    {"baseline_value", "value", COLUMN_NUMBER},
    {"excess", "excess", COLUMN_NUMBER},     {"ratio", "ratio", COLUMN_NUMBER},
    {"ratio_low", "q1", COLUMN_NUMBER},      {"ratio_high", "q3", COLUMN_NUMBER},
    {"verified", "verified", COLUMN_NUMBER}, {"rounds", NULL, COLUMN_NUMBER}};

const struct layout figure_layout = {
    columns, FCX_COUNT(columns),
    "Timed figures are medians over alternating rounds. Half of the rounds' ratios lie between q1 "
    "and q3."};

struct figure figure_init(const char *measure, const char *subject, double value, const char *unit)
{
    return (struct figure){measure, subject, NULL, unit, NAN, NAN, NAN,
                           NAN,     value,   NAN,  NAN,  NAN, NAN, NAN};
}

void figure_report(const struct fabric_info *fabric, const struct figure *figure)
{
    const struct cell cells[FCX_COUNT(columns)] = {
        {.text = figure->measure},     {.number = figure->size},
        {.number = figure->ranks},     {.text = figure->subject},
        {.number = figure->value},     {.text = figure->unit},
        {.text = figure->baseline},    {.number = figure->baseline_value},
        {.number = figure->excess},    {.number = figure->ratio},
        {.number = figure->ratio_low}, {.number = figure->ratio_high},
        {.number = figure->verified},  {.number = figure->rounds}};
    report_row(fabric, cells);
}

static double round_trip_us(const struct task *task, const struct result *total, uint32_t ranks)
{
    (void)ranks;
    return total->seconds * 1e6 / (double)task->count;
}

static double one_way_us(const struct task *task, const struct result *total, uint32_t ranks)
{
    return round_trip_us(task, total, ranks) / 2;
}

static double million_per_s(const struct task *task, const struct result *total, uint32_t ranks)
{
    (void)task, (void)ranks;
    return total->operations / total->seconds / 1e6;
}

static double mb_per_s(const struct task *task, const struct result *total, uint32_t ranks)
{
    return million_per_s(task, total, ranks) * (double)task->size;
}

static double ns_each(const struct task *task, const struct result *total, uint32_t ranks)
{
    return 1e3 / million_per_s(task, total, ranks);
}

const struct unit unit_one_way_us = {"us", one_way_us}, unit_round_trip_us = {"us", round_trip_us},
                  unit_million_per_s = {"M/s", million_per_s}, unit_mb_per_s = {"MB/s", mb_per_s},
                  unit_ns_per_operation = {"ns/op", ns_each};

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double quantile(double *values, size_t count, double fraction)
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
    double messages = fmin(VERIFIED_MESSAGES, (double)VERIFIED_BYTES / (double)(task.size + 1));
    task.verify = true;
    task.count = (uint64_t)ceil(messages / (double)task.window);
    contender->verified = rank_group_run(contender->group, &task).verified;
    if (contender->verified < (double)task.count)
        fatal("%s verified only %.0f messages", contender->name, contender->verified);
}

static void calibrate(struct contender *contender)
{
    struct task *task = &contender->task;
    double target = (double)settings.round_ms / 1e3;
    /* The faster of two tries counts, lest one preemption make all rounds short. */
    for (task->count = 1;; task->count *= 8) {
        double seconds = rank_group_run(contender->group, task).seconds;
        if (seconds >= target / 8)
            seconds = fmin(seconds, rank_group_run(contender->group, task).seconds);
        if (seconds >= target / 8) {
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
            contender->values[round] =
                comparison->unit->of(&contender->task, &total, contender->group->ranks);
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

struct sizes choose_sizes(struct sizes defaults, const struct fabric_info *fabric, size_t limit)
{
    struct sizes sizes = defaults;
    if (settings.size_count) {
        sizes.count = settings.size_count;
        memcpy(sizes.bytes, settings.sizes, sizeof(sizes.bytes));
    }
    for (size_t i = 0; i < sizes.count; i++)
        if (sizes.bytes[i] > limit)
            fatal("%s takes at most %zu bytes here, not %zu; give smaller --sizes",
                  fabric->provider, limit, sizes.bytes[i]);
    return sizes;
}

size_t window_for(size_t size)
{
    if (size * settings.window <= WINDOW_BYTES)
        return settings.window;
    return size < WINDOW_BYTES ? WINDOW_BYTES / size : 1;
}

size_t buffer_bytes_for(const struct sizes *sizes)
{
    size_t most = 0;
    for (size_t i = 0; i < sizes->count; i++) {
        size_t bytes = window_for(sizes->bytes[i]) * slot_bytes(sizes->bytes[i]);
        most = bytes > most ? bytes : most;
    }
    return most;
}

void require_pairs(const char *command)
{
    if (rank_group_size() % 2)
        fatal("%s runs on pairs of ranks, and there are %u; start an even number", command,
              rank_group_size());
}
