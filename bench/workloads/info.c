#include "workloads/info.h"

#include "harness/worker.h"

#include <fabctx/providers.h>

#include <stdio.h>

#define ENTRIES_MAX 256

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
