/* The wrapper of a fabric. */
#include "events.h"
#include "info.h"
#include "queue.h"
#include "wrapper.h"

static struct fid_fabric *real_fabric(struct fid_fabric *fabric)
{
    return ((struct wrapper *)fabric)->real.fabric;
}

static int open_domain2(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                        uint64_t flags, void *context)
{
    if (!info)
        return -FI_EINVAL;
    struct fi_info *translated = info_for_provider(info);
    if (!translated)
        return -FI_ENOMEM;
    libfabric_enter();
    int result = fi_domain2(real_fabric(fabric), translated, domain, flags, context);
    libfabric_leave();
    if (result == 0)
        result = domain_wrap(domain, fabric->api_version, info);
    wrapper_keep_info(result ? NULL : &(*domain)->fid, translated);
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

        /* Ask the provider first, because its trywait would clear a signal that we had sent. */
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
    struct wrapper *wrapper = wrapper_new(sizeof *wrapper, NULL, &(*fabric)->fid);

    if (!wrapper)
        return -FI_ENOMEM;
    wrapper->fabric.ops = &fabric_ops;
    wrapper->fabric.api_version = (*fabric)->api_version;
    *fabric = &wrapper->fabric;
    return 0;
}
