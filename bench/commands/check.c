/* check: the acceptance run. Every feature between all ranks, with the data verified. */
#include "workloads/check.h"

#include "commands/baselines.h"
#include "harness/fabric.h"
#include "harness/rank_group.h"
#include "harness/registry.h"

#include <stdio.h>
#include <string.h>

struct check {
    const char *name, *workload;
    uint64_t features;
    struct task task;
};

/* The timed loops serve as checks too. */
#define LOOP(loop_style, bytes, slots, iterations)                                                 \
    {                                                                                              \
        .test = TEST_ALL_TO_ALL, .style = (loop_style), .size = (bytes), .window = (slots),        \
        .count = (iterations), .verify = true                                                      \
    }

/* The workload of workloads/check.h, which takes one task for each distance between ranks. */
static const char stepwise[] = "fabctx-check";
/* The same for buffers on a GPU, and its tasks. */
static const char on_gpu[] = "fabctx-check-gpu";
#define GPU(gpu_test, gpu_style, bytes)                                                            \
    {                                                                                              \
        .test = (gpu_test), .style = (gpu_style), .size = (bytes), .window = 1                     \
    }

/* Consecutive checks with the same workload and features share one rank group. */
static const struct check checks[] = {
    {"empty messages", "fabctx", 0, LOOP(STYLE_SEND, 0, 8, 1)},
    {"8-byte messages", "fabctx", 0, LOOP(STYLE_SEND, 8, 64, 4)},
    {"16 KiB messages", "fabctx", 0, LOOP(STYLE_SEND, 16 << 10, 16, 2)},
    {"1 MiB messages", "fabctx", 0, LOOP(STYLE_SEND, CHECK_LARGE, 3, 1)},
    {"inject", "fabctx", 0, LOOP(STYLE_INJECT, 8, 64, 4)},
    {"unexpected messages, in order", stepwise, 0, {.test = CHECK_UNEXPECTED}},
    {"wildcard tags", stepwise, 0, {.test = CHECK_WILDCARDS}},
    {"scatter-gather", stepwise, 0, {.test = CHECK_SCATTER_GATHER}},
    {"truncation", stepwise, 0, {.test = CHECK_TRUNCATION}},
    {"cancel", stepwise, 0, {.test = CHECK_CANCEL}},
    {"time-outs", stepwise, 0, {.test = CHECK_TIMEOUT}},
    {"receiving by sender", stepwise, FABCTX_SOURCE, {.test = CHECK_SOURCE}},
    {"sleeping waits", stepwise, FABCTX_SLEEP, {.test = CHECK_WAIT}},
    {"threads", stepwise, FABCTX_THREADS, {.test = CHECK_THREADS}},
    {"put and flush", stepwise, FABCTX_RMA, {.test = CHECK_PUT}},
    {"put with notification", stepwise, FABCTX_RMA, {.test = CHECK_PUT_NOTIFY}},
    {"get", stepwise, FABCTX_RMA, {.test = CHECK_GET}},
    {"32-bit atomics", stepwise, FABCTX_ATOMIC, {.test = CHECK_ATOMIC32}},
    {"64-bit atomics", stepwise, FABCTX_ATOMIC, {.test = CHECK_ATOMIC64}},
    {"8-byte active messages", "fabctx-am", FABCTX_AM, LOOP(STYLE_AM, 8, 64, 64)},
    {"8 KiB active messages", "fabctx-am", FABCTX_AM, LOOP(STYLE_AM, 8 << 10, 16, 2)},
    {"adopted queues", "libfabric", 0, LOOP(STYLE_ADOPTED, 5000, 32, 2)},
    {"8-byte GPU messages", on_gpu, FABCTX_DEVICE, GPU(CHECK_GPU_MESSAGES, STYLE_SEND, 8)},
    {"64 KiB GPU messages", on_gpu, FABCTX_DEVICE, GPU(CHECK_GPU_MESSAGES, STYLE_SEND, 64 << 10)},
    {"1 MiB GPU messages", on_gpu, FABCTX_DEVICE, GPU(CHECK_GPU_MESSAGES, STYLE_SEND, CHECK_LARGE)},
    {"6 MiB GPU messages", on_gpu, FABCTX_DEVICE,
     GPU(CHECK_GPU_MESSAGES, STYLE_SEND, CHECK_GPU_LARGE)},
    {"registered GPU messages", on_gpu, FABCTX_DEVICE,
     GPU(CHECK_GPU_MESSAGES, STYLE_REGISTERED, CHECK_GPU_LARGE)},
    {"GPU signal words", on_gpu, FABCTX_DEVICE, GPU(CHECK_GPU_SIGNAL, STYLE_SEND, CHECK_LARGE)},
    {"GPU stream order", on_gpu, FABCTX_DEVICE, GPU(CHECK_GPU_STREAM, STYLE_SEND, CHECK_LARGE)},
    {"GPU put and get", on_gpu, FABCTX_DEVICE | FABCTX_RMA,
     GPU(CHECK_GPU_PUT_AND_GET, STYLE_SEND, CHECK_LARGE)},
};

