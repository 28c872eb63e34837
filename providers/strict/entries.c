#include "entries.h"

#include "device.h"
#include "fault.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DELAY = 16,
    MAX_OVERTAKEN = 16
};

static void choose_delay(const struct entries *entries, struct entry *entry)
{
    if (fault_inject_now(FAULT_LATE))
        entry->due = entries->reads + fault_draw_length(FAULT_LATE, MAX_DELAY);
    if (fault_inject_now(FAULT_REORDER)) {
        entry->due = entries->reads + fault_draw_length(FAULT_REORDER, MAX_DELAY);
        entry->may_be_overtaken = true;
    }
}

bool entries_add(struct entries *entries, const struct full_entry *full, bool failed)
{
    size_t data_size = full->error_data ? full->error_data_size : 0;

    if (data_size > ERROR_DATA_LIMIT)
        data_size = ERROR_DATA_LIMIT;
    struct entry *entry = malloc(sizeof *entry + data_size);
    if (!entry)
        return false;
    *entry = (struct entry){.full = *full, .failed = failed};
    entry->full.error_data_size = data_size;
    if (data_size)
        memcpy(entry->error_data, full->error_data, data_size);
    entry->full.tagged.buf = device_pointer_of(full->tagged.buf);

    struct operation *operation = operation_of_provider_context(full->tagged.op_context);
    if (operation) {
        entry->full.tagged.op_context = operation->context;
        if (operation_on_entry(operation, full->tagged.flags, abs(full->error)))
            entry->ends = operation;
    }
    if (entries->may_hold)
        choose_delay(entries, entry);
    TAILQ_INSERT_TAIL(&entries->list, entry, link);
    return true;
}

struct entry *entries_next(struct entries *entries)
{
    void *overtaken[MAX_OVERTAKEN];
    size_t count = 0;

    for (struct entry *entry = TAILQ_FIRST(&entries->list); entry && count < MAX_OVERTAKEN;
         entry = TAILQ_NEXT(entry, link)) {
        bool is_due = entry->due <= entries->reads, follows_same_context = false;

        for (size_t i = 0; i < count; i++)
            follows_same_context |= overtaken[i] == entry->full.tagged.op_context;
        if (is_due && !follows_same_context)
            return entry;
        if (!is_due && !entry->may_be_overtaken)
            break;
        overtaken[count++] = entry->full.tagged.op_context;
    }
    return NULL;
}

void entries_deliver(struct entries *entries, struct entry *entry)
{
    if (entry->ends)
        operation_complete(entry->ends, entry->failed);
    TAILQ_REMOVE(&entries->list, entry, link);
    free(entry);
}

void entries_put_first(struct entries *entries, struct entry *entry)
{
    TAILQ_REMOVE(&entries->list, entry, link);
    TAILQ_INSERT_HEAD(&entries->list, entry, link);
}

void entries_make_due(struct entries *entries)
{
    entries->reads += MAX_DELAY;
}

void entries_clear(struct entries *entries)
{
    for (struct entry *next = TAILQ_FIRST(&entries->list), *entry; (entry = next);) {
        next = TAILQ_NEXT(entry, link);
        free(entry);
    }
    TAILQ_INIT(&entries->list);
}
