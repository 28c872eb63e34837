/* info: the providers and NICs of this host. */
#include "harness/fabric.h"
#include "harness/rank_group.h"
#include "harness/registry.h"

#include <fabctx/providers.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ENTRIES_MAX 256

struct entry {
    char name[NAME_SIZE], stack[NAME_SIZE], nic[NAME_SIZE], version[NAME_SIZE], medium[NAME_SIZE];
    char modes[256], missing[TEXT_SIZE];
    uint64_t features, tag_mask;
    size_t max_message, max_inject;
};

/* ---- The worker */

struct listing {
    size_t count;
    struct entry entries[ENTRIES_MAX];
};

static void add_entry(void *arg, const struct fabctx_provider_info *info)
{
    struct listing *listing = arg;
    if (listing->count == ENTRIES_MAX)
        fatal("there are more than %d providers and NICs; name one with --provider", ENTRIES_MAX);
    struct entry *entry = &listing->entries[listing->count++];
    SET_TEXT(entry->name, info->name);
    if (info->missing) {
        SET_TEXT(entry->missing, info->missing);
        return;
    }
    SET_TEXT(entry->stack, info->stack);
    SET_TEXT(entry->nic, info->nic);
    SET_TEXT(entry->version, info->version);
    SET_TEXT(entry->medium, info->medium);
    SET_TEXT(entry->modes, info->modes);
    entry->features = info->features;
    entry->tag_mask = info->tag_mask;
    entry->max_message = info->max_message;
    entry->max_inject = info->max_inject;
}

static void list(const struct task *task, struct result *result)
{
    static struct listing listing;
    (void)task, (void)result;
    must(
        fabctx_providers(*self.fabric.provider ? self.fabric.provider : NULL, add_entry, &listing));
    worker_reply(listing.entries, listing.count * sizeof(struct entry));
}

const struct workload info_workload = {.name = "info", .run = list};

/* ---- The conductor */

static const struct column columns[] = {{"provider", "provider", COLUMN_TEXT},
                                        {"stack", "opens", COLUMN_TEXT},
                                        {"nic", "NIC", COLUMN_TEXT},
                                        {"library", "library", COLUMN_TEXT},
                                        {"medium", "medium", COLUMN_TEXT},
                                        {"tag_bits", "tag bits", COLUMN_NUMBER},
                                        {"max_inject", "inject", COLUMN_BYTES},
                                        {"max_message", "message", COLUMN_BYTES},
                                        {"features", "features", COLUMN_TEXT},
                                        {"modes", "modes", COLUMN_TEXT},
                                        {"missing", "missing", COLUMN_REMARK}};

static const struct layout layout = {columns, FCX_COUNT(columns), NULL};

static void name_features(uint64_t features, char text[NAME_SIZE])
{
    static const char *const names[] = {"threads", "sleep", "source", "rma",
                                        "atomic",  "am",    "device"};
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

/* As for an open, "lo" also stands for all that cannot leave the host. */
static bool is_on_chosen_nic(const struct entry *entry)
{
    return !*settings.nic || strcasecmp(entry->nic, settings.nic) == 0 ||
           (strcasecmp(settings.nic, "lo") == 0 && medium_is_local(entry->medium));
}

/* Reports the entries on the chosen NIC, and returns how many can be opened. */
static size_t report_entries(const struct entry *entries, size_t count)
{
    size_t usable = 0;
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        if (!*entry->missing && !is_on_chosen_nic(entry))
            continue;
        report_entry(entry);
        usable += !*entry->missing;
    }
    return usable;
}

static void run(const char *provider)
{
    size_t count, usable = 0;
    struct entry *entries = fetch(provider, &count);
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        usable += report_entries(entry, 1);
        /* Beside why a card is missing, what the other commands run on in its place. */
        if (*entry->missing && !*provider && provider_wrapper(entry->name)) {
            size_t wrapped_count;
            struct entry *wrapped = fetch(entry->name, &wrapped_count);
            if (strcmp(wrapped->missing, entry->missing) != 0)
                usable += report_entries(wrapped, wrapped_count);
            free(wrapped);
        }
    }
    free(entries);
    if (!usable) { /* an open says why, and lists what exists */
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
};
