#include "libfabric.h"

#include "checks.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

static _Thread_local unsigned depth;

/* Sanitizers call dlsym while they start, so this must call nothing that they intercept. */
symbol_finder *real_dlsym(void)
{
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17", "GLIBC_2.27"};
    static symbol_finder *_Atomic found;

    for (size_t i = 0; !found && i < COUNT_OF(versions); i++)
        found = (symbol_finder *)dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    return found;
}

void *libfabric_symbol(const char *name, const char *version)
{
    /* RTLD_NEXT would miss a libfabric that a plug-in loaded with RTLD_LOCAL. */
    static void *_Atomic handle;

    if (!handle)
        handle = dlopen("libfabric.so.1", RTLD_LAZY);
    if (!handle)
        return NULL;
    return version ? dlvsym(handle, name, version) : real_dlsym()(handle, name);
}

struct abi libfabric_abi(const char *version)
{
    return (struct abi){
        .getinfo = (__typeof__(fi_getinfo) *)libfabric_symbol("fi_getinfo", version),
        .dupinfo = (__typeof__(fi_dupinfo) *)libfabric_symbol("fi_dupinfo", version),
        .freeinfo = (__typeof__(fi_freeinfo) *)libfabric_symbol("fi_freeinfo", version),
    };
}

void libfabric_enter(void)
{
    depth++;
}

void libfabric_leave(void)
{
    depth--;
}

bool is_called_from_libfabric(const void *caller)
{
    Dl_info found;

    if (depth > 0)
        return true;
    if (!dladdr(caller, &found) || !found.dli_fname)
        return false;
    const char *file = basename(found.dli_fname);
    return strstr(file, "libfabric.so") == file || strstr(file, "-fi.so");
}
