/* overhead and timeouts: what fabctx adds to an operation, in one process that sends to itself. */
#include "commands/peers.h"
#include "frame/callgrind.h"
#include "frame/figures.h"
#include "frame/site.h"
#include "frame/tables.h"

#include <fabctx/req.h>

#define COUNTED_MESSAGES 2048
#define COUNTED_BYTES ((size_t)16 << 20)

static struct order self_order(enum style style, size_t size)
{
    return (struct order){
        .test = TEST_SELF, .style = style, .size = size, .window = window_for(size)};
}

static struct counts count_per_operation(struct crew *crew, enum style style, size_t size)
{
    struct order order = self_order(style, size);
    double messages = fmin(COUNTED_MESSAGES, (double)COUNTED_BYTES / (double)(size + 1));
    order.count = (uint64_t)ceil(messages / (double)order.window);
    report_progress("%s: counting instructions, %zu bytes", crew->title, size);
    double operations = crew_run(crew, &order).operations;
    struct counts counts = callgrind_take();
    return (struct counts){counts.instructions / operations, counts.in_library / operations,
                           counts.in_tracing / operations, counts.allocations / operations};
}

static void report_count(const struct site *site, size_t size, const char *measure,
                         const char *subject, double value, const char *baseline,
                         double baseline_value)
{
    struct figure figure = figure_of(measure, subject, value, "per op");
    figure.size = (double)size;
    figure.baseline = baseline;
    figure.baseline_value = baseline_value;
    figure.excess = value - baseline_value;
    figure_report(site, &figure);
}

static void report_counts(const struct site *site, size_t size, const char *subject,
                          struct counts ours, const char *baseline, struct counts theirs)
{
    report_count(site, size, "instructions", subject, ours.instructions, baseline,
                 theirs.instructions);
    report_count(site, size, "instructions in fabctx", subject, ours.in_library, NULL, NAN);
    report_count(site, size, "instructions in tracing, off", subject, ours.in_tracing, NULL, NAN);
    report_count(site, size, "allocations", subject, ours.allocations, baseline,
                 theirs.allocations);
}

/* Every count has a new process, so that none inherits the state of the provider's pools. */
static struct counts count(const struct site *site, const char *driver, enum style style,
                           size_t size)
{
    struct crew *crew =
        crew_open(&(struct crew_plan){.driver = driver,
                                      .site = site,
                                      .buffer_bytes = buffer_bytes_for(&(struct sizes){1, {size}}),
                                      .solo = true,
                                      .wrapper = callgrind_command()});
    struct counts counts = count_per_operation(crew, style, size);
    crew_close(crew);
    return counts;
}

static void count_instructions(const struct site *site, size_t size)
{
    const struct raw_interface *raw = site_raw(site);
    if (site_is_libfabric(site)) {
        struct counts adopted = count(site, raw->driver, STYLE_ADOPTED, size);
        report_counts(site, size, "adopted queue", adopted, "bare callback",
                      count(site, raw->driver, STYLE_CALLBACK, size));
    }
    struct counts endpoint = count(site, "fabctx", STYLE_SEND, size);
    report_counts(site, size, "endpoint", endpoint, raw->send,
                  count(site, raw->driver, STYLE_SEND, size));
}

/* Races `subject` against `baseline`, each in a process of its own. */
static void race_two(const char *measure, struct crew_plan plan, const char *subject,
                     struct order subject_order, const char *baseline, struct order baseline_order)
{
    struct race race = {.site = plan.site, .measure = measure, .unit = &unit_ns_per_operation};
    plan.solo = true;
    plan.buffer_bytes = buffer_bytes_for(&(struct sizes){1, {subject_order.size}});
    struct contender *first = race_enter(&race, subject, crew_open(&plan), subject_order);
    plan.traced = false;
    struct contender *second = race_enter(&race, baseline, crew_open(&plan), baseline_order);
    race_run(&race);
    race_report(&race, first, second);
    crew_close(first->crew);
    crew_close(second->crew);
}

static void time_tracing(const struct site *site, const char *subject, const char *driver,
                         enum style style)
{
    struct order order = self_order(style, 8);
    race_two("tracing, on", (struct crew_plan){.driver = driver, .site = site, .traced = true},
             subject, order, "off", order);
}

static void overhead(const char *provider)
{
    struct site site;
    callgrind_command();
    site_find(&site, provider, 0);
    /* Injecting saves the provider work, which would hide ours; so a longer message too. */
    struct sizes sizes =
        sizes_or((struct sizes){2, {8, site.max_inject + 8}}, &site, site.max_message);
    for (size_t i = 0; i < sizes.count; i++)
        count_instructions(&site, sizes.bytes[i]);
    if (site_is_libfabric(&site))
        time_tracing(&site, "adopted queue", "libfabric", STYLE_ADOPTED);
    time_tracing(&site, "endpoint", "fabctx", STYLE_SEND);

    struct figure record = figure_of("memory", "a record", sizeof(struct fabctx_req), "bytes");
    figure_report(&site, &record);
    report_idle_peer(&site);
}

static void timeouts(const char *provider)
{
    struct site site;
    site_find(&site, provider, 0);
    if (!site_is_libfabric(&site))
        fatal("timeouts uses an adopted queue, so it needs a libfabric provider, not %s",
              site.provider);
    struct order many = self_order(STYLE_TIMED, 8), few = many;
    struct crew_plan plan = {.driver = "libfabric", .site = &site};
    many.armed = 100000;
    few.armed = 1000;
    race_two("time-outs", plan, "100,000 armed", many, "1,000 armed", few);
    race_two("time-outs", plan, "1,000 armed", few, "none set", self_order(STYLE_ADOPTED, 8));
}

const struct command overhead_command = {
    .name = "overhead",
    .summary = "instructions (by callgrind), allocations, tracing and memory",
    .help = "Counts the instructions and allocations that fabctx adds to an operation, in one\n"
            "process that sends to itself under valgrind's callgrind. It also gives the cost of\n"
            "tracing, and the bytes of a record and of an idle peer. The default sizes are 8, and\n"
            "8 past the inject limit.",
    .heeds = HEEDS_RACE | HEEDS_SIZES | HEEDS_WINDOW,
    .run = overhead,
    .layout = &figure_layout,
    .solo = true,
};

const struct command timeouts_command = {
    .name = "timeouts",
    .summary = "time per operation with 100,000 against 1,000 time-outs armed",
    .help = "Measures the time per operation on an adopted queue with 100,000 time-outs armed,\n"
            "against 1,000 and against none. It uses one process, and needs a libfabric provider.",
    .heeds = HEEDS_RACE | HEEDS_WINDOW,
    .run = timeouts,
    .layout = &figure_layout,
    .solo = true,
};
