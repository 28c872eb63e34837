/* register: the time of a hit in the registration cache, against a registration that bypasses
 * it. */
#include "workloads/register.h"
#include "harness/comparison.h"
#include "harness/fabric.h"
#include "harness/registry.h"

#include <stdio.h>

static struct task task_for(enum register_test test)
{
    return (struct task){.test = test, .size = REGISTER_BYTES, .window = REGISTER_ENTRIES};
}

static void measure(const struct fabric_info *fabric, const char *title, size_t allocations)
{
    struct rank_group *group = rank_group_open(
        &(struct rank_group_opts){.workload = "fabctx-register",
                                  .fabric = fabric,
                                  .single_process = true,
                                  .buffer_bytes = REGISTER_ENTRIES / allocations * REGISTER_BYTES});
    struct comparison comparison = {
        .fabric = fabric, .measure = title, .unit = &unit_ns_per_operation};
    struct contender *hit = comparison_add(&comparison, "hit", group, task_for(REGISTER_HIT));
    struct contender *both =
        comparison_add(&comparison, "hit, release", group, task_for(REGISTER_BOTH));
    struct contender *bypass =
        comparison_add(&comparison, "uncached, release", group, task_for(REGISTER_UNCACHED));
    comparison_run(&comparison);
    comparison_report(&comparison, hit, bypass);
    comparison_report(&comparison, both, bypass);
    rank_group_close(group);
}

static void run(const char *provider)
{
    char reason[TEXT_SIZE];
    struct fabric_info fabric;
    fabric_probe(&fabric, provider, 0);
    measure(&fabric, "host memory", 1);
    fabric_probe(&fabric, provider, FABCTX_THREADS);
    measure(&fabric, "host memory, threads", 1);
    if (!fabric_try_probe(&fabric, provider, FABCTX_DEVICE, reason)) {
        fprintf(stderr, PROGRAM ": GPU memory is left out: %s\n", reason);
        return;
    }
    /* With FABCTX_RMA, shm accesses GPU memory itself, so a registration reaches the provider. */
    if (!fabric_try_probe(&fabric, provider, FABCTX_DEVICE | FABCTX_RMA, reason))
        fabric_probe(&fabric, provider, FABCTX_DEVICE);
    /* The CUDA driver's search for a buffer ID slows with the number of allocations. */
    measure(&fabric, "GPU, 100 allocations", 100);
    measure(&fabric, "GPU, 10,000 allocations", REGISTER_ENTRIES);
}

const struct command register_command = {
    .name = "register",
    .summary = "time of a hit in a registration cache of 10,000 entries",
    .help = "Measures the time of a hit among 10,000 cached registrations of 4k, against a\n"
            "registration that bypasses the cache. It uses one process, and GPU memory too if\n"
            "there is any.",
    .options = TAKES_ROUNDS | TAKES_ROUND_MS,
    .run = run,
    .layout = &figure_layout,
    .single_process = true,
};
