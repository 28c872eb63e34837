#include "open/plugins.h"

#include "core/compiler.h"
#include "core/error.h"
#include "core/options.h"
#include "open/libdir.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PLUGIN_PATH_MAX (PATH_MAX + NAME_MAX)

static char home[PATH_MAX]; /* the folder `fabctx` beside the library */

/* The library may have been found by a relative path, so this runs before anyone can change the
 * working directory. In a static program, the folder is ../lib/fabctx from the program's own. */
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

/* dlopen, after which the program has its signal handlers back: the constructors of a plug-in's
 * libraries may install their own. */
static void *open_keeping_signals(const struct fcx_backend_entry *plugin, const char *path)
{
    static const int signals[] = {SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV};
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    const int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
    void *library = dlopen(path, flags | RTLD_NOLOAD);
    if (library)
        return library;
    struct sigaction before[FCX_COUNT(signals)];
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < FCX_COUNT(signals); i++)
        sigaction(signals[i], NULL, &before[i]);
    library = dlopen(path, flags);
    for (size_t i = 0; i < FCX_COUNT(signals); i++)
        if (!plugin->may_take_signal || !plugin->may_take_signal(signals[i]))
            sigaction(signals[i], &before[i], NULL);
    pthread_mutex_unlock(&mutex);
    return library;
}

int fcx_load_plugin(const struct fcx_backend_entry *plugin, const struct fcx_backend **backend)
{
    char path[PLUGIN_PATH_MAX];
    int status = path_of(plugin, path);
    if (status)
        return status;
    void *library = open_keeping_signals(plugin, path);
    if (!library)
        return explain_unloaded(plugin, path, dlerror());
    *backend = dlsym(library, FCX_PLUGIN_ENTRY);
    dlclose(library);
    if (!*backend || (*backend)->abi != FCX_PLUGIN_ABI)
        return fcx_fail(-ENODEV, "%s is from another release of fabctx; install both together",
                        path);
    return 0;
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
