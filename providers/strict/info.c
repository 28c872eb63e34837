#include "info.h"

#include "suppress.h"
#include "wrapper.h"

#include <rdma/fi_errno.h>

/* FI_MR_BASIC and FI_MR_SCALABLE, whose names draw a warning from libfabric 2. */
enum {
    LEGACY_MR_MODES = 3
};

/* The symbol version of the program's last fi_getinfo, and its last one that lacked FI_CONTEXT. */
static struct abi program_abi;
static struct call_site hints_without_context;

int info_hidden_mr_mode(void)
{
    int demanded = shared->options.mr_mode;

    /* With the provider's own FI_MR_VIRT_ADDR, a peer would access the device pointer, not its
     * alias. */
    return demanded & FI_MR_HMEM ? demanded | FI_MR_VIRT_ADDR : demanded;
}

uint64_t caps_for_provider(uint64_t caps)
{
    return shared->options.mr_mode & FI_MR_HMEM ? caps & ~FI_HMEM : caps;
}

static void translate(struct fi_info *info)
{
    info->caps = caps_for_provider(info->caps);
    /* Vectors are rewritten on our stack, so they cannot outlive the call. */
    info->mode &= ~FI_ASYNC_IOV;
    info->handle = unwrap_if_open(info->handle);
    if (info->tx_attr)
        info->tx_attr->caps = caps_for_provider(info->tx_attr->caps);
    if (info->rx_attr)
        info->rx_attr->caps = caps_for_provider(info->rx_attr->caps);
    if (info->fabric_attr)
        info->fabric_attr->fabric =
            (struct fid_fabric *)unwrap_if_open((fid_t)info->fabric_attr->fabric);
    if (info->domain_attr) {
        info->domain_attr->domain =
            (struct fid_domain *)unwrap_if_open((fid_t)info->domain_attr->domain);
        info->domain_attr->mr_mode &= ~info_hidden_mr_mode();
    }
}

static struct abi current_abi(void)
{
    checker_lock();
    struct abi abi = program_abi;
    checker_unlock();
    return abi.dupinfo ? abi : libfabric_abi(NULL);
}

struct fi_info *info_for_provider(const struct fi_info *info)
{
    struct fi_info *copy = current_abi().dupinfo(info);

    if (copy)
        translate(copy);
    return copy;
}

void info_free(struct fi_info *translated)
{
    current_abi().freeinfo(translated);
}

static uint64_t offered_contexts(const struct fi_info *hints)
{
    if (!hints)
        return FI_CONTEXT;
    uint64_t mode = hints->mode & (FI_CONTEXT | FI_CONTEXT2);
    if (hints->tx_attr && hints->tx_attr->mode)
        mode &= hints->tx_attr->mode;
    if (hints->rx_attr && hints->rx_attr->mode)
        mode &= hints->rx_attr->mode;
    return mode;
}

static int offered_mr_mode(uint32_t version, const struct fi_info *hints)
{
    if (version < FI_VERSION(1, 5))
        return 0;
    return hints && hints->domain_attr ? hints->domain_attr->mr_mode : ~LEGACY_MR_MODES;
}

/* The demanded bits that have a meaning for these capabilities. */
static int needed_mr_mode(uint64_t caps)
{
    int needed = shared->options.mr_mode;

    if (!(caps & FI_HMEM))
        needed &= ~FI_MR_HMEM;
    if (caps & (FI_RMA | FI_ATOMIC))
        return needed;
    return needed & (FI_MR_LOCAL | FI_MR_HMEM) ? needed & ~(FI_MR_VIRT_ADDR | FI_MR_PROV_KEY) : 0;
}

static void limit(size_t *value, size_t most)
{
    if (*value > most)
        *value = most;
}

