/* peers: the time and the memory that adding many peers takes. */
#include "commands/peers.h"

#include "commands/baselines.h"
#include "harness/fabric.h"
#include "harness/registry.h"

#include <stdio.h>

#define MANY 100000
#define FEW 10000

static struct task add_peers_task(double count)
{
    return (struct task){.test = TEST_ADD_PEERS, .count = (uint64_t)count};
}

static struct rank_group *open_single(const struct fabric_info *fabric, const char *workload)
{
    return rank_group_open(
        &(struct rank_group_opts){.workload = workload, .fabric = fabric, .single_process = true});
}

static struct result add_once(const struct fabric_info *fabric, const char *workload,
                              struct task task)
{
    struct rank_group *group = open_single(fabric, workload);
    struct result result = rank_group_run(group, &task);
    rank_group_close(group);
    return result;
}

double report_idle_peer(const struct fabric_info *fabric)
{
    struct result ours = add_once(fabric, "fabctx-peers", add_peers_task(MANY));
    char subject[NAME_SIZE];
    snprintf(subject, sizeof(subject), "idle peer, of %.0f", ours.operations);
    struct figure bytes =
        figure_init("memory", subject, ours.values[PEERS_HEAP_BYTES] / ours.operations, "bytes");
    if (uses_libfabric(fabric)) {
        struct result raw = add_once(fabric, "libfabric", add_peers_task(ours.operations));
        bytes.baseline = "fi_av_insert";
        bytes.baseline_value = raw.values[PEERS_HEAP_BYTES] / raw.operations;
        bytes.excess = bytes.value - bytes.baseline_value;
    }
    figure_report(fabric, &bytes);
    return ours.operations + 1; /* the process itself is one */
}

static void run(const char *provider)
{
    struct fabric_info fabric;
    fabric_probe(&fabric, provider, 0);
    double most = report_idle_peer(&fabric);
    if (most < MANY) {
        struct figure limit = figure_init("peers", "the provider's limit", most, "peers");
        figure_report(&fabric, &limit);
        return;
    }

    struct rank_group *group = open_single(&fabric, "fabctx-peers");
    struct comparison comparison = {
        .fabric = &fabric, .measure = "adding peers", .unit = &unit_ns_per_operation};
    struct contender *many = comparison_add(&comparison, "100,000", group, add_peers_task(MANY));
    struct contender *few = comparison_add(&comparison, "10,000", group, add_peers_task(FEW));
    comparison_run(&comparison);
    comparison_report(&comparison, many, few);
    struct figure opened =
        figure_init("adding peers", "100,000",
                    rank_group_run(group, &many->task).values[PEERS_OPEN_FDS], "descriptors");
    figure_report(&fabric, &opened);
    rank_group_close(group);
}

const struct command peers_command = {
    .name = "peers",
    .summary = "time and memory for adding 100,000 against 10,000 peers",
    .help = "Measures the time per peer of adding 100,000 peers, against adding 10,000, and\n"
            "counts the file descriptors that this opens. It uses one process, and sends nothing.",
    .options = TAKES_ROUNDS,
    .run = run,
    .layout = &figure_layout,
    .single_process = true,
};
