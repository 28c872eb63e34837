/* idle: what a wait costs while nothing comes. */
#include "frame/figures.h"
#include "frame/site.h"
#include "frame/tables.h"

#define ROUNDS_OF_WAITING 100 /* a second, by default */

static void measure(const char *provider, uint64_t features, const char *subject)
{
    struct site site;
    site_find(&site, provider, features);
    struct crew *crew = crew_open(&(struct crew_plan){.driver = "fabctx", .site = &site});
    report_progress("%s: waiting", site.provider);
    crew_run(crew, &(struct order){.test = TEST_PING_PONG, .window = 1, .count = 1}); /* connects */
    struct order wait = {.test = TEST_IDLE, .count = ROUNDS_OF_WAITING * settings.round_ms};
    struct figure figure =
        figure_of("idle wait", subject, 100 * crew_run(crew, &wait).values[0], "% of a core");
    figure.ranks = crew->ranks;
    figure_report(&site, &figure);
    crew_close(crew);
}

static void run(const char *provider)
{
    require_pairs("idle");
    measure(provider, FABCTX_SLEEP, "FABCTX_SLEEP");
    measure(provider, 0, "no feature");
}

const struct command idle_command = {
    .name = "idle",
    .summary = "processor use of a wait in which nothing comes",
    .help = "Measures the processor use of a wait in which nothing comes, with and without\n"
            "FABCTX_SLEEP. The wait lasts 100 times --round-ms.",
    .heeds = HEEDS_ROUND_MS,
    .run = run,
    .layout = &figure_layout,
};
