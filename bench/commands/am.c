/* am: active messages against the provider's best, and their memory under a flood. */
#include "commands/speed.h"
#include "core/size.h"
#include "frame/site.h"
#include "frame/tables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_CAP ((size_t)16 << 20)
#define FLOOD_STEP                                                                                 \
    10000000 /* messages to a step, so that --timeout suits a flood of any length                  \
              */

/* The flood's values. */
enum {
    BYTES_HELD,
    BYTES_HELD_AT_MOST,
    BYTES_RESIDENT_AT_MOST
};

struct field {
    struct site site, plain; /* with FABCTX_AM, and with no feature */
    struct crew *ours, *raw, *ucx_am;
};

static void race_once(const struct field *field, const char *measure, enum test test, size_t size)
{
    bool lone = test == TEST_PING_PONG;
    struct order order = {
        .test = test, .style = STYLE_AM, .size = size, .window = lone ? 1 : window_for(size)};
    struct race race = {.site = &field->site,
                        .measure = measure,
                        .unit = lone ? &unit_round_trip_us : &unit_million_per_s};
    struct contender *ours = race_enter(&race, "fabctx_am_send", field->ours, order);
    struct baselines raw = enter_baselines(&race, &field->plain, field->raw, order);
    struct contender *ucx_am =
        field->ucx_am ? race_enter(&race, "ucp_am_send_nbx", field->ucx_am, order) : NULL;
    race_run(&race);
    race_report(&race, ours, raw.send);
    race_report(&race, ours, raw.inject);
    race_report(&race, ours, ucx_am);
}

static void race_all(struct field *field)
{
    struct sizes sizes = sizes_or((struct sizes){1, {8}}, &field->site, field->site.max_am);
    struct crew_plan plan = {
        .driver = "fabctx-am", .site = &field->site, .buffer_bytes = buffer_bytes_for(&sizes)};
    field->ours = crew_open(&plan);
    plan.driver = site_raw(&field->plain)->driver;
    field->ucx_am = strcmp(field->site.provider, "ucx") == 0 ? crew_open(&plan) : NULL;
    plan.site = &field->plain;
    field->raw = crew_open(&plan);
    for (size_t i = 0; i < sizes.count; i++) {
        race_once(field, "am rate", TEST_STREAM, sizes.bytes[i]);
        if (crew_ranks() > 2)
            race_once(field, "am all-to-all", TEST_ALL_TO_ALL, sizes.bytes[i]);
        race_once(field, "am round trip", TEST_PING_PONG, sizes.bytes[i]);
    }
    crew_close(field->ours);
    crew_close(field->ucx_am);
    crew_close(field->raw);
}

static double memory_cap(void)
{
    size_t cap = DEFAULT_CAP;
    const char *text = getenv("FABCTX_AM_MEMORY");
    if (text)
        fcx_parse_size(text + strspn(text, " \t"), &cap);
    return (double)(cap ? cap : DEFAULT_CAP);
}

static void report_memory(const struct site *site, const char *subject, double bytes,
                          const char *baseline, double baseline_bytes)
{
    struct figure figure = figure_of("am memory", subject, bytes / 1024, "KiB");
    figure.ranks = crew_ranks();
    figure.baseline = baseline;
    figure.baseline_value = baseline_bytes / 1024;
    figure.excess = (bytes - baseline_bytes) / 1024;
    figure_report(site, &figure);
}

static void flood(const struct site *site)
{
    struct order order = {.test = TEST_FLOOD, .size = 8};
    struct crew_plan plan = {.driver = "fabctx-am", .site = site, .solo = true};
    struct crew *crew = crew_open(&plan);
    struct result alone = crew_run(crew, &order);
    crew_close(crew);

    plan.solo = false;
    crew = crew_open(&plan);
    struct result idle = crew_run(crew, &order), total = idle;
    while (total.operations < (double)settings.flood) {
        report_progress("%s: flood, %.0f of %zu messages", site->provider, total.operations,
                        settings.flood);
        double step = fmin(FLOOD_STEP, (double)settings.flood - total.operations);
        order.count = (uint64_t)ceil(step / 2 / crew->ranks);
        total = crew_run(crew, &order);
    }
    crew_close(crew);

    double cap = memory_cap(), peak = total.values[BYTES_HELD_AT_MOST];
    struct figure handled = figure_of("am flood", "handled", total.operations, "messages");
    handled.ranks = crew_ranks();
    figure_report(site, &handled);
    report_memory(site, "buffers, peak", peak, "the cap", cap);
    report_memory(site, "process, peak", total.values[BYTES_RESIDENT_AT_MOST], "before the flood",
                  idle.values[BYTES_RESIDENT_AT_MOST]);
    report_memory(site, "idle peers", idle.values[BYTES_HELD], "no peers",
                  alone.values[BYTES_HELD]);
    if (peak > cap)
        fatal("active messages held %.0f bytes, past their cap of %.0f", peak, cap);
}

static void run(const char *provider)
{
    struct field field;
    require_pairs("am");
    site_find(&field.site, provider, FABCTX_AM);
    site_find(&field.plain, provider, 0);
    race_all(&field);
    flood(&field.site);
}

const struct command am_command = {
    .name = "am",
    .summary = "active messages: rate, all-to-all, round trip, and memory under a flood",
    .help = "Measures the rate and the round trip of active messages, against the provider's\n"
            "tagged send and inject, and all-to-all on more than two ranks. A flood of requests\n"
            "then shows the memory that they take, and fails if that passes FABCTX_AM_MEMORY. The\n"
            "default size is 8.",
    .heeds = HEEDS_RACE | HEEDS_SIZES | HEEDS_WINDOW | HEEDS_FLOOD,
    .run = run,
    .layout = &figure_layout,
};
