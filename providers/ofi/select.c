/* Choosing the provider, and the optional capabilities to ask of it. */
#include "select.h"

#include <string.h>

/* With no name given: fabric hardware, then tcp. */
static const char *const preferred[] = {"psm2", "opx", "cxi", "efa", "verbs", "tcp"};

/* Only the last has ports. */
static size_t first_preferred(const struct fcx_fabric_config *config)
{
    return config->listen.any.sa_family ? FCX_COUNT(preferred) - 1 : 0;
}

/* Asks for `more` on top of what is `granted`. If the same stack can give that, its entry replaces
 * `*info`. */
static void try_optional(const struct fcx_fabric_config *config, struct ofi_optional_caps more,
                         struct ofi_optional_caps *granted, struct fi_info **info)
{
    more.caps |= granted->caps;
    more.order |= granted->order;
    more.no_local_mr |= granted->no_local_mr;
    struct fi_info *better = fcx_ofi_find_with(config, more);
    if (!better || strcmp(better->fabric_attr->prov_name, (*info)->fabric_attr->prov_name) != 0) {
        fi_freeinfo(better);
        return;
    }
    fi_freeinfo(*info);
    *info = better;
    *granted = more;
}

/* libfabric has no call that tells, but only a build with CUDA defines this variable. */
static bool built_with_cuda(void)
{
    struct fi_param *params;
    int count;
    bool found = false;
    if (fi_getparams(&params, &count))
        return false;
    for (int i = 0; i < count; i++)
        found |= strcmp(params[i].name, "FI_HMEM_CUDA_USE_GDRCOPY") == 0;
    fi_freeparams(params);
    return found;
}

/* Where FI_HMEM slows the provider, it is asked for only if the user needs GPUDirect and the build
 * can serve it. */
static bool wants_hmem(const struct fi_info *info, uint64_t features)
{
    if (!(features & FABCTX_DEVICE))
        return false;
    return !(fcx_quirks_of(info) & FCX_QUIRK_HMEM_COSTS) ||
           (features & (FABCTX_RMA | FCX_FEATURE_GPUDIRECT) && built_with_cuda());
}

/* verbs under rxm, and efa, demand FI_MR_LOCAL only if we offer it. If we do not, they copy small
 * messages and cache their own registrations of large ones, and the fast paths can be used. With
 * one-sided operations or GPU memory the caller registers anyway, so the mode stays, and the
 * provider uses those registrations. */
static bool better_without_local_mr(const struct fi_info *info)
{
    const char *stack = info->fabric_attr->prov_name;
    return info->domain_attr->mr_mode & FI_MR_LOCAL && !(info->caps & FI_HMEM) &&
           (fcx_stack_has(stack, "verbs") || fcx_stack_has(stack, "efa"));
}

struct fi_info *fcx_ofi_find(const struct fcx_fabric_config *config)
{
    struct ofi_optional_caps optional = {0};
    struct fi_info *info = fcx_ofi_find_with(config, optional);
    if (!info)
        return NULL;
    /* The envelope cannot be matched there, so a receive names its sender by address. */
    if (fcx_quirks_of(info) & FCX_QUIRK_NO_WILDCARDS && config->features & FABCTX_SOURCE) {
        fi_freeinfo(info);
        optional.caps = FI_DIRECTED_RECV;
        info = fcx_ofi_find_with(config, optional);
    }
    if (info && wants_hmem(info, config->features))
        try_optional(config, (struct ofi_optional_caps){.caps = FI_HMEM}, &optional, &info);
    /* If reads cannot pass writes, a put needs no acknowledgement of its own. */
    if (info && config->features & FABCTX_RMA)
        try_optional(config, (struct ofi_optional_caps){.order = FI_ORDER_RAW}, &optional, &info);
    else if (info && better_without_local_mr(info))
        try_optional(config, (struct ofi_optional_caps){.no_local_mr = true}, &optional, &info);
    return info;
}

int fcx_ofi_select(const struct fcx_fabric_config *config, struct fi_info **info)
{
    size_t first = first_preferred(config);
    const char *const *providers = config->provider ? &config->provider : preferred + first;
    size_t count = config->provider ? 1 : FCX_COUNT(preferred) - first;
    struct fcx_fabric_config named = *config;
    fcx_ofi_prepare();
    for (size_t i = 0; i < count; i++) {
        named.provider = providers[i];
        *info = fcx_ofi_find(&named);
        if (*info)
            return 0;
    }
    return fcx_ofi_explain(config, providers, count);
}

const char *fcx_ofi_next_default(const struct fcx_fabric_config *config, size_t *position)
{
    struct fcx_fabric_config named = *config;
    fcx_ofi_prepare();
    if (!*position)
        *position = first_preferred(config);
    while (*position < FCX_COUNT(preferred)) {
        named.provider = preferred[(*position)++];
        struct fi_info *info = fcx_ofi_find(&named);
        fi_freeinfo(info);
        if (info)
            return named.provider;
    }
    return NULL;
}
