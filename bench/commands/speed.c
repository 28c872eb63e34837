/* latency, rate, bandwidth, put, get and atomic. */
#include "commands/speed.h"

#include "commands/gpu.h"
#include "frame/site.h"
#include "frame/tables.h"

#include <string.h>

/* From here on, one-sided figures are given in bytes. */
#define BULK_BYTES 4096
/* What libfabric's psm2 provider sends with psm2_mq_send2, which blocks on long messages. */
#define PSM2_INJECT_BYTES 64

struct speed {
    const char *measure, *call;
    enum test test;
    uint64_t features;
    const struct unit *unit; /* NULL for one that suits the size */
    struct sizes sizes;
};

static bool is_tagged(const struct order *order)
{
    return order->test != TEST_PUT && order->test != TEST_GET && order->test != TEST_FETCH_ADD;
}

static bool can_inject(const struct site *site, size_t size)
{
    return size <= (site_is_libfabric(site) ? site->max_inject : PSM2_INJECT_BYTES);
}

struct baselines enter_baselines(struct race *race, const struct site *site, struct crew *raw,
                                 struct order order)
{
    const struct raw_interface *calls = site_raw(site);
    const char *send = calls->send, *inject = calls->inject;
    if (!is_tagged(&order)) {
        send = order.test == TEST_PUT   ? calls->put
               : order.test == TEST_GET ? calls->get
                                        : calls->fetch_add;
        inject = order.test == TEST_PUT ? calls->put_inject : NULL;
    }
    order.style = STYLE_SEND;
    struct baselines baselines = {race_enter(race, send, raw, order), NULL};
    order.style = STYLE_INJECT;
    if (inject && can_inject(site, order.size))
        baselines.inject = race_enter(race, inject, raw, order);
    return baselines;
}

struct crews {
    struct crew *ours, *raw;
    struct crew *libfabric; /* for psm2-native: the way that it replaces */
};

static void measure_size(const struct speed *speed, const struct site *site,
                         const struct crews *crews, size_t size)
{
    bool one_at_a_time = speed->test == TEST_PING_PONG || speed->test == TEST_FETCH_ADD;
    struct order order = {
        .test = speed->test, .size = size, .window = one_at_a_time ? 1 : window_for(size)};
    const struct unit *by_size = size < BULK_BYTES ? &unit_million_per_s : &unit_mb_per_s;
    struct race race = {
        .site = site, .measure = speed->measure, .unit = speed->unit ? speed->unit : by_size};

    struct contender *ours = race_enter(&race, speed->call, crews->ours, order);
    struct baselines raw = enter_baselines(&race, site, crews->raw, order);
    struct contender *libfabric =
        crews->libfabric ? race_enter(&race, "fi_tsend", crews->libfabric, order) : NULL;
    order.style = STYLE_INJECT;
    struct contender *our_inject = is_tagged(&order) && raw.inject && size <= site->max_inject
                                       ? race_enter(&race, "fabctx_inject", crews->ours, order)
                                       : NULL;
    race_run(&race);
    race_report(&race, ours, raw.send);
    race_report(&race, ours, raw.inject);
    race_report(&race, ours, libfabric);
    race_report(&race, our_inject, raw.inject);
}

static void measure(const struct speed *speed, const char *provider)
{
    struct site site, psm2;
    char reason[TEXT_ROOM];
    require_pairs(speed->measure);
    if (settings.cuda) {
        measure_on_gpu(provider, speed->measure, speed->test, speed->unit, speed->sizes);
        return;
    }
    site_find(&site, provider, speed->features);
    struct sizes sizes = speed->test == TEST_FETCH_ADD
                             ? speed->sizes
                             : sizes_or(speed->sizes, &site, site.max_message);
    bool has_twin = strcmp(site.provider, "psm2-native") == 0 && site_try(&psm2, "psm2", 0, reason);

    struct crew_plan plan = {
        .driver = "fabctx", .site = &site, .buffer_bytes = buffer_bytes_for(&sizes)};
    struct crews crews = {.ours = crew_open(&plan)};
    plan.driver = site_raw(&site)->driver;
    crews.raw = crew_open(&plan);
    if (has_twin) {
        plan.driver = site_raw(&psm2)->driver;
        plan.site = &psm2;
        crews.libfabric = crew_open(&plan);
    }
    for (size_t i = 0; i < sizes.count; i++)
        measure_size(speed, &site, &crews, sizes.bytes[i]);
    crew_close(crews.ours);
    crew_close(crews.raw);
    crew_close(crews.libfabric);
}

