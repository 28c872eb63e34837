/* Giving a domain GPU support. It stands alone so that only programs that ask for it link it. */
#include "core/error.h"
#include "memory/domain.h"

int fabctx_domain_enable_device(struct fabctx_domain *domain)
{
    const struct fcx_device *device;
    if (!domain)
        return fcx_fail_null(__func__, "the domain");
    if (domain->cache.device)
        return 0;
    if (domain->id && !(domain->features & FABCTX_DEVICE))
        return fcx_fail(-EINVAL, "%s: this domain is an endpoint's; open that with FABCTX_DEVICE",
                        __func__);
    if (!domain->id && !domain->fabric->device_memory)
        return fcx_fail(-EOPNOTSUPP,
                        "%s: this domain of %s lacks FI_HMEM; ask for it in the hints, if the "
                        "provider has it",
                        __func__, domain->fabric->provider);
    int status = fcx_device_open(fcx_describe, &device);
    if (!status)
        fcx_domain_use_device(domain, device);
    return status;
}
