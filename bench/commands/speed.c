/* latency, rate, bandwidth, put, get and atomic. */
#include "commands/baselines.h"
#include "commands/gpu.h"
#include "harness/fabric.h"
#include "harness/registry.h"
#include "harness/sizes.h"

#include <string.h>

/* One-sided operations of this size or more are reported in MB/s, and smaller ones in M/s. */
#define BULK_BYTES 4096

struct benchmark {
    const char *measure, *call;
    enum test test;
    uint64_t features;
    const struct unit *unit; /* NULL for one that suits the size */
    struct sizes sizes;
};

struct groups {
    struct rank_group *ours, *raw;
    struct rank_group *matching; /* NULL for one-sided operations */
    /* For psm2-native, the same library through libfabric. Else NULL. */
    struct rank_group *libfabric;
};

static void measure_size(const struct benchmark *benchmark, const struct fabric_info *fabric,
                         const struct groups *groups, size_t size)
{
    struct task task = task_init(benchmark->test, STYLE_SEND, size);
    const struct unit *by_size = size < BULK_BYTES ? &unit_million_per_s : &unit_mb_per_s;
    struct comparison comparison = {.fabric = fabric,
                                    .measure = benchmark->measure,
                                    .unit = benchmark->unit ? benchmark->unit : by_size};

    struct contender *ours = comparison_add(&comparison, benchmark->call, groups->ours, task);
    struct baselines raw = add_baselines(&comparison, fabric, groups->raw, task);
    struct contender *libfabric =
        groups->libfabric ? comparison_add(&comparison, "fi_tsend", groups->libfabric, task) : NULL;
    struct contender *matching =
        groups->matching ? comparison_add(&comparison, MATCHING_SEND, groups->matching, task)
                         : NULL;
    task.style = STYLE_INJECT;
    struct contender *our_inject =
        !is_one_sided(&task) && raw.inject && size <= fabric->max_inject
            ? comparison_add(&comparison, "fabctx_inject", groups->ours, task)
            : NULL;
    comparison_run(&comparison);
    comparison_report(&comparison, ours, raw.send);
    comparison_report(&comparison, ours, raw.inject);
    comparison_report(&comparison, ours, libfabric);
    comparison_report(&comparison, our_inject, raw.inject);
    comparison_report(&comparison, matching, raw.send);
    comparison_report(&comparison, matching, raw.inject);
}

static void measure(const struct benchmark *benchmark, const char *provider)
{
    struct fabric_info fabric, psm2;
    char reason[TEXT_SIZE];
    require_pairs(benchmark->measure);
    if (settings.memory) {
        measure_on_gpu(provider, benchmark->measure, benchmark->test, benchmark->unit,
                       benchmark->sizes);
        return;
    }
    fabric_probe(&fabric, provider, benchmark->features);
    struct sizes sizes = benchmark->test == TEST_FETCH_ADD
                             ? benchmark->sizes
                             : choose_sizes(benchmark->sizes, &fabric, fabric.max_message);
    bool also_on_libfabric =
        strcmp(fabric.provider, "psm2-native") == 0 && fabric_try_probe(&psm2, "psm2", 0, reason);

    struct rank_group_opts opts = {
        .workload = "fabctx", .fabric = &fabric, .buffer_bytes = buffer_bytes_for(&sizes)};
    struct groups groups = {.ours = rank_group_open(&opts)};
    if (!benchmark->features && fabric.offered & FABCTX_MATCH)
        groups.matching = open_matching_group(opts);
    opts.workload = raw_interface_of(&fabric)->workload;
    groups.raw = rank_group_open(&opts);
    if (also_on_libfabric) {
        opts.workload = raw_interface_of(&psm2)->workload;
        opts.fabric = &psm2;
        groups.libfabric = rank_group_open(&opts);
    }
    for (size_t i = 0; i < sizes.count; i++)
        measure_size(benchmark, &fabric, &groups, sizes.bytes[i]);
    rank_group_close(groups.ours);
    rank_group_close(groups.matching);
    rank_group_close(groups.raw);
    rank_group_close(groups.libfabric);
}

static const struct sizes small = {1, {SMALL_MESSAGE}}, large = {1, {LARGE_MESSAGE}},
                          both = {2, {SMALL_MESSAGE, LARGE_MESSAGE}},
                          word = {1, {sizeof(uint64_t)}};

static void latency(const char *provider)
{
    measure(
        &(struct benchmark){"latency", "fabctx_send", TEST_PING_PONG, 0, &unit_one_way_us, small},
        provider);
}

static void rate(const char *provider)
{
    measure(&(struct benchmark){"rate", "fabctx_send", TEST_STREAM, 0, &unit_million_per_s, small},
            provider);
}

static void bandwidth(const char *provider)
{
    measure(&(struct benchmark){"bandwidth", "fabctx_send", TEST_STREAM, 0, &unit_mb_per_s, large},
            provider);
}

static void put(const char *provider)
{
    measure(&(struct benchmark){"put", "fabctx_put", TEST_PUT, FABCTX_RMA, NULL, both}, provider);
}

static void get(const char *provider)
{
    measure(&(struct benchmark){"get", "fabctx_get", TEST_GET, FABCTX_RMA, NULL, both}, provider);
}

static void atomic(const char *provider)
{
    measure(&(struct benchmark){"atomic", "fabctx_atomic64", TEST_FETCH_ADD, FABCTX_ATOMIC,
                                &unit_round_trip_us, word},
            provider);
}

const struct command latency_command = {
    .name = "latency",
    .summary = "one-way time of a tagged message",
    .help = "Measures half the round trip of a tagged message, with and without FABCTX_MATCH,\n"
            "against the provider's own send and inject. With several pairs of ranks, it gives\n"
            "the slowest. The default size is 8.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_MEMORY,
    .run = latency,
    .layout = &figure_layout,
};

const struct command rate_command = {
    .name = "rate",
    .summary = "tagged messages per second, summed over all pairs",
    .help = "Measures tagged messages per second, with and without FABCTX_MATCH, against the\n"
            "provider's own send and inject. Rank i sends to rank i + n/2, and the pairs are\n"
            "summed. The default size is 8.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_MEMORY | TAKES_WINDOW,
    .run = rate,
    .layout = &figure_layout,
};

const struct command bandwidth_command = {
    .name = "bandwidth",
    .summary = "bytes per second, summed over all pairs",
    .help = "Measures the loop of `rate` in MB/s (10^6 bytes), against the provider's own send.\n"
            "The pairs of ranks are summed. The default size is 1M.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_MEMORY | TAKES_WINDOW,
    .run = bandwidth,
    .layout = &figure_layout,
};

const struct command put_command = {
    .name = "put",
    .summary = "rate and bandwidth of puts",
    .help = "Measures puts per second, or MB/s from 4k on, against the provider's own write.\n"
            "Every run ends with a flush. The default sizes are 8 and 1M.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_WINDOW,
    .run = put,
    .layout = &figure_layout,
};

const struct command get_command = {
    .name = "get",
    .summary = "rate and bandwidth of gets",
    .help = "Measures gets per second, or MB/s from 4k on, against the provider's own read. The\n"
            "default sizes are 8 and 1M.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_WINDOW,
    .run = get,
    .layout = &figure_layout,
};

const struct command atomic_command = {
    .name = "atomic",
    .summary = "time of a 64-bit fetch-add",
    .help = "Measures the time of one 64-bit fetch-add, against the provider's own.",
    .options = TAKES_COMPARISON,
    .run = atomic,
    .layout = &figure_layout,
};
