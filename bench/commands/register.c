/* register: what the registration cache takes for a hit, beside a registration that bypasses it. */
#include "drivers/register.h"
#include "frame/figures.h"
#include "frame/site.h"
#include "frame/tables.h"

#include <stdio.h>

static struct order order_for(enum register_test test)
{
    return (struct order){.test = test, .size = REGISTER_BYTES, .window = REGISTER_ENTRIES};
}

static void measure(const struct site *site, const char *title, size_t allocations)
{
    struct crew *crew = crew_open(
        &(struct crew_plan){.driver = "fabctx-register",
                            .site = site,
                            .solo = true,
                            .buffer_bytes = REGISTER_ENTRIES / allocations * REGISTER_BYTES});
    struct race race = {.site = site, .measure = title, .unit = &unit_ns_per_operation};
    struct contender *hit = race_enter(&race, "hit", crew, order_for(REGISTER_HIT));
    struct contender *both = race_enter(&race, "hit, release", crew, order_for(REGISTER_BOTH));
    struct contender *bypass =
        race_enter(&race, "uncached, release", crew, order_for(REGISTER_UNCACHED));
    race_run(&race);
    race_report(&race, hit, bypass);
    race_report(&race, both, bypass);
    crew_close(crew);
}

static void run(const char *provider)
{
    char reason[TEXT_ROOM];
    struct site site;
    site_find(&site, provider, 0);
    measure(&site, "host memory", 1);
    site_find(&site, provider, FABCTX_THREADS);
    measure(&site, "host memory, threads", 1);
    if (!site_try(&site, provider, FABCTX_DEVICE, reason)) {
        fprintf(stderr, PROGRAM ": GPU memory is left out: %s\n", reason);
        return;
    }
    /* With it, shm takes GPU memory itself, so that a registration reaches the provider. */
    if (!site_try(&site, provider, FABCTX_DEVICE | FABCTX_RMA, reason))
        site_find(&site, provider, FABCTX_DEVICE);
    /* The driver's search for a buffer ID slows with the number of allocations. */
    measure(&site, "GPU, 100 allocations", 100);
    measure(&site, "GPU, 10,000 allocations", REGISTER_ENTRIES);
}

const struct command register_command = {
    .name = "register",
    .summary = "time of a hit in a registration cache of 10,000 entries",
    .help = "Measures the time of a hit among 10,000 cached registrations of 4k, against a\n"
            "registration that bypasses the cache. It uses one process, and GPU memory too if\n"
            "there is any.",
    .heeds = HEEDS_ROUNDS | HEEDS_ROUND_MS,
    .run = run,
    .layout = &figure_layout,
    .solo = true,
};
