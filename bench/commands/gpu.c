/* --memory cuda, and jacobi. */
#include "commands/gpu.h"

#include "drivers/jacobi.h"
#include "frame/site.h"
#include "frame/tables.h"

#include <fabctx/base.h>

#include <stdio.h>

static const char ucx_call[] = "ucp_tag_send_nbx";

/* UCX's own calls, on the buffers of `plan`. NULL, and a remark, if it cannot take them here. */
static struct crew *open_ucx(struct crew_plan plan)
{
    static struct site site;
    char reason[TEXT_ROOM];
    if (*site.stack || site_try(&site, "ucx", FABCTX_DEVICE, reason)) {
        plan.driver = site_raw(&site)->driver;
        plan.site = &site;
        plan.survivable = true;
        struct crew *crew = crew_open(&plan);
        crew->survivable = false;
        if (!*crew->failure)
            return crew;
        SET_TEXT(reason, crew->failure);
        crew_close(crew);
    }
    fprintf(stderr, PROGRAM ": UCX is left out: %s\n", reason);
    return NULL;
}

void measure_on_gpu(const char *provider, const char *measure, enum test test,
                    const struct unit *unit, struct sizes sizes)
{
    struct site site, host_site;
    site_find(&host_site, provider, 0);
    site_find(&site, provider, FABCTX_DEVICE);
    sizes = sizes_or(sizes, &site, site.max_message);
    struct crew_plan plan = {
        .driver = "fabctx", .site = &host_site, .buffer_bytes = buffer_bytes_for(&sizes)};
    struct crew *host = crew_open(&plan);
    plan.site = &site;
    plan.gpu_ranks = crew_ranks();
    struct crew *ours = crew_open(&plan), *ucx = open_ucx(plan);

    for (size_t i = 0; i < sizes.count; i++) {
        struct race race = {.site = &site, .measure = measure, .unit = unit};
        struct order order = {.test = test, .size = sizes.bytes[i]};
        order.window = test == TEST_PING_PONG ? 1 : window_for(order.size);
        struct contender *on_host = race_enter(&race, "host memory", host, order);
        struct contender *theirs = ucx ? race_enter(&race, ucx_call, ucx, order) : NULL;
        struct contender *plain = race_enter(&race, "cuda", ours, order);
        order.style = STYLE_REGISTERED;
        struct contender *registered = race_enter(&race, "cuda, registered", ours, order);
        race_run(&race);
        race_report(&race, registered, theirs ? theirs : plain);
        race_report(&race, plain, theirs);
        race_report(&race, plain, on_host);
    }
    crew_close(ours);
    crew_close(ucx);
    crew_close(host);
}

static void race_jacobi(const struct site *site, const struct sizes *sizes, uint32_t gpu_ranks)
{
    struct crew_plan plan = {.driver = "fabctx", .site = site, .gpu_ranks = gpu_ranks};
    for (size_t i = 0; i < sizes->count; i++)
        if ((JACOBI_ROWS + 2) * sizes->bytes[i] > plan.buffer_bytes)
            plan.buffer_bytes = (JACOBI_ROWS + 2) * sizes->bytes[i];
    struct crew *ours = crew_open(&plan), *ucx = open_ucx(plan);
    for (size_t i = 0; i < sizes->count; i++) {
        struct race race = {.site = site,
                            .measure =
                                gpu_ranks == crew_ranks() ? "jacobi" : "jacobi, GPU and host",
                            .unit = &unit_round_trip_us};
        struct order order = {.test = TEST_JACOBI, .size = sizes->bytes[i], .window = 1};
        struct contender *waiting = race_enter(&race, "synchronised", ours, order);
        struct contender *theirs = ucx ? race_enter(&race, ucx_call, ucx, order) : NULL;
        order.style = STYLE_STREAM_ORDER;
        struct contender *ordered = race_enter(&race, "stream order", ours, order);
        race_run(&race);
        race_report(&race, ordered, waiting);
        race_report(&race, ordered, theirs);
    }
    crew_close(ours);
    crew_close(ucx);
}

static void jacobi(const char *provider)
{
    struct site site;
    require_pairs("jacobi");
    site_find(&site, provider, FABCTX_DEVICE);
    struct sizes sizes = sizes_or((struct sizes){2, {1 << 10, 64 << 10}}, &site, 16 << 20);
    for (size_t i = 0; i < sizes.count; i++)
        if (sizes.bytes[i] < 4 * sizeof(float) || sizes.bytes[i] % sizeof(float))
            fatal("a halo is a row of floats; give --sizes that are multiples of 4, from 16 on");
    race_jacobi(&site, &sizes, crew_ranks());
    race_jacobi(&site, &sizes, crew_ranks() / 2);
}

const struct command jacobi_command = {
    .name = "jacobi",
    .summary = "a step with halo exchange on GPUs, in stream order",
    .help = "Measures a Jacobi step on GPUs whose halos travel in stream order, against the step\n"
            "that the host synchronises, on fabctx and on UCX. The default sizes of a halo are 1k\n"
            "and 64k.",
    .heeds = HEEDS_RACE | HEEDS_SIZES | HEEDS_MEMORY,
    .run = jacobi,
    .layout = &figure_layout,
};
