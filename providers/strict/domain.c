#include "device.h"
#include "info.h"
#include "objects.h"
#include "queue.h"
#include "region.h"

#include <rdma/fi_trigger.h>

static struct fid_domain *real_domain(struct fid_domain *domain)
{
    return ((struct object *)domain)->real.domain;
}

static int open_any_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                             uint64_t flags, void *context, bool scalable, struct site site)
{
    struct fi_info *lowered = info ? info_lower(info) : NULL;

    if (info && !lowered)
        return -FI_ENOMEM;
    library_enter();
    int result = scalable ? fi_scalable_ep(real_domain(domain), lowered, ep, context)
                          : fi_endpoint2(real_domain(domain), lowered, ep, flags, context);
    library_leave();
    if (result == 0)
        result = endpoint_wrap(ep, (struct domain *)domain, info, &site);
    object_keep_info(result ? NULL : &(*ep)->fid, lowered);
    return result;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    return open_any_endpoint(domain, info, ep, 0, context, false, site_take("fi_endpoint", CALLER));
}

static int open_endpoint2(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                          uint64_t flags, void *context)
{
    return open_any_endpoint(domain, info, ep, flags, context, false,
                             site_take("fi_endpoint2", CALLER));
}

static int open_scalable(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    return open_any_endpoint(domain, info, ep, 0, context, true,
                             site_take("fi_scalable_ep", CALLER));
}

static int open_shared_receiver(struct fid_domain *domain, struct fi_rx_attr *attr,
                                struct fid_ep **ep, void *context)
{
    int result = fi_srx_context(real_domain(domain), attr, ep, context);

    return result ? result : shared_receiver_wrap(ep, (struct domain *)domain, attr);
}

static int open_shared_transmitter(struct fid_domain *domain, struct fi_tx_attr *attr,
                                   struct fid_stx **stx, void *context)
{
    return fi_stx_context(real_domain(domain), attr, stx, context);
}

static int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
                   void *context)
{
    return fi_av_open(real_domain(domain), attr, av, context);
}

static int open_counter(struct fid_domain *domain, struct fi_cntr_attr *attr,
                        struct fid_cntr **counter, void *context)
{
    return fi_cntr_open(real_domain(domain), attr, counter, context);
}

static int poll_set(struct fid_poll *set, void **contexts, int count)
{
    struct fid_poll *real = ((struct object *)set)->real.poll;

    return real->ops->poll(real, contexts, count);
}

static int poll_add(struct fid_poll *set, struct fid *member, uint64_t flags)
{
    struct fid_poll *real = ((struct object *)set)->real.poll;

    if (is_wrapped(member) && member->fclass == FI_CLASS_CQ)
        queue_never_hold((struct queue *)member);
    return real->ops->poll_add(real, unwrap(member), flags);
}

static int poll_remove(struct fid_poll *set, struct fid *member, uint64_t flags)
{
    struct fid_poll *real = ((struct object *)set)->real.poll;

    return real->ops->poll_del(real, unwrap(member), flags);
}

static int open_poll_set(struct fid_domain *domain, struct fi_poll_attr *attr,
                         struct fid_poll **set)
{
    static struct fi_ops_poll ops = {sizeof ops, poll_set, poll_add, poll_remove};
    int result = real_domain(domain)->ops->poll_open(real_domain(domain), attr, set);

    if (result)
        return result;
    struct object *object = object_new(sizeof *object, NULL, &(*set)->fid);
    if (!object)
        return -FI_ENOMEM;
    object->poll.ops = &ops;
    *set = &object->poll;
    return 0;
}

static int query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                        struct fi_atomic_attr *attr, uint64_t flags)
{
    struct fid_domain *real = real_domain(domain);

    if (!FI_CHECK_OP(real->ops, struct fi_ops_domain, query_atomic))
        return -FI_ENOSYS;
    return real->ops->query_atomic(real, datatype, op, attr, info_lower_caps(flags));
}

static int query_collective(struct fid_domain *domain, enum fi_collective_op collective,
                            struct fi_collective_attr *attr, uint64_t flags)
{
    struct fid_domain *real = real_domain(domain);

    if (!FI_CHECK_OP(real->ops, struct fi_ops_domain, query_collective))
        return -FI_ENOSYS;
    return real->ops->query_collective(real, collective, attr, flags);
}

/* The provider knows the work by its address, and takes what it needs of the operation during the
 * call. So the operation names the real endpoint for just that long. */
static int queue_work(struct fid *real, struct fi_deferred_work *work)
{
    if (work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD)
        return fi_control(real, FI_QUEUE_WORK, work);
    if (run->options.mr_mode) {
        note(&(struct site){.call = "fi_control"},
             "deferred transfers cannot be checked under --mr-mode, so they give -FI_ENOSYS");
        return -FI_ENOSYS;
    }
    struct fid_ep **named = &work->op.msg->ep; /* the first member of every kind of transfer */
    struct fid_ep *wrapper = *named;
    *named = (struct fid_ep *)unwrap((fid_t)wrapper);
    int result = fi_control(real, FI_QUEUE_WORK, work);
    *named = wrapper;
    return result;
}

static int control(struct object *object, int command, void *argument)
{
    if (command == FI_QUEUE_WORK && argument)
        return queue_work(object->real.fid, argument);
    return fi_control(object->real.fid, command, argument);
}

static struct fi_ops_domain domain_ops = {
    .size = sizeof domain_ops,
    .av_open = open_av,
    .cq_open = queue_open,
    .endpoint = open_endpoint,
    .scalable_ep = open_scalable,
    .cntr_open = open_counter,
    .poll_open = open_poll_set,
    .stx_ctx = open_shared_transmitter,
    .srx_ctx = open_shared_receiver,
    .query_atomic = query_atomic,
    .query_collective = query_collective,
    .endpoint2 = open_endpoint2,
};

int domain_wrap(struct fid_domain **domain, uint32_t api_version, const struct fi_info *info)
{
    static const struct object_class class = {.control = control};
    struct domain *opened = (struct domain *)object_new(sizeof *opened, &class, &(*domain)->fid);

    if (!opened)
        return -FI_ENOMEM;
    opened->object.domain.ops = &domain_ops;
    opened->object.domain.mr = &region_ops;
    opened->api_version = api_version;
    opened->mr_mode = info->domain_attr ? info->domain_attr->mr_mode : 0;
    opened->has_hmem = info->caps & FI_HMEM;
    opened->context_size = context_size_of(info->mode);
    *domain = &opened->object.domain;
    device_read_ranges();
    run->domains++;
    return 0;
}
