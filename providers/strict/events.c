#include "events.h"

#include "info.h"

#include <stdlib.h>

struct listener {
    struct fi_ops ours, *real;
    struct fid *fid;
    struct fi_info *lowered; /* the sockets provider points into it for as long as it listens */
    uint64_t contexts;       /* with mr_mode, the demands that its requests inherit */
    int mr_mode;
    LIST_ENTRY(listener) link;
};

struct event_ops {
    struct fi_ops_eq ours, *real;
    struct event_ops *next;
};

static LIST_HEAD(, listener) listeners;

static int close_listener(struct fid *fid)
{
    struct listener *listener = CONTAINER(fid->ops, struct listener, ours);
    int result = listener->real->close(fid);

    if (result)
        return result;
    checker_lock();
    LIST_REMOVE(listener, link);
    checker_unlock();
    info_free(listener->lowered);
    free(listener);
    return 0;
}

int listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                  void *context)
{
    if (!info)
        return -FI_EINVAL;
    struct listener *listener = calloc(1, sizeof *listener);
    struct fi_info *lowered = info_lower(info);
    int result = listener && lowered
                     ? fi_passive_ep(((struct object *)fabric)->real.fabric, lowered, pep, context)
                     : -FI_ENOMEM;
    if (result) {
        info_free(lowered);
        free(listener);
        return result;
    }
    listener->fid = &(*pep)->fid;
    listener->real = listener->fid->ops;
    listener->ours = *listener->real;
    listener->ours.close = close_listener;
    listener->lowered = lowered;
    listener->contexts = info->mode & (FI_CONTEXT | FI_CONTEXT2);
    listener->mr_mode = info->domain_attr ? info->domain_attr->mr_mode & info_hidden_mr_mode() : 0;
    listener->fid->ops = &listener->ours;
    checker_lock();
    LIST_INSERT_HEAD(&listeners, listener, link);
    checker_unlock();
    return 0;
}

static void translate_request(const struct fi_eq_cm_entry *request)
{
    checker_lock();
    const struct listener *listener = LIST_FIRST(&listeners);
    while (listener && listener->fid != request->fid)
        listener = LIST_NEXT(listener, link);
    if (listener && request->info)
        info_raise(request->info, listener->contexts, 0, listener->mr_mode);
    checker_unlock();
}

static const struct fi_ops_eq *real_event_ops(const struct fid_eq *eq)
{
    return CONTAINER(eq->ops, struct event_ops, ours)->real;
}

/* Providers build sread and readerr on the queue's own read, so an entry may come here twice, and
 * without its event. */
static ssize_t translate_event(ssize_t size, const uint32_t *event, struct fi_eq_cm_entry *entry)
{
    if (!event || !entry || size < (ssize_t)sizeof *entry)
        return size;
    if (*event == FI_CONNREQ)
        translate_request(entry);
    else if (*event != FI_NOTIFY)
        entry->fid = rewrap(entry->fid);
    return size;
}

static ssize_t read_event(struct fid_eq *eq, uint32_t *event, void *entry, size_t room,
                          uint64_t flags)
{
    return translate_event(real_event_ops(eq)->read(eq, event, entry, room, flags), event, entry);
}

static ssize_t await_event(struct fid_eq *eq, uint32_t *event, void *entry, size_t room,
                           int timeout, uint64_t flags)
{
    ssize_t size = real_event_ops(eq)->sread(eq, event, entry, room, timeout, flags);

    return translate_event(size, event, entry);
}

static ssize_t read_event_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
    ssize_t size = real_event_ops(eq)->readerr(eq, entry, flags);

    if (size <= 0 || !entry)
        return size;
    const struct fid *real = entry->fid;
    entry->fid = rewrap(entry->fid);
    /* The program may have changed fid.context since it opened the object. */
    if (entry->fid != real && entry->context == real->context)
        entry->context = entry->fid->context;
    return size;
}

/* One table for each of the provider's, kept for good. */
static struct event_ops *event_ops_over(struct fi_ops_eq *real)
{
    static struct event_ops *tables;

    checker_lock();
    struct event_ops *table = tables;
    while (table && table->real != real)
        table = table->next;
    if (!table && (table = malloc(sizeof *table))) {
        *table = (struct event_ops){.ours = *real, .real = real, .next = tables};
        table->ours.read = read_event;
        table->ours.sread = await_event;
        table->ours.readerr = read_event_error;
        tables = table;
    }
    checker_unlock();
    return table;
}

int event_queue_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                     void *context)
{
    int result = fi_eq_open(((struct object *)fabric)->real.fabric, attr, eq, context);

    if (result)
        return result;
    struct event_ops *table = event_ops_over((*eq)->ops);
    if (!table) {
        fi_close(&(*eq)->fid);
        return -FI_ENOMEM;
    }
    (*eq)->ops = &table->ours;
    return 0;
}