static void latency(const char *provider)
{
    measure(
        &(struct speed){"latency", "fabctx_send", TEST_PING_PONG, 0, &unit_one_way_us, {1, {8}}},
        provider);
}

static void rate(const char *provider)
{
    measure(&(struct speed){"rate", "fabctx_send", TEST_STREAM, 0, &unit_million_per_s, {1, {8}}},
            provider);
}

static void bandwidth(const char *provider)
{
    measure(
        &(struct speed){"bandwidth", "fabctx_send", TEST_STREAM, 0, &unit_mb_per_s, {1, {1 << 20}}},
        provider);
}

static void put(const char *provider)
{
    measure(&(struct speed){"put", "fabctx_put", TEST_PUT, FABCTX_RMA, NULL, {2, {8, 1 << 20}}},
            provider);
}

static void get(const char *provider)
{
    measure(&(struct speed){"get", "fabctx_get", TEST_GET, FABCTX_RMA, NULL, {2, {8, 1 << 20}}},
            provider);
}

static void atomic(const char *provider)
{
    measure(&(struct speed){"atomic",
                            "fabctx_atomic64",
                            TEST_FETCH_ADD,
                            FABCTX_ATOMIC,
                            &unit_round_trip_us,
                            {1, {8}}},
            provider);
}

const struct command latency_command = {
    .name = "latency",
    .summary = "one-way time of a tagged message",
    .help = "Measures half the round trip of a tagged message, against the provider's own send\n"
            "and inject. With several pairs of ranks, it gives the slowest. The default size is\n"
            "8.",
    .heeds = HEEDS_RACE | HEEDS_SIZES | HEEDS_MEMORY,
    .run = latency,
    .layout = &figure_layout,
};

const struct command rate_command = {
    .name = "rate",
    .summary = "tagged messages per second, summed over all pairs",
    .help = "Measures tagged messages per second, against the provider's own send and inject.\n"
            "Rank i sends to rank i + n/2, and the pairs are summed. The default size is 8.",
    .heeds = HEEDS_RACE | HEEDS_SIZES | HEEDS_MEMORY | HEEDS_WINDOW,
    .run = rate,
    .layout = &figure_layout,
};

const struct command bandwidth_command = {
    .name = "bandwidth",
    .summary = "bytes per second, summed over all pairs",
    .help = "Measures the loop of `rate` in MB/s (10^6 bytes), against the provider's own send.\n"
            "The pairs of ranks are summed. The default size is 1M.",
    .heeds = HEEDS_RACE | HEEDS_SIZES | HEEDS_MEMORY | HEEDS_WINDOW,
    .run = bandwidth,
    .layout = &figure_layout,
};

const struct command put_command = {
    .name = "put",
    .summary = "rate and bandwidth of puts",
    .help = "Measures puts per second, or MB/s from 4k on, against the provider's own write.\n"
            "Every run ends with a flush. The default sizes are 8 and 1M.",
    .heeds = HEEDS_RACE | HEEDS_SIZES | HEEDS_WINDOW,
    .run = put,
    .layout = &figure_layout,
};

const struct command get_command = {
    .name = "get",
    .summary = "rate and bandwidth of gets",
    .help = "Measures gets per second, or MB/s from 4k on, against the provider's own read. The\n"
            "default sizes are 8 and 1M.",
    .heeds = HEEDS_RACE | HEEDS_SIZES | HEEDS_WINDOW,
    .run = get,
    .layout = &figure_layout,
};

const struct command atomic_command = {
    .name = "atomic",
    .summary = "time of a 64-bit fetch-add",
    .help = "Measures the time of one 64-bit fetch-add, against the provider's own.",
    .heeds = HEEDS_RACE,
    .run = atomic,
    .layout = &figure_layout,
};
