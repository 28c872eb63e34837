#include "events.h"
#include "info.h"
#include "objects.h"
#include "queue.h"

static struct fid_fabric *real_fabric(struct fid_fabric *fabric)
{
    return ((struct object *)fabric)->real.fabric;
}

static int open_domain2(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                        uint64_t flags, void *context)
{
    if (!info)
        return -FI_EINVAL;
    struct fi_info *lowered = info_lower(info);
    if (!lowered)
        return -FI_ENOMEM;
    library_enter();
    int result = fi_domain2(real_fabric(fabric), lowered, domain, flags, context);
    library_leave();
    if (result == 0)
        result = domain_wrap(domain, fabric->api_version, info);
    object_keep_info(result ? NULL : &(*domain)->fid, lowered);
    return result;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    return open_domain2(fabric, info, domain, 0, context);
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
    .passive_ep = listener_open,
    .eq_open = event_queue_open,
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
