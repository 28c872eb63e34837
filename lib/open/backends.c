#include "open/backends.h"

#include "core/error.h"
#include "core/options.h"
#include "endpoint/endpoint.h"
#include "open/libdir.h"

#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

const void *fcx_resident_part(const char *provider)
{
    const struct fcx_backend_entry *entry = entry_for(provider);
    return entry ? entry->resident : NULL;
}

static char home[PATH_MAX]; /* the folder of the plug-ins, if nothing else names one */

/* The library may have been found by a relative path, so this runs before anyone can change the
 * working directory. A program that links it statically looks in the usual place beside itself. */
static __attribute__((constructor)) void find_home(void)
{
    Dl_info info;
    struct link_map *map = NULL;
    char file[PATH_MAX];
    bool shared =
        dladdr1(fcx_backends, &info, (void **)&map, RTLD_DL_LINKMAP) && map && *map->l_name;
    if (!realpath(shared ? map->l_name : "/proc/self/exe", file))
        return;
    snprintf(home, sizeof(home), "%.*s%s/fabctx", (int)(strrchr(file, '/') - file), file,
             shared ? "" : "/../lib");
}

#define PLUGIN_PATH_MAX (PATH_MAX + 64)

static int path_of(const struct fcx_backend_entry *plugin, char path[PLUGIN_PATH_MAX])
{
    char folder[PATH_MAX];
    int status = fcx_setting_text(NULL, "FABCTX_PLUGIN_DIR", folder, sizeof(folder));
    if (status)
        return status;
    snprintf(path, PLUGIN_PATH_MAX, "%s/libfabctx-%s.so", *folder ? folder : home,
             plugin->provider);
    if (!*folder && *fcx_installed_libdir && access(path, F_OK) != 0)
        snprintf(path, PLUGIN_PATH_MAX, "%s/fabctx/libfabctx-%s.so", fcx_installed_libdir,
                 plugin->provider);
    return 0;
}

static int explain_unloaded(const struct fcx_backend_entry *plugin, const char *path,
                            const char *cause)
{
    if (access(path, F_OK) == 0)
        return fcx_fail(-ENODEV,
                        "the %s plug-in is there, but cannot be loaded (%s); a library that it "
                        "needs may be missing from LD_LIBRARY_PATH, or come with %s",
                        plugin->provider, cause, plugin->packages);
    return fcx_fail(-ENODEV,
                    "there is no plug-in %s; if fabctx is installed elsewhere, set "
                    "FABCTX_PLUGIN_DIR to what `pkg-config --variable=plugindir fabctx` prints. "
                    "If it is not there either, fabctx was built without the package %s",
                    path, plugin->packages);
}

/* A plug-in stays loaded: the libraries that it needs may not survive being unloaded. */
static int load(const struct fcx_backend_entry *plugin, const struct fcx_backend **backend)
{
    char path[PLUGIN_PATH_MAX];
    int status = path_of(plugin, path);
    if (status)
        return status;
    void *library =
        (plugin->load ? plugin->load : dlopen)(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return explain_unloaded(plugin, path, dlerror());
    *backend = dlsym(library, FCX_PLUGIN_ENTRY);
    dlclose(library);
    if (!*backend || (*backend)->abi != FCX_PLUGIN_ABI)
        return fcx_fail(-ENODEV, "%s is from another release of fabctx; install both together",
                        path);
    return 0;
}

static int backend_for(const char *provider, const struct fcx_backend **backend)
{
    const struct fcx_backend_entry *entry = entry_for(provider);
    if (!entry)
        return fcx_fail(-ENODEV, "this build has no back end for the provider \"%s\"", provider);
    *backend = entry->built_in;
    return *backend ? 0 : load(entry, backend);
}

void fcx_name_plugins(char *names, size_t size)
{
    char path[PLUGIN_PATH_MAX];
    *names = '\0';
    for (const struct fcx_backend_entry *entry = fcx_backends; entry->provider; entry++) {
        size_t used = strlen(names);
        if (!entry->built_in && path_of(entry, path) == 0 && access(path, R_OK) == 0)
            snprintf(names + used, size - used, "%s%s", used ? ", " : "", entry->provider);
    }
}

static int open_and_use(const struct fcx_fabric_config *config, const char *skipped,
                        fcx_fabric_user *use, void *arg)
{
    const struct fcx_backend *backend;
    struct fcx_fabric *fabric;
    int status = backend_for(config->provider ? config->provider : FCX_OTHER_PROVIDERS, &backend);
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
    if (config->provider || backend_for(FCX_OTHER_PROVIDERS, &backend) || !backend->next_default)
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
        /* No other provider would mend a bad option. */
        if (!status || status == -EINVAL)
            return status;
        size_t used = strlen(skipped);
        snprintf(skipped + used, sizeof(skipped) - used, "%s%s did not open (%s)",
                 used ? ", and " : "", named.provider, fabctx_last_error());
        first_failure = first_failure ? first_failure : status;
    }
    /* Where none is listed, the back end says why. */
    return first_failure ? fcx_fail(first_failure, "%s", skipped)
                         : open_and_use(config, "", use, arg);
}

struct visitor {
    fabctx_provider_visitor *visit;
    void *arg;
};

/* Adds what the library provides on every back end. */
static void complete_and_visit(void *arg, const struct fabctx_provider_info *partial)
{
    const struct visitor *visitor = arg;
    struct fabctx_provider_info info = *partial;
    char reason[FCX_ERROR_MAX];
    info.size = sizeof(info);
    if (info.missing) {
        snprintf(reason, sizeof(reason), "%s", fabctx_last_error());
        info.missing = reason;
    } else {
        info.features |= FABCTX_THREADS | FABCTX_SLEEP;
        if (info.tag_mask >> FCX_ENVELOPE_BITS >= UINT32_MAX)
            info.features |= FABCTX_SOURCE | (info.features & FABCTX_AM ? FABCTX_DEVICE : 0);
        if (!info.max_inject)
            info.max_inject = FCX_COPIED_INJECT_MAX;
    }
    visitor->visit(visitor->arg, &info);
}

static int list(const char *provider, struct visitor *visitor)
{
    const struct fcx_backend *backend;
    if (backend_for(provider, &backend) == 0)
        return backend->list(&fcx_services, *provider ? provider : NULL, complete_and_visit,
                             visitor);
    complete_and_visit(
        visitor, &(struct fabctx_provider_info){.name = provider, .missing = fabctx_last_error()});
    return 0;
}

int fabctx_providers(const char *given, fabctx_provider_visitor *visit, void *arg)
{
    char name[FCX_NAME_MAX];
    struct visitor visitor = {visit, arg};
    if (!visit)
        return fcx_fail_null(__func__, "the visitor");
    int status = fcx_provider_name(given, NULL, name);
    if (status || *name)
        return status ? status : list(name, &visitor);
    for (const struct fcx_backend_entry *entry = fcx_backends; entry->provider && !status; entry++)
        status = list(entry->provider, &visitor);
    return status;
}
