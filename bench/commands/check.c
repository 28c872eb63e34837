/* check: the acceptance run. Every feature between all ranks, with the data verified. */
#include "drivers/check.h"

#include "frame/crew.h"
#include "frame/site.h"
#include "frame/tables.h"

#include <string.h>

struct check {
    const char *name, *driver;
    uint64_t features;
    struct order order;
};

/* The timed loops serve as checks too. */
#define LOOP(loop_style, bytes, slots, turns)                                                      \
    {                                                                                              \
        .test = TEST_ALL_TO_ALL, .style = (loop_style), .size = (bytes), .window = (slots),        \
        .count = (turns), .verify = true                                                           \
    }

static const char stepwise[] = "fabctx-check";

/* Neighbours with the same driver and features share their processes. */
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
};

static const struct column columns[] = {{"result", "result", COLUMN_TEXT},
                                        {"check", "check", COLUMN_TEXT},
                                        {"ranks", "ranks", COLUMN_NUMBER},
                                        {"verified", "verified", COLUMN_NUMBER},
                                        {"reason", "reason", COLUMN_REMARK}};

static const struct layout layout = {columns, FCX_COUNT(columns), NULL};

static void report(const struct site *site, const struct check *check, const char *result,
                   double verified, const char *reason)
{
    const struct cell cells[FCX_COUNT(columns)] = {{.text = result},
                                                   {.text = check->name},
                                                   {.number = crew_ranks()},
                                                   {.number = verified},
                                                   {.text = reason}};
    report_row(site, cells);
}

static const char *why_not(const struct site *site, const struct check *check)
{
    if (check->features & ~site->offered)
        return "the provider does not have this feature";
    if (check->driver == stepwise && check->order.test == CHECK_WILDCARDS && !site->wildcards)
        return "the provider cannot ignore tag bits";
    if (strcmp(check->driver, "libfabric") == 0 && !site_is_libfabric(site))
        return "only libfabric has queues to adopt";
    return NULL;
}

static double carry_out(struct crew *crew, const struct check *check)
{
    struct order order = check->order;
    if (check->driver != stepwise)
        return crew_run(crew, &order).verified;
    double verified = 0;
    for (order.count = 1; order.count == 1 || order.count < crew->ranks; order.count++)
        verified += crew_run(crew, &order).verified;
    return verified;
}

static void run(const char *provider)
{
    struct site site;
    site_find(&site, provider, 0);
    struct crew *crew = NULL;
    const struct check *last = NULL;
    for (const struct check *check = checks; check < checks + FCX_COUNT(checks); check++) {
        const char *reason = why_not(&site, check);
        if (reason) {
            report(&site, check, "skip", NAN, reason);
            continue;
        }
        report_progress("%s: checking %s", site.provider, check->name);
        if (!last || *crew->failure || last->features != check->features ||
            strcmp(last->driver, check->driver) != 0) {
            crew_close(crew);
            site.features = check->features;
            crew = crew_open(&(struct crew_plan){.driver = check->driver,
                                                 .site = &site,
                                                 .buffer_bytes = CHECK_BUFFER_BYTES,
                                                 .survivable = true});
        }
        last = check;
        double verified = carry_out(crew, check);
        reason = *crew->failure ? crew->failure : verified > 0 ? NULL : "nothing was verified";
        report(&site, check, reason ? "FAIL" : "pass", verified, reason);
        if (reason)
            report_failure();
    }
    crew_close(crew);
}

const struct command check_command = {
    .name = "check",
    .summary = "every feature between all ranks, with a pass or fail line for each",
    .help = "Runs every feature between all ranks with the data verified, and prints a line for\n"
            "each. The exit status is 1 if any fails. Run it under the launcher before trusting a\n"
            "cluster.",
    .run = run,
    .layout = &layout,
};
