/* clients: what a server holds after many clients have come and gone. */
#include "harness/fabric.h"
#include "harness/figure.h"
#include "harness/rank_group.h"
#include "harness/registry.h"

#include <fabctx/base.h>

#include <stdio.h>

/* So many go in one step, which --timeout limits. */
#define BATCH 50
#define WARM_UP_PART 10

static struct result serve(struct rank_group *group, const char *provider, size_t from, size_t to)
{
    for (size_t done = from; done < to; done += BATCH) {
        report_progress("%s: %zu of %zu clients", provider, done, settings.clients);
        rank_group_run(group, &(struct task){.count = to - done < BATCH ? to - done : BATCH});
    }
    return rank_group_run(group, &(struct task){0});
}

static void run(const char *provider)
{
    static const struct {
        const char *measure, *unit;
    } rows[] = {[CLIENTS_MEMORY] = {"private memory", "bytes"},
                [CLIENTS_FDS] = {"file descriptors", "descriptors"},
                [CLIENTS_MAPPINGS] = {"mappings", "mappings"},
                [CLIENTS_DEV_SHM] = {"/dev/shm in use", "bytes"}};
    struct fabric_info fabric;
    char subject[NAME_SIZE], baseline[NAME_SIZE];
    fabric_probe(&fabric, provider, FABCTX_AM);
    fabric_probe(&fabric, provider, FABCTX_AM | FABCTX_SLEEP | (fabric.offered & FABCTX_RMA));
    struct rank_group *group = rank_group_open(&(struct rank_group_opts){
        .workload = "fabctx-clients", .fabric = &fabric, .single_process = true});
    size_t early = (settings.clients + WARM_UP_PART - 1) / WARM_UP_PART;
    struct result first = serve(group, fabric.provider, 0, early);
    struct result last = serve(group, fabric.provider, early, settings.clients);
    rank_group_close(group);

    snprintf(subject, sizeof(subject), "after %zu clients", settings.clients);
    snprintf(baseline, sizeof(baseline), "after %zu", early);
    for (size_t i = 0; i < FCX_COUNT(rows); i++) {
        struct figure figure = figure_init(rows[i].measure, subject, last.values[i], rows[i].unit);
        figure.baseline = baseline;
        figure.baseline_value = first.values[i];
        figure.excess = last.values[i] - first.values[i];
        figure_report(&fabric, &figure);
    }
}

const struct command clients_command = {
    .name = "clients",
    .summary = "what a server holds after many clients have come and gone",
    .help =
        "Runs a server, and client processes in turn. Each looks it up and sends a request, and\n"
        "the server gets 64 KiB from it and replies. Every tenth client is killed once its\n"
        "request has left. It compares the server after all with the server after a tenth.",
    .options = TAKES_CLIENTS,
    .run = run,
    .layout = &figure_layout,
    .single_process = true,
};