static const struct column columns[] = {{"result", "result", COLUMN_TEXT},
                                        {"check", "check", COLUMN_TEXT},
                                        {"ranks", "ranks", COLUMN_NUMBER},
                                        {"verified", "verified", COLUMN_NUMBER},
                                        {"reason", "reason", COLUMN_REMARK}};

static const struct layout layout = {columns, FCX_COUNT(columns), NULL};

static void report(const struct fabric_info *fabric, const struct check *check, const char *result,
                   double verified, const char *reason)
{
    const struct cell cells[FCX_COUNT(columns)] = {{.text = result},
                                                   {.text = check->name},
                                                   {.number = rank_group_size()},
                                                   {.number = verified},
                                                   {.text = reason}};
    report_row(fabric, cells);
}

static const char *reason_to_skip(const struct fabric_info *fabric, const struct check *check)
{
    if (check->features & ~fabric->offered)
        return "the provider does not have this feature";
    if (check->workload == stepwise && check->task.test == CHECK_WILDCARDS && !fabric->wildcards)
        return "the provider cannot ignore tag bits";
    if (check->task.style == STYLE_ADOPTED && !uses_libfabric(fabric))
        return "only libfabric has queues to adopt";
    return NULL;
}

static struct result run_check(struct rank_group *group, const struct check *check)
{
    struct task task = check->task;
    if (check->workload != stepwise && check->workload != on_gpu)
        return rank_group_run(group, &task);
    struct result sum = {0};
    /* Every distance from 1 to ranks - 1. A single rank takes one step, to itself. */
    for (task.count = 1; task.count == 1 || task.count < group->ranks; task.count++) {
        struct result step = rank_group_run(group, &task);
        sum.verified += step.verified;
        for (size_t i = 0; i < GPU_PATHS; i++)
            sum.values[i] += step.values[i];
    }
    return sum;
}

static const char *name_paths(const struct result *result)
{
    static const char *const names[GPU_PATHS] = {"direct", "ipc", "pinned ring", "device ring",
                                                 "staged"};
    static char text[TEXT_SIZE];
    int len = 0;
    for (size_t i = 0; i < GPU_PATHS; i++)
        if (result->values[i] > 0)
            len += snprintf(text + len, sizeof(text) - (size_t)len, "%s%s",
                            len ? ", " : "paths: ", names[i]);
    return len ? text : NULL;
}

static struct rank_group *open_group(const struct fabric_info *fabric, const struct check *check)
{
    bool gpu = check->workload == on_gpu;
    return rank_group_open(
        &(struct rank_group_opts){.workload = check->workload,
                                  .fabric = fabric,
                                  .buffer_bytes = gpu ? CHECK_GPU_LARGE : CHECK_BUFFER_BYTES,
                                  .gpu_ranks = gpu ? rank_group_size() : 0,
                                  .may_fail = true});
}

/* All ranks ask together, so that they agree. */
static bool has_gpus(const struct fabric_info *fabric)
{
    struct rank_group *group =
        rank_group_open(&(struct rank_group_opts){.workload = "find-gpu", .fabric = fabric});
    bool found = rank_group_run(group, &(struct task){0}).verified == group->ranks;
    rank_group_close(group);
    return found;
}

static void run(const char *provider)
{
    struct fabric_info fabric;
    fabric_probe(&fabric, provider, 0);
    struct rank_group *group = NULL;
    const struct check *last = NULL;
    bool gpus = has_gpus(&fabric);
    for (const struct check *check = checks; check < checks + FCX_COUNT(checks); check++) {
        const char *reason = check->workload == on_gpu && !gpus ? "not every rank has a GPU"
                                                                : reason_to_skip(&fabric, check);
        if (reason) {
            report(&fabric, check, "skip", NAN, reason);
            continue;
        }
        report_progress("%s: checking %s", fabric.provider, check->name);
        if (!last || rank_group_failed(group) || last->features != check->features ||
            strcmp(last->workload, check->workload) != 0) {
            rank_group_close(group);
            fabric.features = check->features;
            group = open_group(&fabric, check);
        }
        last = check;
        struct result result = run_check(group, check);
        reason = rank_group_failed(group) ? group->failure.text
                 : result.verified > 0    ? NULL
                                          : "nothing was verified";
        report(&fabric, check, reason ? "FAIL" : "pass", result.verified,
               reason || check->workload != on_gpu ? reason : name_paths(&result));
        if (reason)
            report_failure();
    }
    rank_group_close(group);
}

const struct command check_command = {
    .name = "check",
    .summary = "every feature between all ranks, with a pass or fail line for each",
    .help =
        "Runs every feature between all ranks with the data verified, and prints a line for\n"
        "each. The exit status is 1 if any fails. Run it under the launcher before trusting a\n"
        "cluster. If every rank has a GPU, it also checks GPU memory, and names the paths taken.",
    .run = run,
    .layout = &layout,
};
