/* matching: how FABCTX_MATCH fares with very many messages at a time. */
#include "commands/baselines.h"
#include "harness/fabric.h"
#include "harness/registry.h"
#include "harness/sizes.h"

#define FEW 10000
#define MANY 100000
#define FLOOD_MESSAGE 4096

static double ms_in_all(const struct task *task, const struct result *total)
{
    return total->seconds * MS_PER_SECOND / (double)task->count;
}

static struct task task_of(enum test test, size_t size, size_t messages)
{
    return (struct task){.test = test, .size = size, .window = messages, .count = 1};
}

static void measure_reverse(const struct fabric_info *fabric, struct rank_group *group,
                            const char *what, enum test test)
{
    static const struct unit unit = {"ms", ms_in_all};
    struct comparison comparison = {.fabric = fabric, .measure = what, .unit = &unit};
    struct contender *many =
        comparison_add(&comparison, "100,000", group, task_of(test, SMALL_MESSAGE, MANY));
    struct contender *few =
        comparison_add(&comparison, "10,000", group, task_of(test, SMALL_MESSAGE, FEW));
    comparison_run(&comparison);
    comparison_report(&comparison, many, few);
}

static void measure_flood(const struct fabric_info *fabric, struct rank_group *group)
{
    struct task task = task_of(TEST_UNEXPECTED, FLOOD_MESSAGE, MANY);
    struct result result = rank_group_run(group, &task);
    struct figure figures[] = {figure_init("flood of 100,000", "peak memory",
                                           result.values[UNEXPECTED_PEAK_BYTES], "bytes"),
                               figure_init("flood of 100,000", "only announced",
                                           result.values[UNEXPECTED_ANNOUNCEMENTS], "messages")};
    for (size_t i = 0; i < FCX_COUNT(figures); i++) {
        figures[i].size = FLOOD_MESSAGE;
        figure_report(fabric, &figures[i]);
    }
}

static void run(const char *provider)
{
    struct fabric_info fabric;
    require_pairs("matching");
    fabric_probe(&fabric, provider, 0);
    struct rank_group *group = open_matching_group((struct rank_group_opts){
        .workload = "fabctx-matching", .fabric = &fabric, .buffer_bytes = FLOOD_MESSAGE});
    measure_reverse(&fabric, group, "reverse, posted", TEST_POSTED);
    measure_reverse(&fabric, group, "reverse, unexpected", TEST_UNEXPECTED);
    measure_flood(&fabric, group);
    rank_group_close(group);
}

const struct command matching_command = {
    .name = "matching",
    .summary = "FABCTX_MATCH with very many receives or messages waiting",
    .help =
        "Times messages whose receives are posted in the reverse order, before and after they\n"
        "arrive, and compares 100,000 with 10,000. It then sends 100,000 messages of 4 KiB and\n"
        "a last one, and reports what the receiver holds when it has received only the last.",
    .options = TAKES_ROUNDS,
    .run = run,
    .layout = &figure_layout,
};
