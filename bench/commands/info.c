/* info: the providers and NICs of this host. */
#include "workloads/info.h"
#include "harness/fabric.h"
#include "harness/rank_group.h"
#include "harness/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct column columns[] = {{"provider", "provider", COLUMN_TEXT},
                                        {"stack", "stack", COLUMN_TEXT},
                                        {"nic", "NIC", COLUMN_TEXT},
                                        {"library", "library", COLUMN_TEXT},
                                        {"medium", "medium", COLUMN_TEXT},
                                        {"tag_bits", "tag bits", COLUMN_NUMBER},
                                        {"max_inject", "max inject", COLUMN_BYTES},
                                        {"max_message", "max message", COLUMN_BYTES},
                                        {"features", "features", COLUMN_TEXT},
                                        {"modes", "modes", COLUMN_TEXT},
                                        {"missing", "missing", COLUMN_REMARK}};

static const struct layout layout = {columns, FCX_COUNT(columns), NULL};

static void name_features(uint64_t features, char text[NAME_SIZE])
{
    /* In the order of the feature bits. */
    static const char *const names[] = {"threads", "sleep", "source", "rma",
                                        "atomic",  "am",    "device", "match"};
    char *end = text;
    *end = '\0';
    for (size_t bit = 0; bit < FCX_COUNT(names); bit++)
        if (features >> bit & 1)
            end = stpcpy(stpcpy(end, end == text ? "" : ","), names[bit]);
}

static void report_entry(const struct entry *entry)
{
    char features[NAME_SIZE];
    name_features(entry->features, features);
    struct cell cells[FCX_COUNT(columns)] = {{.text = entry->name},
                                             {.text = entry->stack},
                                             {.text = entry->nic},
                                             {.text = entry->version},
                                             {.text = entry->medium},
                                             {.number = __builtin_popcountll(entry->tag_mask)},
                                             {.number = (double)entry->max_inject},
                                             {.number = (double)entry->max_message},
                                             {.text = features},
                                             {.text = entry->modes}};
    if (*entry->missing) {
        for (size_t i = 1; i < FCX_COUNT(cells); i++)
            cells[i] = (struct cell){.number = NAN};
        cells[FCX_COUNT(cells) - 1].text = entry->missing;
    }
    report_row(NULL, cells);
}

static struct entry *fetch(const char *provider, size_t *count)
{
    struct fabric_info fabric = {0};
    SET_TEXT(fabric.provider, provider);
    struct rank_group *group = rank_group_open(
        &(struct rank_group_opts){.workload = "info", .fabric = &fabric, .single_process = true});
    struct entry *entries = rank_group_query(group, &(struct task){0}, count);
    *count /= sizeof(*entries);
    rank_group_close(group);
    return entries;
}

/* As in fabctx_ep_open, "lo" also stands for every medium that reaches only this host. */
static bool is_on_chosen_nic(const struct entry *entry)
{
    return !*settings.nic || strcasecmp(entry->nic, settings.nic) == 0 ||
           (strcasecmp(settings.nic, "lo") == 0 && medium_is_local(entry->medium));
}

/* Reports the entry unless it is on another NIC. Returns whether it was reported as usable. */
static bool report_if_chosen(const struct entry *entry)
{
    if (!*entry->missing && !is_on_chosen_nic(entry))
        return false;
    report_entry(entry);
    return !*entry->missing;
}

/* Without an Omni-Path adapter, the other commands run psm2 under a wrapper. This reports what they
 * get there, unless that would only repeat the row of the missing provider. */
static bool report_wrapped(const struct entry *missing)
{
    size_t count;
    bool usable = false;
    struct entry *entries = fetch(missing->name, &count);
    if (strcmp(entries->missing, missing->missing) != 0)
        for (size_t i = 0; i < count; i++)
            usable |= report_if_chosen(&entries[i]);
    free(entries);
    return usable;
}

static void run(const char *provider)
{
    size_t count;
    bool usable = false;
    struct entry *entries = fetch(provider, &count);
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        usable |= report_if_chosen(entry);
        if (*entry->missing && !*provider && provider_wrapper(entry->name))
            usable |= report_wrapped(entry);
    }
    free(entries);
    if (!usable) { /* the probe fails with an error that says why, and lists what exists */
        struct fabric_info fabric;
        fabric_probe(&fabric, provider, 0);
    }
}

const struct command info_command = {
    .name = "info",
    .summary = "providers and NICs, their modes and limits, and why one is missing",
    .help = "Lists every provider and NIC of this host with its limits, features and modes, and\n"
            "says why a provider is missing. It opens no endpoint. --provider and --nic narrow\n"
            "the list, and the NIC lo includes all that runs over shared memory.",
    .run = run,
    .layout = &layout,
    .single_process = true,
    .only_lists = true,
};
