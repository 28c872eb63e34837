/* idle: the processor time of a wait during which no message arrives. */
#include "harness/fabric.h"
#include "harness/figure.h"
#include "harness/rank_group.h"
#include "harness/registry.h"

#define ROUNDS_OF_WAITING 100 /* times --round-ms: a second, by default */

static void measure(const char *provider, uint64_t features, const char *subject)
{
    struct fabric_info fabric;
    fabric_probe(&fabric, provider, features);
    struct rank_group *group =
        rank_group_open(&(struct rank_group_opts){.workload = "fabctx", .fabric = &fabric});
    report_progress("%s: waiting", fabric.provider);
    /* One round trip, because some providers connect at the first message. */
    rank_group_run(group, &(struct task){.test = TEST_PING_PONG, .window = 1, .count = 1});
    struct task wait = {.test = TEST_IDLE, .count = ROUNDS_OF_WAITING * settings.round_ms};
    struct figure figure =
        figure_init("idle wait", subject,
                    100 * rank_group_run(group, &wait).values[IDLE_CPU_FRACTION], "% of a core");
    figure.ranks = group->ranks;
    figure_report(&fabric, &figure);
    rank_group_close(group);
}

static void run(const char *provider)
{
    require_pairs("idle");
    measure(provider, FABCTX_SLEEP, "FABCTX_SLEEP");
    measure(provider, 0, "no feature");
}

const struct command idle_command = {
    .name = "idle",
    .summary = "processor use of a wait during which no message arrives",
    .help = "Measures the processor use of a wait during which no message arrives, with and\n"
            "without FABCTX_SLEEP. The wait lasts 100 times --round-ms.",
    .options = TAKES_ROUND_MS,
    .run = run,
    .layout = &figure_layout,
};
