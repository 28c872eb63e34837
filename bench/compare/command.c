/* The one command of fabctx-compare: fabctx, the raw interfaces and MPI, all in the same rounds. */
#include "commands/baselines.h"
#include "compare/relay.h"
#include "harness/fabric.h"
#include "harness/launcher.h"
#include "harness/registry.h"
#include "harness/sizes.h"

#include <stdlib.h>
#include <string.h>

/* A rank group, and the provider of fabctx that it is compared on. */
struct participant {
    enum {
        OURS,
        MATCHING, /* ours, with FABCTX_MATCH */
        RAW,
        MPI
    } kind;
    const struct fabric_info *fabric;
    const struct mpi_setup *setup;
    struct rank_group *group;
};

static const char *const providers[] = {
#ifdef __x86_64__
    "psm2", "psm2-native",
#endif
    "shm", "tcp", "ucx"};

static const struct sizes sizes = {6,
                                   {SMALL_MESSAGE, 256, 4 << 10, 64 << 10, LARGE_MESSAGE, 4 << 20}};

static struct fabric_info fabrics[FCX_COUNT(providers)];
static struct participant participants[CONTENDERS_MAX];
static size_t participant_count;

static void start_participant(struct participant participant, const char *workload)
{
    struct rank_group_opts opts = {.workload = workload,
                                   .fabric = participant.fabric,
                                   .buffer_bytes = buffer_bytes_for(&sizes)};
    report_progress("%s: starting %s", participant.fabric->provider, workload);
    participant.group =
        participant.kind == MATCHING ? open_matching_group(opts) : rank_group_open(&opts);
    participants[participant_count++] = participant;
}

static void start_participants(void)
{
    for (size_t i = 0; i < FCX_COUNT(providers); i++) {
        const struct fabric_info *fabric = &fabrics[i];
        fabric_probe(&fabrics[i], providers[i], 0);
        start_participant((struct participant){.kind = OURS, .fabric = fabric}, "fabctx");
        start_participant((struct participant){.kind = MATCHING, .fabric = fabric}, "fabctx");
        start_participant((struct participant){.kind = RAW, .fabric = fabric},
                          raw_interface_of(fabric)->workload);
        for (const struct mpi_setup *setup = mpi_setups; setup->name; setup++)
            if (strcmp(setup->provider, fabric->provider) == 0)
                start_participant(
                    (struct participant){.kind = MPI, .fabric = fabric, .setup = setup},
                    setup->workload.name);
    }
}

/* A participant makes one contender for each of its calls. */
static void add_contenders(struct comparison *comparison, const struct participant *participant,
                           struct task task)
{
    if (participant->kind == RAW) {
        add_baselines(comparison, participant->fabric, participant->group, task);
        return;
    }
    comparison_add(comparison, participant->kind == MPI ? "MPI_Isend" : "fabctx_send",
                   participant->group, task);
    task.style = STYLE_INJECT;
    if (participant->kind == MPI && task.size == SMALL_MESSAGE)
        comparison_add(comparison, "MPI_Send", participant->group, task);
}

/* "WHO: CALL". The table takes the best call of each WHO. */
static void name_contender(char name[TEXT_SIZE], const struct participant *participant,
                           const char *call)
{
    if (participant->kind == MPI)
        snprintf(name, TEXT_SIZE, "%s: %s%s", participant->setup->name, call,
                 participant->setup->workload.raw ? ", fabctx's settings" : "");
    else
        snprintf(name, TEXT_SIZE, "%s %s%s: %s", participant->kind == RAW ? "raw" : "fabctx",
                 participant->fabric->provider, participant->kind == MATCHING ? ", MATCH" : "",
                 call);
}

static bool are_compared(const struct participant *ours, const struct participant *other)
{
    bool other_is_mpi = other->kind == MPI && !other->setup->on_fabctx;
    if (ours->kind == MPI)
        return ours->setup->on_fabctx && other_is_mpi;
    return ours->kind != RAW &&
           (other_is_mpi || (other->kind == RAW && other->fabric == ours->fabric));
}

static void measure(const char *what, const struct unit *unit, enum test test, size_t size)
{
    static char names[CONTENDERS_MAX][TEXT_SIZE];
    const struct participant *participant_of[CONTENDERS_MAX] = {0};
    struct comparison comparison = {.fabric = fabrics, .measure = what, .unit = unit};
    struct task task = task_init(test, STYLE_SEND, size);
    for (size_t i = 0, named = 0; i < participant_count; i++) {
        for (add_contenders(&comparison, &participants[i], task); named < comparison.count;
             named++) {
            name_contender(names[named], &participants[i], comparison.contenders[named].name);
            comparison.contenders[named].name = names[named];
            participant_of[named] = &participants[i];
        }
    }
    comparison_run(&comparison);
    for (size_t ours = 0; ours < CONTENDERS_MAX && participant_of[ours]; ours++) {
        comparison.fabric = participant_of[ours]->fabric;
        for (size_t other = 0; other < CONTENDERS_MAX && participant_of[other]; other++)
            if (are_compared(participant_of[ours], participant_of[other]))
                comparison_report(&comparison, &comparison.contenders[ours],
                                  &comparison.contenders[other]);
    }
}

static void compare(const char *provider)
{
    if (*provider || settings.size_count || launcher.present || settings.ranks != 2)
        fatal("the comparison has its own providers, sizes and two ranks; leave out --provider, "
              "FABCTX_PROVIDER, --sizes, --ranks and any launcher");
    start_participants();
    for (size_t i = 0; i < sizes.count; i++) {
        measure("latency", &unit_one_way_us, TEST_PING_PONG, sizes.bytes[i]);
        if (sizes.bytes[i] == SMALL_MESSAGE)
            measure("rate", &unit_million_per_s, TEST_STREAM, sizes.bytes[i]);
        else
            measure("bandwidth", &unit_mb_per_s, TEST_STREAM, sizes.bytes[i]);
    }
    for (size_t i = 0; i < participant_count; i++)
        rank_group_close(participants[i].group);
}

static const struct command compare_command = {
    .name = "compare",
    .summary = "fabctx, the raw interfaces and MPI",
    .help = "Compares fabctx, the raw interfaces, Open MPI and MPICH. `make compare` runs it.",
    .options = TAKES_COMPARISON,
    .run = compare,
    .layout = &figure_layout,
};

const struct command *const commands[] = {&compare_command, NULL};
