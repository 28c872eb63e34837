/* am: active messages against the provider's best, and their memory under a flood. */
#include "commands/baselines.h"
#include "core/size.h"
#include "harness/fabric.h"
#include "harness/registry.h"
#include "harness/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The library's default for FABCTX_AM_MEMORY. */
#define DEFAULT_CAP ((size_t)16 << 20)
/* A flood is cut into tasks of this many messages, so that --timeout suits one of any length. */
#define FLOOD_STEP 10000000
#define KIB 1024

struct am_setup {
    struct fabric_info fabric, plain; /* with FABCTX_AM, and with no feature */
    struct rank_group *ours, *raw, *ucx_am;
};

static void compare_once(const struct am_setup *setup, const char *measure, enum test test,
                         size_t size)
{
    struct task task = task_init(test, STYLE_AM, size);
    struct comparison comparison = {.fabric = &setup->fabric,
                                    .measure = measure,
                                    .unit = test == TEST_PING_PONG ? &unit_round_trip_us
                                                                   : &unit_million_per_s};
    struct contender *ours = comparison_add(&comparison, "fabctx_am_send", setup->ours, task);
    struct baselines raw = add_baselines(&comparison, &setup->plain, setup->raw, task);
    struct contender *ucx_am =
        setup->ucx_am ? comparison_add(&comparison, "ucp_am_send_nbx", setup->ucx_am, task) : NULL;
    comparison_run(&comparison);
    comparison_report(&comparison, ours, raw.send);
    comparison_report(&comparison, ours, raw.inject);
    comparison_report(&comparison, ours, ucx_am);
}

static void compare_all(struct am_setup *setup)
{
    struct sizes sizes =
        choose_sizes((struct sizes){1, {SMALL_MESSAGE}}, &setup->fabric, setup->fabric.max_am);
    struct rank_group_opts opts = {.workload = "fabctx-am",
                                   .fabric = &setup->fabric,
                                   .buffer_bytes = buffer_bytes_for(&sizes)};
    setup->ours = rank_group_open(&opts);
    opts.workload = raw_interface_of(&setup->plain)->workload;
    setup->ucx_am = strcmp(setup->fabric.provider, "ucx") == 0 ? rank_group_open(&opts) : NULL;
    opts.fabric = &setup->plain;
    setup->raw = rank_group_open(&opts);
    for (size_t i = 0; i < sizes.count; i++) {
        compare_once(setup, "am rate", TEST_STREAM, sizes.bytes[i]);
        if (rank_group_size() > 2)
            compare_once(setup, "am all-to-all", TEST_ALL_TO_ALL, sizes.bytes[i]);
        compare_once(setup, "am round trip", TEST_PING_PONG, sizes.bytes[i]);
    }
    rank_group_close(setup->ours);
    rank_group_close(setup->ucx_am);
    rank_group_close(setup->raw);
}

static double memory_cap(void)
{
    size_t cap = DEFAULT_CAP;
    const char *text = getenv("FABCTX_AM_MEMORY");
    if (text)
        fcx_parse_size(text + strspn(text, " \t"), &cap);
    return (double)(cap ? cap : DEFAULT_CAP);
}

static void report_memory(const struct fabric_info *fabric, const char *subject, double bytes,
                          const char *baseline, double baseline_bytes)
{
    struct figure figure = figure_init("am memory", subject, bytes / KIB, "KiB");
    figure.ranks = rank_group_size();
    figure.baseline = baseline;
    figure.baseline_value = baseline_bytes / KIB;
    figure.excess = (bytes - baseline_bytes) / KIB;
    figure_report(fabric, &figure);
}

static void flood(const struct fabric_info *fabric)
{
    struct task task = {.test = TEST_FLOOD, .size = SMALL_MESSAGE};
    struct rank_group_opts opts = {
        .workload = "fabctx-am", .fabric = fabric, .single_process = true};
    struct rank_group *group = rank_group_open(&opts);
    struct result alone = rank_group_run(group, &task);
    rank_group_close(group);

    opts.single_process = false;
    group = rank_group_open(&opts);
    struct result idle = rank_group_run(group, &task), total = idle;
    while (total.operations < (double)settings.flood) {
        report_progress("%s: flood, %.0f of %zu messages", fabric->provider, total.operations,
                        settings.flood);
        double step = fmin(FLOOD_STEP, (double)settings.flood - total.operations);
        /* Each rank sends `count` requests, and each request draws a reply. */
        task.count = (uint64_t)ceil(step / 2 / group->ranks);
        total = rank_group_run(group, &task);
    }
    rank_group_close(group);

    double cap = memory_cap(), peak = total.values[FLOOD_PEAK_BYTES];
    struct figure handled = figure_init("am flood", "handled", total.operations, "messages");
    handled.ranks = rank_group_size();
    figure_report(fabric, &handled);
    report_memory(fabric, "buffers, peak", peak, "the cap", cap);
    report_memory(fabric, "process, peak", total.values[FLOOD_PEAK_RESIDENT_BYTES],
                  "before the flood", idle.values[FLOOD_PEAK_RESIDENT_BYTES]);
    report_memory(fabric, "idle peers", idle.values[FLOOD_BYTES], "no peers",
                  alone.values[FLOOD_BYTES]);
    if (peak > cap)
        fatal("active messages held %.0f bytes, past their cap of %.0f", peak, cap);
}

static void run(const char *provider)
{
    struct am_setup setup;
    require_pairs("am");
    fabric_probe(&setup.fabric, provider, FABCTX_AM);
    fabric_probe(&setup.plain, provider, 0);
    compare_all(&setup);
    flood(&setup.fabric);
}

const struct command am_command = {
    .name = "am",
    .summary = "active messages: rate, all-to-all, round trip, and memory under a flood",
    .help = "Measures the rate and the round trip of active messages, against the provider's\n"
            "tagged send and inject, and all-to-all on more than two ranks. A flood of requests\n"
            "then shows the memory that they take, and fails if that passes FABCTX_AM_MEMORY. The\n"
            "default size is 8.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_WINDOW | TAKES_FLOOD,
    .run = run,
    .layout = &figure_layout,
};
