/* Registration on a libfabric domain that the caller opened. */
#include "core/error.h"
#include "memory/domain.h"
#include "ofi/adopt.h"

#include <fabctx/mem.h>

int fabctx_domain_adopt(struct fid_domain *provider_domain, const struct fi_info *info,
                        struct fabctx_domain **domain)
{
    if (!provider_domain || !domain)
        return fcx_fail_null(__func__, provider_domain ? "the result" : "the domain");
    *domain = NULL;
    if (!info || !info->fabric_attr || !info->fabric_attr->prov_name || !info->domain_attr ||
        !info->ep_attr || !info->tx_attr || !info->rx_attr)
        return fcx_fail(-EINVAL,
                        "%s: `info` is incomplete; pass the fi_info from fi_getinfo with "
                        "which the domain was opened",
                        __func__);
    struct fcx_fabric *fabric;
    int status = fcx_ofi_adopt(provider_domain, info, &fabric);
    uint64_t features = FABCTX_THREADS | (info->caps & (FI_RMA | FI_ATOMIC) ? FABCTX_RMA : 0);
    return status ? status : fcx_domain_create(fabric, features, true, domain);
}

int fabctx_domain_bind(struct fabctx_domain *domain, struct fid_ep *ep)
{
    if (!domain || !ep)
        return fcx_fail_null(__func__, domain ? "the endpoint" : "the domain");
    if (domain->id)
        return fcx_fail(-EINVAL, "%s: the domain is an endpoint's, and needs no binding", __func__);
    fcx_ofi_bind(domain->fabric, ep);
    return 0;
}

void fabctx_domain_release(struct fabctx_domain *domain)
{
    if (domain && !domain->id)
        fcx_domain_drop(domain);
}

struct fid_mr *fabctx_mem_fid(const struct fabctx_mem *mem)
{
    /* Only an adopted domain is sure to be libfabric's, and only its cache never stages. */
    return mem && !mem->cache->can_stage ? fcx_ofi_mr_fid(mem->mr) : NULL;
}
