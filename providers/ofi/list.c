/* fabctx_providers for libfabric: each provider on each of its NICs. */
#include "select.h"

#include <string.h>

/* Listed with a reason even when they are missing. */
static const char *const expected[] = {"psm2", "shm", "tcp"};

static void name_modes(const struct fi_info *info, char modes[FCX_NAMES_MAX])
{
    static const struct {
        uint64_t mode;
        int mr_mode;
        const char *name;
    } known[] = {
        {FI_CONTEXT, 0, "FI_CONTEXT"},           {FI_CONTEXT2, 0, "FI_CONTEXT2"},
        {0, FI_MR_LOCAL, "FI_MR_LOCAL"},         {0, FI_MR_VIRT_ADDR, "FI_MR_VIRT_ADDR"},
        {0, FI_MR_ALLOCATED, "FI_MR_ALLOCATED"}, {0, FI_MR_PROV_KEY, "FI_MR_PROV_KEY"},
        {0, FI_MR_ENDPOINT, "FI_MR_ENDPOINT"},
    };
    uint64_t mode = info->mode | info->tx_attr->mode | info->rx_attr->mode;
    for (size_t i = 0; i < FCX_COUNT(known); i++)
        if (mode & known[i].mode || info->domain_attr->mr_mode & known[i].mr_mode)
            fcx_names_add(modes, known[i].name, strlen(known[i].name));
}

static uint64_t features_of(const char *provider, const char *nic)
{
    static const uint64_t sets[] = {FABCTX_AM, FABCTX_RMA, FABCTX_RMA | FABCTX_ATOMIC};
    uint64_t features = 0;
    for (size_t i = 0; i < FCX_COUNT(sets); i++) {
        struct fcx_fabric_config config = {.provider = provider, .nic = nic, .features = sets[i]};
        struct fi_info *info = fcx_ofi_find_with(&config, (struct ofi_optional_caps){0});
        features |= info ? sets[i] : 0;
        fi_freeinfo(info);
    }
    return features;
}

static void visit_nic(const char *provider, struct fi_info *info, fabctx_provider_visitor *visit,
                      void *arg)
{
    struct ofi_fabric fabric = {0};
    char modes[FCX_NAMES_MAX] = "";
    fcx_ofi_describe(&fabric, info);
    name_modes(info, modes);
    visit(arg, &(struct fabctx_provider_info){
                   .name = provider,
                   .stack = fabric.base.provider,
                   .nic = fabric.base.nic,
                   .version = fabric.base.version,
                   .medium = fabric.base.medium,
                   .modes = modes,
                   .features = features_of(provider, fabric.base.nic),
                   .tag_mask = UINT64_MAX >> (64 - fabric.base.tag_bits),
                   .max_message = fcx_ofi_max_arrival(&fabric),
                   .max_inject = fcx_ofi_max_inject(&fabric),
               });
}

static void visit_provider(const char *provider, fabctx_provider_visitor *visit, void *arg)
{
    char nics[FCX_NAMES_MAX] = "";
    struct fi_info *list = fcx_ofi_query(provider, 0, (struct ofi_optional_caps){0});
    for (const struct fi_info *info = list; info; info = info->next) {
        const char *nic = fcx_ofi_nic_of(info);
        if (fcx_ofi_stands_for(info, provider) && fcx_names_add(nics, nic, strlen(nic)))
            visit_nic(provider, fcx_ofi_best_of(list, provider, nic), visit, arg);
    }
    fi_freeinfo(list);
    if (!*nics) {
        fcx_ofi_explain_missing(provider);
        visit(arg,
              &(struct fabctx_provider_info){.name = provider, .missing = fabctx_last_error()});
    }
}

int fcx_ofi_list(const struct fcx_services *services, const char *provider,
                 fabctx_provider_visitor *visit, void *arg)
{
    char names[FCX_NAMES_MAX] = "", *rest = NULL;
    (void)services;
    fcx_ofi_prepare();
    if (provider) {
        visit_provider(provider, visit, arg);
        return 0;
    }
    for (size_t i = 0; i < FCX_COUNT(expected); i++)
        fcx_names_add(names, expected[i], strlen(expected[i]));
    fcx_ofi_name_providers(names);
    for (char *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest))
        visit_provider(name, visit, arg);
    return 0;
}
