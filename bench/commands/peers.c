/* peers: what adding very many costs. */
#include "commands/peers.h"

#include "drivers/peers.h"
#include "frame/figures.h"
#include "frame/site.h"
#include "frame/tables.h"

#include <stdio.h>

#define MANY 100000
#define FEW 10000

static struct order adding(double count)
{
    return (struct order){.test = TEST_ADD_PEERS, .count = (uint64_t)count};
}

static struct crew *open_solo(const struct site *site, const char *driver)
{
    return crew_open(&(struct crew_plan){.driver = driver, .site = site, .solo = true});
}

static struct result add_once(const struct site *site, const char *driver, struct order order)
{
    struct crew *crew = open_solo(site, driver);
    struct result result = crew_run(crew, &order);
    crew_close(crew);
    return result;
}

double report_idle_peer(const struct site *site)
{
    struct result ours = add_once(site, "fabctx-peers", adding(MANY));
    char subject[NAME_ROOM];
    snprintf(subject, sizeof(subject), "idle peer, of %.0f", ours.operations);
    struct figure bytes =
        figure_of("memory", subject, ours.values[PEERS_HEAP_BYTES] / ours.operations, "bytes");
    if (site_is_libfabric(site)) {
        struct result raw = add_once(site, "libfabric", adding(ours.operations));
        bytes.baseline = "fi_av_insert";
        bytes.baseline_value = raw.values[PEERS_HEAP_BYTES] / raw.operations;
        bytes.excess = bytes.value - bytes.baseline_value;
    }
    figure_report(site, &bytes);
    return ours.operations + 1; /* the process itself is one */
}

static void run(const char *provider)
{
    struct site site;
    site_find(&site, provider, 0);
    double most = report_idle_peer(&site);
    if (most < MANY) {
        struct figure limit = figure_of("peers", "the provider's limit", most, "peers");
        figure_report(&site, &limit);
        return;
    }

    struct crew *crew = open_solo(&site, "fabctx-peers");
    struct race race = {.site = &site, .measure = "adding peers", .unit = &unit_ns_per_operation};
    struct contender *many = race_enter(&race, "100,000", crew, adding(MANY));
    struct contender *few = race_enter(&race, "10,000", crew, adding(FEW));
    race_run(&race);
    race_report(&race, many, few);
    struct figure opened =
        figure_of("adding peers", "100,000", crew_run(crew, &many->order).values[PEERS_DESCRIPTORS],
                  "descriptors");
    figure_report(&site, &opened);
    crew_close(crew);
}

const struct command peers_command = {
    .name = "peers",
    .summary = "time and memory for adding 100,000 against 10,000 peers",
    .help = "Measures the time per peer of adding 100,000 peers, against adding 10,000, and\n"
            "counts the descriptors that this opens. It uses one process, and sends nothing.",
    .heeds = HEEDS_ROUNDS,
    .run = run,
    .layout = &figure_layout,
    .solo = true,
};