void info_add_demands(struct fi_info *info, uint64_t contexts, uint64_t claimed_caps, int mr_mode)
{
    struct fi_domain_attr *domain = info->domain_attr;

    info->mode |= contexts;
    if (!domain || !info->tx_attr || !info->rx_attr || !info->fabric_attr)
        return;
    info->tx_attr->mode |= contexts;
    info->rx_attr->mode |= contexts;
    info->caps |= claimed_caps;
    info->tx_attr->caps |= claimed_caps;
    info->rx_attr->caps |= claimed_caps;
    limit(&info->tx_attr->iov_limit, VECTOR_LIMIT);
    limit(&info->rx_attr->iov_limit, VECTOR_LIMIT);
    limit(&domain->mr_iov_limit, shared->options.mr_mode ? 1 : VECTOR_LIMIT);
    if (shared->options.rate[FAULT_REORDER] > 0)
        info->tx_attr->comp_order = info->rx_attr->comp_order = 0;
    if (mr_mode)
        domain->mr_mode = (domain->mr_mode & ~LEGACY_MR_MODES) | mr_mode;
    domain->domain = (struct fid_domain *)wrapper_of((fid_t)domain->domain);
    info->fabric_attr->fabric = (struct fid_fabric *)wrapper_of((fid_t)info->fabric_attr->fabric);
}

/* psm2 has no connected endpoints, and needs no context for RMA and atomics alone. */
static bool would_need_context_on_psm2(const struct fi_info *info)
{
    enum fi_ep_type type = info->ep_attr ? info->ep_attr->type : FI_EP_UNSPEC;

    return (type == FI_EP_UNSPEC || type == FI_EP_RDM || type == FI_EP_DGRAM) &&
           (info->caps & (FI_MSG | FI_TAGGED) || !(info->caps & (FI_RMA | FI_ATOMIC)));
}

static void record_getinfo(struct abi abi, const struct fi_info *hints,
                           const struct call_site *site)
{
    bool rules_out_psm2 =
        hints && !(offered_contexts(hints) & FI_CONTEXT) && would_need_context_on_psm2(hints);

    checker_lock();
    program_abi = abi;
    if (rules_out_psm2)
        hints_without_context = *site;
    checker_unlock();
    shared->saw_getinfo = true;
    if (rules_out_psm2 && !is_suppressed(CHECK_HINTS, site))
        defer_note(&shared->bad_hints, site);
}

int info_get(const char *symbol_version, void *caller, uint32_t version, const char *node,
             const char *service, uint64_t flags, const struct fi_info *hints,
             struct fi_info **list)
{
    struct abi abi = libfabric_abi(symbol_version);

    if (!abi.getinfo)
        return -FI_ENOSYS;
    if (is_called_from_libfabric(caller) || flags == FI_PROV_ATTR_ONLY)
        return abi.getinfo(version, node, service, flags, hints, list);
    checker_start();
    struct call_site site = call_site_capture("fi_getinfo", caller);
    record_getinfo(abi, hints, &site);

    uint64_t caps = hints ? hints->caps : 0;
    int offered = offered_mr_mode(version, hints);
    int missing = needed_mr_mode(caps ? caps : FI_RMA) & ~offered;
    if (missing) {
        note(&site,
             "no provider matches, since the hints lack the mr_mode bits %#x that --mr-mode "
             "demands",
             (unsigned)missing);
        *list = NULL;
        return -FI_ENODATA;
    }

    struct fi_info *translated = hints ? abi.dupinfo(hints) : NULL;
    if (hints && !translated)
        return -FI_ENOMEM;
    if (translated)
        translate(translated);
    libfabric_enter();
    int result = abi.getinfo(version, node, service, flags, translated, list);
    libfabric_leave();
    abi.freeinfo(translated);

    int mr_mode = shared->options.mr_mode & offered & ~(caps & FI_HMEM ? 0 : FI_MR_HMEM);
    for (struct fi_info *info = result ? NULL : *list; info; info = info->next)
        info_add_demands(info, offered_contexts(hints), caps & ~caps_for_provider(caps), mr_mode);
    return result;
}

size_t info_context_size(const struct fi_info *info, const struct call_site *site)
{
    uint64_t mode = info->mode | (info->tx_attr ? info->tx_attr->mode : 0);

    /* Reported here and not in fi_getinfo, because programs also try hints that they never use. */
    checker_lock();
    if (!(mode & FI_CONTEXT) && hints_without_context.call && would_need_context_on_psm2(info))
        report(CHECK_HINTS, site, &hints_without_context,
               "the hints did not offer FI_CONTEXT, so this program would never get psm2. Offer "
               "FI_CONTEXT | FI_CONTEXT2, and pass a struct fi_context2 with each operation");
    checker_unlock();
    return context_size_of(mode);
}

size_t context_size_of(uint64_t mode)
{
    if (mode & FI_CONTEXT2)
        return sizeof(struct fi_context2);
    return mode & FI_CONTEXT ? sizeof(struct fi_context) : 0;
}
