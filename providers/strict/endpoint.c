/* The wrapper of an endpoint: its bindings, default flags, aliases and scalable contexts. The posts
 * are in post_*.c. */
#include "info.h"
#include "operation.h"
#include "queue.h"
#include "wrapper.h"

/* FI_OPT_FI_HMEM_P2P and FI_OPT_CUDA_API_PERMITTED, which the oldest supported headers lack. */
enum {
    OPTION_HMEM_P2P = 8,
    OPTION_CUDA_API_PERMITTED = 10
};

/* FI_BUFFERED_RECV, which libfabric 2 no longer names. */
#define MODE_BUFFERED_RECV (UINT64_C(1) << 51)

static struct endpoint *new_endpoint(struct fid_ep **ep, const struct endpoint *prototype);

static ssize_t cancel(fid_t fid, void *context)
{
    void *provider_context = operation_to_cancel((struct endpoint *)fid, context);

    /* The provider has finished the operation, and its entry waits in our queue. */
    if (!provider_context && context)
        return 0;
    return fi_cancel(unwrap(fid), provider_context);
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
    return fi_getopt(unwrap(fid), level, name, value, size);
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
    if (shared->options.mr_mode & FI_MR_HMEM && ((struct endpoint *)fid)->domain->has_hmem &&
        level == FI_OPT_ENDPOINT && (name == OPTION_HMEM_P2P || name == OPTION_CUDA_API_PERMITTED))
        return 0;
    return fi_setopt(unwrap(fid), level, name, value, size);
}

static int open_transmit_context(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
                                 struct fid_ep **ep, void *context)
{
    struct endpoint prototype = *(struct endpoint *)scalable;
    struct fi_tx_attr translated;

    if (attr) {
        translated = *attr;
        translated.caps = caps_for_provider(attr->caps);
        prototype.transmit.default_flags = attr->op_flags;
    }
    int result = fi_tx_context(real_ep(scalable), index, attr ? &translated : NULL, ep, context);
    if (result)
        return result;
    return new_endpoint(ep, &prototype) ? 0 : -FI_ENOMEM;
}

static int open_receive_context(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
                                struct fid_ep **ep, void *context)
{
    struct endpoint prototype = *(struct endpoint *)scalable;
    struct fi_rx_attr translated;

    if (attr) {
        translated = *attr;
        translated.caps = caps_for_provider(attr->caps);
        prototype.receive.default_flags = attr->op_flags;
    }
    int result = fi_rx_context(real_ep(scalable), index, attr ? &translated : NULL, ep, context);
    if (result)
        return result;
    return new_endpoint(ep, &prototype) ? 0 : -FI_ENOMEM;
}

static ssize_t rx_size_left(struct fid_ep *ep)
{
    return real_ep(ep)->ops->rx_size_left(real_ep(ep));
}

static ssize_t tx_size_left(struct fid_ep *ep)
{
    return real_ep(ep)->ops->tx_size_left(real_ep(ep));
}

static void bind_queue(struct direction *direction, struct queue *queue, uint64_t flags)
{
    direction->queue = queue;
    direction->selective = flags & FI_SELECTIVE_COMPLETION;
}

static void record_binding(struct endpoint *endpoint, struct fid *other, uint64_t flags)
{
    if (other->fclass == FI_CLASS_CNTR) {
        endpoint->transmit.counted |= flags & (FI_SEND | FI_READ | FI_WRITE);
        endpoint->receive.counted |= flags & FI_RECV;
    } else if (is_wrapped(other) && other->fclass == FI_CLASS_CQ) {
        if (flags & FI_TRANSMIT)
            bind_queue(&endpoint->transmit, (struct queue *)other, flags);
        if (flags & FI_RECV)
            bind_queue(&endpoint->receive, (struct queue *)other, flags);
    } else if (is_wrapped(other) && other->fclass == FI_CLASS_SRX_CTX) {
        endpoint->shared_receiver = (struct endpoint *)other;
    }
    /* Receives posted to a shared context complete on the queues of its endpoints. */
    if (endpoint->shared_receiver) {
        struct direction *direction = &endpoint->shared_receiver->receive;

        direction->counted |= endpoint->receive.counted;
        direction->selective |= endpoint->receive.selective;
    }
}

