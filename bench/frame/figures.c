#include "frame/figures.h"

#include "drivers/buffers.h"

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

struct figure figure_of(const char *measure, const char *subject, double value, const char *unit)
{
    return (struct figure){measure, subject, NULL, unit, NAN, NAN, NAN,
                           NAN,     value,   NAN,  NAN,  NAN, NAN, NAN};
}

void figure_report(const struct site *site, const struct figure *figure)
{
    const struct cell cells[FCX_COUNT(columns)] = {
        {.text = figure->measure},     {.number = figure->size},
        {.number = figure->ranks},     {.text = figure->subject},
        {.number = figure->value},     {.text = figure->unit},
        {.text = figure->baseline},    {.number = figure->baseline_value},
        {.number = figure->excess},    {.number = figure->ratio},
        {.number = figure->ratio_low}, {.number = figure->ratio_high},
        {.number = figure->verified},  {.number = figure->rounds}};
    report_row(site, cells);
}

static double round_trip_us(const struct order *order, const struct result *total, uint32_t ranks)
{
    (void)ranks;
    return total->seconds * 1e6 / (double)order->count;
}

static double one_way_us(const struct order *order, const struct result *total, uint32_t ranks)
{
    return round_trip_us(order, total, ranks) / 2;
}

static double million_per_s(const struct order *order, const struct result *total, uint32_t ranks)
{
    (void)order, (void)ranks;
    return total->operations / total->seconds / 1e6;
}

static double mb_per_s(const struct order *order, const struct result *total, uint32_t ranks)
{
    return million_per_s(order, total, ranks) * (double)order->size;
}

static double ns_each(const struct order *order, const struct result *total, uint32_t ranks)
{
    return 1e3 / million_per_s(order, total, ranks);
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
    double place = fraction * (double)(count - 1);
    size_t below = (size_t)floor(place), above = (size_t)ceil(place);
    return values[below] + (values[above] - values[below]) * (place - (double)below);
}

struct contender *race_enter(struct race *race, const char *name, struct crew *crew,
                             struct order order)
{
    if (race->count == FCX_COUNT(race->contenders))
        fatal("%s has too many contenders", race->measure);
    struct contender *contender = &race->contenders[race->count++];
    *contender = (struct contender){.name = name, .crew = crew, .order = order, .verified = NAN};
    return contender;
}

/* A pass of its own, because checking bytes inside the timed loops would pull every ratio to 1. */
static void verify(struct contender *contender)
{
    struct order order = contender->order;
    double messages = fmin(VERIFIED_MESSAGES, (double)VERIFIED_BYTES / (double)(order.size + 1));
    order.verify = true;
    order.count = (uint64_t)ceil(messages / (double)order.window);
    contender->verified = crew_run(contender->crew, &order).verified;
    if (contender->verified < (double)order.count)
        fatal("%s verified only %.0f messages", contender->name, contender->verified);
}

static void calibrate(struct contender *contender)
{
    struct order *order = &contender->order;
    double target = (double)settings.round_ms / 1e3;
    /* The faster of two tries counts, lest one preemption make all rounds short. */
    for (order->count = 1;; order->count *= 8) {
        double seconds = crew_run(contender->crew, order).seconds;
        if (seconds >= target / 8)
            seconds = fmin(seconds, crew_run(contender->crew, order).seconds);
        if (seconds >= target / 8) {
            order->count = (uint64_t)ceil((double)order->count * target / seconds);
            return;
        }
    }
}

void race_run(struct race *race)
{
    for (size_t i = 0; i < race->count; i++) {
        struct contender *contender = &race->contenders[i];
        report_progress("%s: %s, warming %s up", race->site->provider, race->measure,
                        contender->name);
        if (contender->order.count)
            continue;
        if (settings.verify)
            verify(contender);
        calibrate(contender);
    }
    for (size_t round = 0; round < settings.rounds; round++) {
        report_progress("%s: %s, %zu bytes, round %zu of %zu", race->site->provider, race->measure,
                        race->contenders[0].order.size, round + 1, settings.rounds);
        for (size_t i = 0; i < race->count; i++) {
            struct contender *contender = &race->contenders[round % 2 ? race->count - 1 - i : i];
            struct result total = crew_run(contender->crew, &contender->order);
            contender->values[round] =
                race->unit->of(&contender->order, &total, contender->crew->ranks);
        }
    }
}

static double median_of(const struct contender *contender)
{
    double values[ROUNDS_MAX];
    memcpy(values, contender->values, sizeof(values));
    return quantile(values, settings.rounds, 0.5);
}

void race_report(const struct race *race, const struct contender *subject,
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
        figure_of(race->measure, subject->name, median_of(subject), race->unit->name);
    if (subject->order.test != TEST_ADD_PEERS)
        figure.size = (double)subject->order.size;
    figure.ranks = subject->crew->ranks;
    figure.rounds = (double)settings.rounds;
    figure.verified = subject->verified;
    figure.baseline = baseline->name;
    figure.baseline_value = median_of(baseline);
    figure.ratio = quantile(ratios, settings.rounds, 0.5);
    figure.ratio_low = quantile(ratios, settings.rounds, 0.25);
    figure.ratio_high = quantile(ratios, settings.rounds, 0.75);
    if (race->unit == &unit_ns_per_operation)
        figure.excess = quantile(excesses, settings.rounds, 0.5);
    figure_report(race->site, &figure);
}

struct sizes sizes_or(struct sizes defaults, const struct site *site, size_t limit)
{
    struct sizes sizes = defaults;
    if (settings.size_count) {
        sizes.count = settings.size_count;
        memcpy(sizes.bytes, settings.sizes, sizeof(sizes.bytes));
    }
    for (size_t i = 0; i < sizes.count; i++)
        if (sizes.bytes[i] > limit)
            fatal("%s takes at most %zu bytes here, not %zu; give smaller --sizes", site->provider,
                  limit, sizes.bytes[i]);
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
    if (crew_ranks() % 2)
        fatal("%s runs on pairs of ranks, and there are %u; start an even number", command,
              crew_ranks());
}
