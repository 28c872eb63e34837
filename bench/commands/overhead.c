/* overhead and timeouts: what fabctx adds to an operation, in one process that sends to itself. */
#include "commands/baselines.h"
#include "commands/peers.h"
#include "harness/callgrind.h"
#include "harness/fabric.h"
#include "harness/registry.h"
#include "harness/sizes.h"

#include <fabctx/req.h>

/* A count covers this many messages, or fewer if they pass this many bytes. */
#define COUNTED_MESSAGES 2048
#define COUNTED_BYTES ((size_t)16 << 20)

static struct counts count_per_operation(struct rank_group *group, enum style style, size_t size)
{
    struct task task = task_init(TEST_SELF, style, size);
    task.count = windows_for(&task, COUNTED_MESSAGES, COUNTED_BYTES);
    report_progress("%s: counting instructions, %zu bytes", group->title, size);
    double operations = rank_group_run(group, &task).operations;
    struct counts counts = callgrind_take();
    return (struct counts){counts.instructions / operations, counts.in_library / operations,
                           counts.in_tracing / operations, counts.allocations / operations};
}

static void report_count(const struct fabric_info *fabric, size_t size, const char *measure,
                         const char *subject, double value, const char *baseline,
                         double baseline_value)
{
    struct figure figure = figure_init(measure, subject, value, "per op");
    figure.size = (double)size;
    figure.baseline = baseline;
    figure.baseline_value = baseline_value;
    figure.excess = value - baseline_value;
    figure_report(fabric, &figure);
}

static void report_counts(const struct fabric_info *fabric, size_t size, const char *subject,
                          struct counts ours, const char *baseline, struct counts theirs)
{
    report_count(fabric, size, "instructions", subject, ours.instructions, baseline,
                 theirs.instructions);
    report_count(fabric, size, "instructions in fabctx", subject, ours.in_library, NULL, NAN);
    report_count(fabric, size, "instructions in tracing, off", subject, ours.in_tracing, NULL, NAN);
    report_count(fabric, size, "allocations", subject, ours.allocations, baseline,
                 theirs.allocations);
}

/* Every count has a new process, so that none inherits the state of the provider's pools. */
static struct counts count(const struct fabric_info *fabric, const char *workload, enum style style,
                           size_t size)
{
    struct rank_group *group = rank_group_open(
        &(struct rank_group_opts){.workload = workload,
                                  .fabric = fabric,
                                  .buffer_bytes = buffer_bytes_for(&(struct sizes){1, {size}}),
                                  .single_process = true,
                                  .wrapper = callgrind_command()});
    struct counts counts = count_per_operation(group, style, size);
    rank_group_close(group);
    return counts;
}

static void count_instructions(const struct fabric_info *fabric, size_t size)
{
    const struct raw_interface *raw = raw_interface_of(fabric);
    if (uses_libfabric(fabric)) {
        struct counts adopted = count(fabric, raw->workload, STYLE_ADOPTED, size);
        report_counts(fabric, size, "adopted queue", adopted, "bare callback",
                      count(fabric, raw->workload, STYLE_CALLBACK, size));
    }
    struct counts endpoint = count(fabric, "fabctx", STYLE_SEND, size);
    report_counts(fabric, size, "endpoint", endpoint, raw->send,
                  count(fabric, raw->workload, STYLE_SEND, size));
}

/* Compares `subject` with `baseline`, each in a process of its own. Only the subject is traced. */
static void compare_two(const char *measure, struct rank_group_opts opts, const char *subject,
                        struct task subject_task, const char *baseline, struct task baseline_task)
{
    struct comparison comparison = {
        .fabric = opts.fabric, .measure = measure, .unit = &unit_ns_per_operation};
    opts.single_process = true;
    opts.buffer_bytes = buffer_bytes_for(&(struct sizes){1, {subject_task.size}});
    struct contender *first =
        comparison_add(&comparison, subject, rank_group_open(&opts), subject_task);
    opts.traced = false;
    struct contender *second =
        comparison_add(&comparison, baseline, rank_group_open(&opts), baseline_task);
    comparison_run(&comparison);
    comparison_report(&comparison, first, second);
    rank_group_close(first->group);
    rank_group_close(second->group);
}

static void time_tracing(const struct fabric_info *fabric, const char *subject,
                         const char *workload, enum style style)
{
    struct task task = task_init(TEST_SELF, style, SMALL_MESSAGE);
    compare_two("tracing, on",
                (struct rank_group_opts){.workload = workload, .fabric = fabric, .traced = true},
                subject, task, "off", task);
}

static void overhead(const char *provider)
{
    struct fabric_info fabric;
    callgrind_command(); /* fails early without valgrind */
    fabric_probe(&fabric, provider, 0);
    /* fabctx injects a short message, which spares the provider work and so hides fabctx's own
     * cost. The second size is too long for that. */
    struct sizes sizes =
        choose_sizes((struct sizes){2, {SMALL_MESSAGE, fabric.max_inject + SMALL_MESSAGE}}, &fabric,
                     fabric.max_message);
    for (size_t i = 0; i < sizes.count; i++)
        count_instructions(&fabric, sizes.bytes[i]);
    if (uses_libfabric(&fabric))
        time_tracing(&fabric, "adopted queue", "libfabric", STYLE_ADOPTED);
    time_tracing(&fabric, "endpoint", "fabctx", STYLE_SEND);

    struct figure request = figure_init("memory", "a record", sizeof(struct fabctx_req), "bytes");
    figure_report(&fabric, &request);
    report_idle_peer(&fabric);
}

static void timeouts(const char *provider)
{
    struct fabric_info fabric;
    fabric_probe(&fabric, provider, 0);
    if (!uses_libfabric(&fabric))
        fatal("timeouts uses an adopted queue, so it needs a libfabric provider, not %s",
              fabric.provider);
    struct task many = task_init(TEST_SELF, STYLE_TIMED, SMALL_MESSAGE), few = many;
    struct rank_group_opts opts = {.workload = "libfabric", .fabric = &fabric};
    many.armed = 100000;
    few.armed = 1000;
    compare_two("time-outs", opts, "100,000 armed", many, "1,000 armed", few);
    compare_two("time-outs", opts, "1,000 armed", few, "none set",
                task_init(TEST_SELF, STYLE_ADOPTED, SMALL_MESSAGE));
}

const struct command overhead_command = {
    .name = "overhead",
    .summary = "instructions (by callgrind), allocations, tracing and memory",
    .help =
        "Counts the instructions and allocations that fabctx adds to an operation, in one\n"
        "process that sends to itself under valgrind's callgrind. It also gives the cost of\n"
        "tracing, and the bytes of a request (\"a record\" in the output) and of an idle peer.\n"
        "The default sizes are 8, and 8 past the inject limit.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_WINDOW,
    .run = overhead,
    .layout = &figure_layout,
    .single_process = true,
};

const struct command timeouts_command = {
    .name = "timeouts",
    .summary = "time per operation with 100,000 against 1,000 time-outs armed",
    .help = "Measures the time per operation on an adopted queue with 100,000 time-outs armed,\n"
            "against 1,000 and against none. It uses one process, and needs a libfabric provider.",
    .options = TAKES_COMPARISON | TAKES_WINDOW,
    .run = timeouts,
    .layout = &figure_layout,
    .single_process = true,
};
