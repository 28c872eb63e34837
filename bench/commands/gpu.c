/* --memory cuda, and jacobi. */
#include "commands/gpu.h"

#include "commands/baselines.h"
#include "harness/fabric.h"
#include "harness/registry.h"
#include "workloads/jacobi.h"

#include <fabctx/base.h>

#include <stdio.h>

#define HALO_MAX (16 << 20)

static const char ucx_call[] = "ucp_tag_send_nbx";

/* Opens UCP's workload on the buffers of `opts`. If UCX cannot take them, says why and returns
 * NULL. */
static struct rank_group *open_ucx(struct rank_group_opts opts)
{
    static struct fabric_info fabric;
    char reason[TEXT_SIZE];
    if (*fabric.stack || fabric_try_probe(&fabric, "ucx", FABCTX_DEVICE, reason)) {
        opts.workload = raw_interface_of(&fabric)->workload;
        opts.fabric = &fabric;
        opts.may_fail = true;
        struct rank_group *group = rank_group_open(&opts);
        group->may_fail = false;
        if (!rank_group_failed(group))
            return group;
        SET_TEXT(reason, group->failure.text);
        rank_group_close(group);
    }
    fprintf(stderr, PROGRAM ": UCX is left out: %s\n", reason);
    return NULL;
}

void measure_on_gpu(const char *provider, const char *measure, enum test test,
                    const struct unit *unit, struct sizes sizes)
{
    struct fabric_info fabric, host_fabric;
    fabric_probe(&host_fabric, provider, 0);
    fabric_probe(&fabric, provider, FABCTX_DEVICE);
    sizes = choose_sizes(sizes, &fabric, fabric.max_message);
    struct rank_group_opts opts = {
        .workload = "fabctx", .fabric = &host_fabric, .buffer_bytes = buffer_bytes_for(&sizes)};
    struct rank_group *host = rank_group_open(&opts);
    opts.fabric = &fabric;
    opts.gpu_ranks = rank_group_size();
    struct rank_group *ours = rank_group_open(&opts), *ucx = open_ucx(opts);

    for (size_t i = 0; i < sizes.count; i++) {
        struct comparison comparison = {.fabric = &fabric, .measure = measure, .unit = unit};
        struct task task = task_init(test, STYLE_SEND, sizes.bytes[i]);
        struct contender *on_host = comparison_add(&comparison, "host memory", host, task);
        struct contender *theirs = ucx ? comparison_add(&comparison, ucx_call, ucx, task) : NULL;
        struct contender *plain = comparison_add(&comparison, "cuda", ours, task), *busy = NULL;
        if (settings.kernels) {
            struct task beside = task;
            beside.beside_kernels = true;
            busy = comparison_add(&comparison, "cuda, beside kernels", ours, beside);
        }
        task.style = STYLE_REGISTERED;
        struct contender *registered = comparison_add(&comparison, "cuda, registered", ours, task);
        comparison_run(&comparison);
        comparison_report(&comparison, registered, theirs ? theirs : plain);
        comparison_report(&comparison, plain, theirs);
        comparison_report(&comparison, plain, on_host);
        if (busy)
            comparison_report(&comparison, busy, plain);
    }
    rank_group_close(ours);
    rank_group_close(ucx);
    rank_group_close(host);
}

static void compare_jacobi(const struct fabric_info *fabric, const struct sizes *sizes,
                           uint32_t gpu_ranks)
{
    struct rank_group_opts opts = {.workload = "fabctx", .fabric = fabric, .gpu_ranks = gpu_ranks};
    for (size_t i = 0; i < sizes->count; i++)
        if ((JACOBI_ROWS + GHOST_ROWS) * sizes->bytes[i] > opts.buffer_bytes)
            opts.buffer_bytes = (JACOBI_ROWS + GHOST_ROWS) * sizes->bytes[i];
    struct rank_group *ours = rank_group_open(&opts), *ucx = open_ucx(opts);
    for (size_t i = 0; i < sizes->count; i++) {
        struct comparison comparison = {
            .fabric = fabric,
            .measure = gpu_ranks == rank_group_size() ? "jacobi" : "jacobi, GPU and host",
            .unit = &unit_round_trip_us};
        struct task task = task_init(TEST_JACOBI, STYLE_SEND, sizes->bytes[i]);
        struct contender *waiting = comparison_add(&comparison, "synchronised", ours, task);
        struct contender *theirs = ucx ? comparison_add(&comparison, ucx_call, ucx, task) : NULL;
        task.style = STYLE_STREAM_ORDER;
        struct contender *ordered = comparison_add(&comparison, "stream order", ours, task);
        comparison_run(&comparison);
        comparison_report(&comparison, ordered, waiting);
        comparison_report(&comparison, ordered, theirs);
    }
    rank_group_close(ours);
    rank_group_close(ucx);
}

static void jacobi(const char *provider)
{
    struct fabric_info fabric;
    require_pairs("jacobi");
    fabric_probe(&fabric, provider, FABCTX_DEVICE);
    struct sizes sizes = choose_sizes((struct sizes){2, {1 << 10, 64 << 10}}, &fabric, HALO_MAX);
    for (size_t i = 0; i < sizes.count; i++)
        if (sizes.bytes[i] < 4 * sizeof(float) || sizes.bytes[i] % sizeof(float))
            fatal("a halo is a row of floats; give --sizes that are multiples of 4, from 16 on");
    compare_jacobi(&fabric, &sizes, rank_group_size());
    compare_jacobi(&fabric, &sizes, rank_group_size() / 2);
}

const struct command jacobi_command = {
    .name = "jacobi",
    .summary = "a step with halo exchange on GPUs, in stream order",
    .help = "Measures a Jacobi step on GPUs whose halos travel in stream order, against the step\n"
            "that the host synchronises, on fabctx and on UCX. The default sizes of a halo are 1k\n"
            "and 64k.",
    .options = TAKES_COMPARISON | TAKES_SIZES | TAKES_MEMORY,
    .run = jacobi,
    .layout = &figure_layout,
};
