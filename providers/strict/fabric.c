#include "info.h"
#include "objects.h"
#include "queue.h"

#include <stdlib.h>

static struct fid_fabric *real_fabric(struct fid_fabric *fabric)
{
    return ((struct object *)fabric)->real.fabric;
}

static int open_domain2(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                        uint64_t flags, void *context)
{
    struct fi_info *lowered = info_lower(info);

    if (!lowered)
        return -FI_ENOMEM;
    library_enter();
    int result = fi_domain2(real_fabric(fabric), lowered, domain, flags, context);
    library_leave();
    info_free(lowered);
    return result ? result : domain_wrap(domain, fabric->api_version, info);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    return open_domain2(fabric, info, domain, 0, context);
}

/* Event queues stay the provider's own, since real objects bind to them. Only their table of calls
 * is replaced, so that events name the objects that the program knows. */
struct event_ops {
    struct fi_ops_eq ours, *real;
    struct event_ops *next;
};

/* What the provider will say of connections must carry the demands of the listener's info. */
static _Atomic uint64_t listener_mode;
static _Atomic int listener_mr_mode;

static int open_listener(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **listener,
                         void *context)
{
    struct fi_info *lowered = info_lower(info);

    if (!lowered)
        return -FI_ENOMEM;
    listener_mode = info->mode & (FI_CONTEXT | FI_CONTEXT2);
    listener_mr_mode = info->domain_attr ? info->domain_attr->mr_mode & info_hidden_mr_mode() : 0;
    int result = fi_passive_ep(real_fabric(fabric), lowered, listener, context);
    info_free(lowered);
    return result;
}

static const struct fi_ops_eq *real_event_ops(const struct fid_eq *eq)
{
    return CONTAINER(eq->ops, struct event_ops, ours)->real;
}

static ssize_t translate_event(ssize_t size, const uint32_t *event, struct fi_eq_cm_entry *entry)
{
    if (size < (ssize_t)sizeof *entry)
        return size;
    if (*event == FI_CONNREQ && entry->info) {
        entry->info->mode |= listener_mode;
        entry->info->domain_attr->mr_mode |= listener_mr_mode;
    }
    if (*event == FI_CONNECTED || *event == FI_SHUTDOWN || *event == FI_MR_COMPLETE)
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

    if (size > 0)
        entry->fid = rewrap(entry->fid);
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

static int open_event_queue(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                            void *context)
{
    int result = fi_eq_open(real_fabric(fabric), attr, eq, context);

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

static int open_wait_set(struct fid_fabric *fabric, struct fi_wait_attr *attr,
                         struct fid_wait **set)
{
    return real_fabric(fabric)->ops->wait_open(real_fabric(fabric), attr, set);
}

static int try_wait(struct fid_fabric *fabric, struct fid **fids, int count)
{
    for (int i = 0; i < count; i++) {
        struct fid *real = unwrap(fids[i]);
        int result = fi_trywait(real_fabric(fabric), &real, 1);

        /* Asked second, because the provider's trywait clears a wake-up of ours. */
        if (is_wrapped(fids[i]) && fids[i]->fclass == FI_CLASS_CQ &&
            !queue_allows_sleep((struct queue *)fids[i]) && result == 0)
            result = -FI_EAGAIN;
        if (result)
            return result;
    }
    return 0;
}

static struct fi_ops_fabric fabric_ops = {
    .size = sizeof fabric_ops,
    .domain = open_domain,
    .passive_ep = open_listener,
    .eq_open = open_event_queue,
    .wait_open = open_wait_set,
    .trywait = try_wait,
    .domain2 = open_domain2,
};

int fabric_wrap(struct fid_fabric **fabric)
{
    struct object *object = object_new(sizeof *object, NULL, &(*fabric)->fid);

    if (!object)
        return -FI_ENOMEM;
    object->fabric.ops = &fabric_ops;
    object->fabric.api_version = (*fabric)->api_version;
    *fabric = &object->fabric;
    return 0;
}
