/* The wrapper of a domain, and that of a poll set. */
#include "device.h"
#include "info.h"
#include "queue.h"
#include "region.h"
#include "wrapper.h"

#include <rdma/fi_trigger.h>

static struct fid_domain *real_domain(struct fid_domain *domain)
{
    return ((struct wrapper *)domain)->real.domain;
}

static int open_any_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                             uint64_t flags, void *context, bool scalable, struct call_site site)
{
    struct fi_info *translated = info ? info_for_provider(info) : NULL;

    if (info && !translated)
        return -FI_ENOMEM;
    libfabric_enter();
    int result = scalable ? fi_scalable_ep(real_domain(domain), translated, ep, context)
                          : fi_endpoint2(real_domain(domain), translated, ep, flags, context);
    libfabric_leave();
    if (result == 0)
        result = endpoint_wrap(ep, (struct domain *)domain, info, &site);
    wrapper_keep_info(result ? NULL : &(*ep)->fid, translated);
    return result;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    return open_any_endpoint(domain, info, ep, 0, context, false,
                             call_site_capture("fi_endpoint", CALLER));
}

static int open_endpoint2(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                          uint64_t flags, void *context)
{
    return open_any_endpoint(domain, info, ep, flags, context, false,
                             call_site_capture("fi_endpoint2", CALLER));
}

static int open_scalable(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    return open_any_endpoint(domain, info, ep, 0, context, true,
                             call_site_capture("fi_scalable_ep", CALLER));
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
    struct fid_poll *real = ((struct wrapper *)set)->real.poll;

    return real->ops->poll(real, contexts, count);
}

static int poll_add(struct fid_poll *set, struct fid *member, uint64_t flags)
{
    struct fid_poll *real = ((struct wrapper *)set)->real.poll;

    if (is_wrapped(member) && member->fclass == FI_CLASS_CQ)
        queue_never_hold((struct queue *)member);
    return real->ops->poll_add(real, unwrap(member), flags);
}

static int poll_remove(struct fid_poll *set, struct fid *member, uint64_t flags)
{
    struct fid_poll *real = ((struct wrapper *)set)->real.poll;

    return real->ops->poll_del(real, unwrap(member), flags);
}

static int open_poll_set(struct fid_domain *domain, struct fi_poll_attr *attr,
                         struct fid_poll **set)
{
    static struct fi_ops_poll ops = {sizeof ops, poll_set, poll_add, poll_remove};
    int result = real_domain(domain)->ops->poll_open(real_domain(domain), attr, set);

    if (result)
        return result;
    struct wrapper *wrapper = wrapper_new(sizeof *wrapper, NULL, &(*set)->fid);
    if (!wrapper)
        return -FI_ENOMEM;
    wrapper->poll.ops = &ops;
    *set = &wrapper->poll;
    return 0;
}

static int query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                        struct fi_atomic_attr *attr, uint64_t flags)
{
    struct fid_domain *real = real_domain(domain);

    if (!FI_CHECK_OP(real->ops, struct fi_ops_domain, query_atomic))
        return -FI_ENOSYS;
    return real->ops->query_atomic(real, datatype, op, attr, caps_for_provider(flags));
}

static int query_collective(struct fid_domain *domain, enum fi_collective_op collective,
                            struct fi_collective_attr *attr, uint64_t flags)
{
    struct fid_domain *real = real_domain(domain);

    if (!FI_CHECK_OP(real->ops, struct fi_ops_domain, query_collective))
        return -FI_ENOSYS;
    return real->ops->query_collective(real, collective, attr, flags);
}

/* The provider identifies deferred work by its address, so it cannot be given a copy. It reads the
 * operation only during the call, so the real endpoint is put into the program's struct for that
 * long. */
static int queue_work(struct fid *real, struct fi_deferred_work *work)
{
    if (work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD)
        return fi_control(real, FI_QUEUE_WORK, work);
    if (shared->options.mr_mode) {
        note(&(struct call_site){.call = "fi_control"},
             "deferred transfers cannot be checked under --mr-mode, so they give -FI_ENOSYS");
        return -FI_ENOSYS;
    }
    struct fid_ep **named = &work->op.msg->ep; /* the first member of every kind of transfer */
    struct fid_ep *given = *named;
    *named = (struct fid_ep *)unwrap((fid_t)given);
    int result = fi_control(real, FI_QUEUE_WORK, work);
    *named = given;
    return result;
}

static int control(struct wrapper *wrapper, int command, void *argument)
{
    if (command == FI_QUEUE_WORK && argument)
        return queue_work(wrapper->real.fid, argument);
    return fi_control(wrapper->real.fid, command, argument);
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
    static const struct wrapper_class class = {.control = control};
    struct domain *opened = (struct domain *)wrapper_new(sizeof *opened, &class, &(*domain)->fid);

    if (!opened)
        return -FI_ENOMEM;
    opened->wrapper.domain.ops = &domain_ops;
    opened->wrapper.domain.mr = &region_ops;
    opened->api_version = api_version;
    opened->mr_mode = info->domain_attr ? info->domain_attr->mr_mode : 0;
    opened->has_hmem = info->caps & FI_HMEM;
    opened->context_size = context_size_of(info->mode);
    *domain = &opened->wrapper.domain;
    device_read_ranges();
    shared->domains++;
    return 0;
}
