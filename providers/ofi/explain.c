/* Error texts for a provider, a NIC or a feature that is missing. Each says what there is. */
#include "select.h"

#include "tcp.h"

#include <stdlib.h>
#include <string.h>

/* libfabric has a provider named ucx, but that name leads to the plug-in. */
static bool has_own_backend(const char *stack)
{
    for (const struct fcx_backend_entry *entry = fcx_backends; entry->provider; entry++)
        if (*entry->provider && fcx_stack_has(stack, entry->provider))
            return true;
    return false;
}

void fcx_ofi_name_providers(char names[FCX_NAMES_MAX])
{
    struct fi_info *list = fcx_ofi_query(NULL, 0, (struct ofi_optional_caps){0});
    for (const struct fi_info *info = list; info; info = info->next) {
        const char *stack = info->fabric_attr->prov_name;
        if (!has_own_backend(stack))
            fcx_names_add(names, stack, strcspn(stack, ";"));
    }
    fi_freeinfo(list);
}

static void name_nics(const char *provider, char names[FCX_NAMES_MAX])
{
    struct fi_info *list = fcx_ofi_query(provider, 0, (struct ofi_optional_caps){0});
    for (const struct fi_info *info = list; info; info = info->next)
        if (fcx_ofi_stands_for(info, provider))
            fcx_names_add(names, fcx_ofi_nic_of(info), strlen(fcx_ofi_nic_of(info)));
    fi_freeinfo(list);
}

int fcx_ofi_explain_missing(const char *provider)
{
    char names[FCX_NAMES_MAX] = "";
    const char *filter = getenv("FI_PROVIDER");
    int status = 0;
    if (provider && fcx_stack_has(provider, "psm2"))
        status = fcx_psm.check_psm2_present();
    else if (provider && fcx_stack_has(provider, "shm"))
        status = fcx_ofi_shm_check_room();
    if (status)
        return status;
    char plugins[FCX_NAMES_MAX];
    fcx_ofi_name_providers(names);
    fcx_services.name_plugins(plugins, sizeof(plugins));
    return fcx_services.fail(
        -ENODEV, "no provider \"%.64s\" is usable here%s%.64s; libfabric %u.%u offers: %s%s%s",
        provider ? provider : "tcp", filter ? " while FI_PROVIDER is " : "", filter ? filter : "",
        FI_MAJOR(fi_version()), FI_MINOR(fi_version()), *names ? names : "none",
        *plugins ? "; plug-ins: " : "", plugins);
}

static bool has_entry(const struct fcx_fabric_config *config)
{
    struct fi_info *info = fcx_ofi_find(config);
    bool found = info != NULL;
    fi_freeinfo(info);
    return found;
}

int fcx_ofi_explain(const struct fcx_fabric_config *config, const char *const *providers,
                    size_t count)
{
    char nics[FCX_NAMES_MAX] = "";
    for (size_t i = 0; i < count; i++) {
        struct fcx_fabric_config plain = {
            .provider = providers[i], .nic = config->nic, .listen = config->listen};
        if (has_entry(&plain))
            return fcx_services.fail(-EOPNOTSUPP,
                                     "%s cannot grant the features asked for; "
                                     "`fabctx-bench info` lists what each provider can",
                                     providers[i]);
        if (plain.listen.any.sa_family &&
            has_entry(&(struct fcx_fabric_config){.provider = plain.provider, .nic = plain.nic}))
            return fcx_ofi_tcp_explain_listen(&plain);
        name_nics(providers[i], nics);
    }
    if (!*nics)
        return fcx_ofi_explain_missing(config->provider);
    return fcx_services.fail(-ENODEV, "%s has no NIC \"%s\"; use one of: %s",
                             config->provider ? config->provider : "this host", config->nic, nics);
}