static int bind_endpoint(struct wrapper *wrapper, struct fid *other, uint64_t flags)
{
    int result = fi_ep_bind(wrapper->real.ep, unwrap(other), flags);

    if (result == 0)
        record_binding((struct endpoint *)wrapper, other, flags);
    return result;
}

static void set_default_flags(struct endpoint *endpoint, uint64_t flags)
{
    struct direction *direction = flags & FI_TRANSMIT ? &endpoint->transmit : &endpoint->receive;

    direction->default_flags = flags & ~(FI_TRANSMIT | FI_RECV);
}

static int wrap_alias(struct endpoint *original, const struct fi_alias *request)
{
    struct endpoint *alias = new_endpoint((struct fid_ep **)request->fid, original);

    if (!alias)
        return -FI_ENOMEM;
    alias->original = original->original;
    set_default_flags(alias, request->flags);
    return 0;
}

static int control(struct wrapper *wrapper, int command, void *argument)
{
    int result = fi_control(wrapper->real.fid, command, argument);

    if (result == 0 && command == FI_SETOPSFLAG)
        set_default_flags((struct endpoint *)wrapper, *(uint64_t *)argument);
    if (result == 0 && command == FI_ALIAS)
        return wrap_alias((struct endpoint *)wrapper, argument);
    return result;
}

static void closed(struct wrapper *wrapper)
{
    operations_abandon((struct endpoint *)wrapper, "its endpoint was closed");
}

static struct fi_ops_ep endpoint_ops = {
    .size = sizeof endpoint_ops,
    .cancel = cancel,
    .getopt = get_option,
    .setopt = set_option,
    .tx_ctx = open_transmit_context,
    .rx_ctx = open_receive_context,
    .rx_size_left = rx_size_left,
    .tx_size_left = tx_size_left,
};

static struct endpoint *new_endpoint(struct fid_ep **ep, const struct endpoint *prototype)
{
    static const struct wrapper_class class = {bind_endpoint, control, closed};
    struct endpoint *endpoint =
        (struct endpoint *)wrapper_new(sizeof *endpoint, &class, (fid_t)*ep);

    if (!endpoint)
        return NULL;
    endpoint->wrapper.ep =
        (struct fid_ep){endpoint->wrapper.fid, &endpoint_ops, &cm_ops,        &msg_ops, &rma_ops,
                        &tagged_ops,           &atomic_ops,   &collective_ops};
    endpoint->domain = prototype->domain;
    endpoint->id = prototype->id;
    endpoint->original = endpoint;
    endpoint->context_size = prototype->context_size;
    endpoint->has_buffered_receives = prototype->has_buffered_receives;
    endpoint->transmit = prototype->transmit;
    endpoint->receive = prototype->receive;
    *ep = &endpoint->wrapper.ep;
    return endpoint;
}

int endpoint_wrap(struct fid_ep **ep, struct domain *domain, const struct fi_info *info,
                  const struct call_site *site)
{
    static atomic_uint_fast64_t opened;
    struct endpoint prototype = {
        .domain = domain,
        .id = ++opened,
        .context_size = info ? info_context_size(info, site) : domain->context_size,
        .has_buffered_receives = info && info->mode & MODE_BUFFERED_RECV,
        .transmit.default_flags = info && info->tx_attr ? info->tx_attr->op_flags : 0,
        .receive.default_flags = info && info->rx_attr ? info->rx_attr->op_flags : 0,
    };

    return new_endpoint(ep, &prototype) ? 0 : -FI_ENOMEM;
}

int shared_receiver_wrap(struct fid_ep **ep, struct domain *domain, const struct fi_rx_attr *attr)
{
    struct endpoint prototype = {
        .domain = domain,
        .context_size = domain->context_size,
        .receive.default_flags = attr ? attr->op_flags : 0,
    };

    return new_endpoint(ep, &prototype) ? 0 : -FI_ENOMEM;
}
