/* threads: the rate of several threads on one endpoint. */
#include "commands/baselines.h"
#include "harness/fabric.h"
#include "harness/registry.h"
#include "harness/sizes.h"

#include <stdio.h>

struct groups {
    struct rank_group *matching, *plain, *raw;
};

static void measure(const struct fabric_info *fabric, const struct groups *groups, size_t size,
                    size_t threads)
{
    char what[NAME_SIZE];
    snprintf(what, sizeof(what), "rate, %zu thread%s", threads, threads == 1 ? "" : "s");
    struct comparison comparison = {.fabric = fabric, .measure = what, .unit = &unit_million_per_s};
    struct task task = task_init(TEST_THREADS, STYLE_SEND, size);
    task.threads = threads;
    struct contender *ours[3] = {comparison_add(&comparison, MATCHING_SEND, groups->matching, task),
                                 comparison_add(&comparison, "fabctx_send", groups->plain, task)};
    struct baselines raw = add_baselines(&comparison, fabric, groups->raw, task);
    task.style = STYLE_ADOPTED;
    if (uses_libfabric(fabric))
        ours[2] = comparison_add(&comparison, "adopted queue", groups->raw, task);
    comparison_run(&comparison);
    for (size_t i = 0; i < FCX_COUNT(ours); i++) {
        comparison_report(&comparison, ours[i], raw.send);
        comparison_report(&comparison, ours[i], raw.inject);
    }
}

static void run(const char *provider)
{
    struct fabric_info fabric;
    require_pairs("threads");
    fabric_probe(&fabric, provider, FABCTX_THREADS);
    struct sizes sizes =
        choose_sizes((struct sizes){1, {SMALL_MESSAGE}}, &fabric, fabric.max_message);
    struct rank_group_opts opts = {.workload = "fabctx", .fabric = &fabric, .threaded = true};
    struct groups groups = {.plain = rank_group_open(&opts), .matching = open_matching_group(opts)};
    opts.workload = raw_interface_of(&fabric)->workload;
    groups.raw = rank_group_open(&opts);
    for (size_t i = 0; i < sizes.count; i++)
        for (size_t j = 0; j < settings.thread_count; j++)
            measure(&fabric, &groups, sizes.bytes[i], settings.threads[j]);
    rank_group_close(groups.matching);
    rank_group_close(groups.plain);
    rank_group_close(groups.raw);
}

const struct command threads_command = {
    .name = "threads",
    .summary = "tagged messages per second from threads that share an endpoint",
    .help =
        "Measures the loop of `rate` in several threads of each rank, which share one endpoint\n"
        "and all make progress. It compares fabctx in both modes, and an adopted queue, with the\n"
        "provider's own thread-safe mode. Each thread is pinned to a core, while there are any.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_WINDOW | TAKES_THREADS,
    .run = run,
    .layout = &figure_layout,
};
