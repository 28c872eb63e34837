#include "open/backends.h"

#include "core/error.h"
#include "core/log.h"
#include "core/options.h"
#include "open/plugins.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

int fcx_provider_name(const char *given, const char *variable, char name[FCX_NAME_MAX])
{
    int status = fcx_setting_text(given, variable, name, FCX_NAME_MAX);
    for (char *at = name; !status && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return status;
}

static const struct fcx_backend_entry *entry_for(const char *provider)
{
    const struct fcx_backend_entry *others = NULL;
    for (const struct fcx_backend_entry *entry = fcx_backends; entry->provider; entry++) {
        if (strcmp(entry->provider, provider) == 0)
            return entry;
        if (strcmp(entry->provider, FCX_OTHER_PROVIDERS) == 0)
            others = entry;
    }
    return others;
}

const void *fcx_linked_part(const char *provider)
{
    const struct fcx_backend_entry *entry = entry_for(provider);
    return entry ? entry->linked_part : NULL;
}

int fcx_backend_for(const char *provider, const struct fcx_backend **backend)
{
    const struct fcx_backend_entry *entry = entry_for(provider);
    if (!entry)
        return fcx_fail(-ENODEV, "this build has no back end for the provider \"%s\"", provider);
    *backend = entry->built_in;
    return *backend ? 0 : fcx_load_plugin(entry, backend);
}

static int open_and_use(const struct fcx_fabric_config *config, const char *skipped,
                        fcx_fabric_user *use, void *arg)
{
    const struct fcx_backend *backend;
    struct fcx_fabric *fabric;
    int status =
        fcx_backend_for(config->provider ? config->provider : FCX_OTHER_PROVIDERS, &backend);
    if (status)
        return status;
    status = backend->open(&fcx_services, config, &fabric);
    if (status)
        return status;
    snprintf(fabric->skipped, sizeof(fabric->skipped), "%s", skipped);
    return use(arg, fabric);
}

static const char *next_default(const struct fcx_fabric_config *config, size_t *position)
{
    const struct fcx_backend *backend;
    if (config->provider || fcx_backend_for(FCX_OTHER_PROVIDERS, &backend) ||
        !backend->next_default)
        return NULL;
    return backend->next_default(config, position);
}

int fcx_open_fabric(const struct fcx_fabric_config *config, fcx_fabric_user *use, void *arg)
{
    struct fcx_fabric_config named = *config;
    char skipped[FCX_SKIPPED_MAX] = "";
    size_t position = 0;
    int first_failure = 0;
    while ((named.provider = next_default(config, &position))) {
        int status = open_and_use(&named, skipped, use, arg);
        if (!status && first_failure)
            fcx_describe(0, "%s was opened, since %s", named.provider, skipped);
        /* A bad option would fail on every other provider too. */
        if (!status || status == -EINVAL)
            return status;
        fcx_log(FABCTX_LOG_WARN, "skipping the provider %s: %s", named.provider,
                fabctx_last_error());
        size_t used = strlen(skipped);
        snprintf(skipped + used, sizeof(skipped) - used, "%s%s did not open (%s)",
                 used ? ", and " : "", named.provider, fabctx_last_error());
        first_failure = first_failure ? first_failure : status;
    }
    /* If there was no default to try, the back end's own open says why. */
    return first_failure ? fcx_fail(first_failure, "%s", skipped)
                         : open_and_use(config, "", use, arg);
}
