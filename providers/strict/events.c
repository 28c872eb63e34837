#include "events.h"

#include "info.h"

#include <stdlib.h>

/* A passive endpoint. */
struct listener {
    struct fi_ops ours, *real;
    struct fid *fid;
    struct fi_info *translated; /* the sockets provider points into it for as long as it listens */
    /* The demands to add to the fi_info of each connection request. */
    uint64_t contexts;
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
    struct listener *listener = CONTAINER_OF(fid->ops, struct listener, ours);
    int result = listener->real->close(fid);

    if (result)
        return result;
    checker_lock();
    LIST_REMOVE(listener, link);
    checker_unlock();
    info_free(listener->translated);
    free(listener);
    return 0;
}

int listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                  void *context)
{
    if (!info)
        return -FI_EINVAL;
    struct listener *listener = calloc(1, sizeof *listener);
    struct fi_info *translated = info_for_provider(info);
    int result = listener && translated ? fi_passive_ep(((struct wrapper *)fabric)->real.fabric,
                                                        translated, pep, context)
                                        : -FI_ENOMEM;
    if (result) {
        info_free(translated);
        free(listener);
        return result;
    }
    listener->fid = &(*pep)->fid;
    listener->real = listener->fid->ops;
    listener->ours = *listener->real;
    listener->ours.close = close_listener;
    listener->translated = translated;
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
        info_add_demands(request->info, listener->contexts, 0, listener->mr_mode);
    checker_unlock();
}

static const struct fi_ops_eq *real_event_ops(const struct fid_eq *eq)
{
    return CONTAINER_OF(eq->ops, struct event_ops, ours)->real;
}

/* Providers implement sread and readerr by calling the queue's read, which is ours. So an entry may
 * pass here twice, and `event` may be NULL. */
static ssize_t translate_event(ssize_t size, const uint32_t *event, struct fi_eq_cm_entry *entry)
{
    if (!event || !entry || size < (ssize_t)sizeof *entry)
        return size;
    if (*event == FI_CONNREQ)
        translate_request(entry);
    else if (*event != FI_NOTIFY)
        entry->fid = wrapper_of(entry->fid);
    return size;
}

static ssize_t read_event(struct fid_eq *eq, uint32_t *event, void *entry, size_t capacity,
                          uint64_t flags)
{
    return translate_event(real_event_ops(eq)->read(eq, event, entry, capacity, flags), event,
                           entry);
}

static ssize_t await_event(struct fid_eq *eq, uint32_t *event, void *entry, size_t capacity,
                           int timeout, uint64_t flags)
{
    ssize_t size = real_event_ops(eq)->sread(eq, event, entry, capacity, timeout, flags);

    return translate_event(size, event, entry);
}

static ssize_t read_event_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
    ssize_t size = real_event_ops(eq)->readerr(eq, entry, flags);

    if (size <= 0 || !entry)
        return size;
    const struct fid *real = entry->fid;
    entry->fid = wrapper_of(entry->fid);
    /* The program may have changed fid.context since it opened the object. */
    if (entry->fid != real && entry->context == real->context)
        entry->context = entry->fid->context;
    return size;
}

/* Our table for one of the provider's. Tables are shared between queues, and never freed. */
static struct event_ops *event_ops_over(struct fi_ops_eq *real)
{
    static struct event_ops *tables;

    checker_lock();
    struct event_ops *table = tables;
    while (table && table->real != real)
        table = table->next;
    if (!table) {
        table = malloc(sizeof *table);
        if (table) {
            *table = (struct event_ops){.ours = *real, .real = real, .next = tables};
            table->ours.read = read_event;
            table->ours.sread = await_event;
            table->ours.readerr = read_event_error;
            tables = table;
        }
    }
    checker_unlock();
    return table;
}

int event_queue_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                     void *context)
{
    int result = fi_eq_open(((struct wrapper *)fabric)->real.fabric, attr, eq, context);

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
