/* The one command of fabctx-compare: fabctx, the raw interfaces and MPI, all in the same rounds. */
#include "commands/speed.h"
#include "compare/relay.h"
#include "frame/launcher.h"
#include "frame/site.h"
#include "frame/tables.h"

#include <stdlib.h>
#include <string.h>

#define SMALL 8
#define LARGE (1 << 20)

/* A crew, and how it stands to one of fabctx's providers. */
struct entrant {
    enum {
        OURS,
        RAW,
        MPI
    } kind;
    const struct site *site;
    const struct mpi_setup *setup;
    struct crew *crew;
};

static const char *const providers[] = {
#ifdef __x86_64__
    "psm2", "psm2-native",
#endif
    "shm", "ucx"};

static struct site sites[FCX_COUNT(providers)];
static struct entrant entrants[CONTENDERS_MAX];
static size_t entrant_count;

static void admit(struct entrant entrant, const char *driver)
{
    size_t buffer_bytes = buffer_bytes_for(&(struct sizes){2, {SMALL, LARGE}});
    report_progress("%s: starting %s", entrant.site->provider, driver);
    entrant.crew = crew_open(
        &(struct crew_plan){.driver = driver, .site = entrant.site, .buffer_bytes = buffer_bytes});
    entrants[entrant_count++] = entrant;
}

static void admit_all(void)
{
    for (size_t i = 0; i < FCX_COUNT(providers); i++) {
        const struct site *site = &sites[i];
        site_find(&sites[i], providers[i], 0);
        admit((struct entrant){.kind = OURS, .site = site}, "fabctx");
        admit((struct entrant){.kind = RAW, .site = site}, site_raw(site)->driver);
        for (const struct mpi_setup *setup = mpi_setups; setup->name; setup++)
            if (strcmp(setup->provider, site->provider) == 0)
                admit((struct entrant){.kind = MPI, .site = site, .setup = setup},
                      setup->driver.name);
    }
}

/* An entrant may run with several calls. */
static void enter(struct race *race, const struct entrant *entrant, struct order order)
{
    if (entrant->kind == RAW) {
        enter_baselines(race, entrant->site, entrant->crew, order);
        return;
    }
    race_enter(race, entrant->kind == OURS ? "fabctx_send" : "MPI_Isend", entrant->crew, order);
    order.style = STYLE_INJECT;
    if (entrant->kind == MPI && order.size == SMALL)
        race_enter(race, "MPI_Send", entrant->crew, order);
}

/* "WHO: CALL". The table takes the best call of each WHO. */
static void name_contender(char name[TEXT_ROOM], const struct entrant *entrant, const char *call)
{
    if (entrant->kind == MPI)
        snprintf(name, TEXT_ROOM, "%s: %s%s", entrant->setup->name, call,
                 entrant->setup->driver.raw ? ", fabctx's settings" : "");
    else
        snprintf(name, TEXT_ROOM, "%s %s: %s", entrant->kind == OURS ? "fabctx" : "raw",
                 entrant->site->provider, call);
}

static bool are_compared(const struct entrant *ours, const struct entrant *other)
{
    return ours->kind == OURS &&
           (other->kind == MPI || (other->kind == RAW && other->site == ours->site));
}

static void measure(const char *what, const struct unit *unit, enum test test, size_t size)
{
    static char names[CONTENDERS_MAX][TEXT_ROOM];
    const struct entrant *entrant_of[CONTENDERS_MAX] = {0};
    struct race race = {.site = sites, .measure = what, .unit = unit};
    struct order order = {
        .test = test, .size = size, .window = test == TEST_PING_PONG ? 1 : window_for(size)};
    for (size_t i = 0, named = 0; i < entrant_count; i++) {
        for (enter(&race, &entrants[i], order); named < race.count; named++) {
            name_contender(names[named], &entrants[i], race.contenders[named].name);
            race.contenders[named].name = names[named];
            entrant_of[named] = &entrants[i];
        }
    }
    race_run(&race);
    for (size_t ours = 0; ours < CONTENDERS_MAX && entrant_of[ours]; ours++) {
        race.site = entrant_of[ours]->site;
        for (size_t other = 0; other < CONTENDERS_MAX && entrant_of[other]; other++)
            if (are_compared(entrant_of[ours], entrant_of[other]))
                race_report(&race, &race.contenders[ours], &race.contenders[other]);
    }
}

static void compare(const char *provider)
{
    if (*provider || settings.size_count || launcher.present || settings.ranks != 2)
        fatal("the comparison has its own providers, sizes and two ranks; leave out --provider, "
              "FABCTX_PROVIDER, --sizes, --ranks and any launcher");
    admit_all();
    measure("latency", &unit_one_way_us, TEST_PING_PONG, SMALL);
    measure("rate", &unit_million_per_s, TEST_STREAM, SMALL);
    measure("bandwidth", &unit_mb_per_s, TEST_STREAM, LARGE);
    for (size_t i = 0; i < entrant_count; i++)
        crew_close(entrants[i].crew);
}

static const struct command compare_command = {
    .name = "compare",
    .summary = "fabctx, the raw interfaces and MPI",
    .help = "Races fabctx, the raw interfaces, Open MPI and MPICH. `make compare` runs it.",
    .heeds = HEEDS_RACE,
    .run = compare,
    .layout = &figure_layout,
};

const struct command *const commands[] = {&compare_command, NULL};
