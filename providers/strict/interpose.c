/* The only symbols that this library exports. All else is reached through wrapped objects. */
#include "checker.h"
#include "info.h"
#include "wrapper.h"

#include <dlfcn.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

static int open_fabric(const char *symbol_version, const void *caller, struct fi_fabric_attr *attr,
                       struct fid_fabric **fabric, void *context)
{
    __typeof__(fi_fabric) *real =
        (__typeof__(fi_fabric) *)libfabric_symbol("fi_fabric", symbol_version);

    if (!real)
        return -FI_ENOSYS;
    if (is_called_from_libfabric(caller))
        return real(attr, fabric, context);
    checker_start();
    libfabric_enter();
    int result = real(attr, fabric, context);
    libfabric_leave();
    return result ? result : fabric_wrap(fabric);
}

#define DEFINE_GETINFO(name, symbol, symbol_version)                                               \
    __asm__(".symver " #name ", " symbol);                                                         \
    EXPORT int name(uint32_t version, const char *node, const char *service, uint64_t flags,       \
                    const struct fi_info *hints, struct fi_info **info)                            \
    {                                                                                              \
        return info_get(symbol_version, CALLER, version, node, service, flags, hints, info);       \
    }

#define DEFINE_FABRIC(name, symbol, symbol_version)                                                \
    __asm__(".symver " #name ", " symbol);                                                         \
    EXPORT int name(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)        \
    {                                                                                              \
        return open_fabric(symbol_version, CALLER, attr, fabric, context);                         \
    }

DEFINE_GETINFO(strict_getinfo_1_0, "fi_getinfo@FABRIC_1.0", "FABRIC_1.0")
DEFINE_GETINFO(strict_getinfo_1_1, "fi_getinfo@FABRIC_1.1", "FABRIC_1.1")
DEFINE_GETINFO(strict_getinfo_1_2, "fi_getinfo@FABRIC_1.2", "FABRIC_1.2")
DEFINE_GETINFO(strict_getinfo_1_3, "fi_getinfo@FABRIC_1.3", "FABRIC_1.3")
DEFINE_GETINFO(strict_getinfo_1_7, "fi_getinfo@FABRIC_1.7", "FABRIC_1.7")
DEFINE_GETINFO(strict_getinfo_1_8, "fi_getinfo@FABRIC_1.8", "FABRIC_1.8")
DEFINE_GETINFO(strict_getinfo_1_9, "fi_getinfo@FABRIC_1.9", "FABRIC_1.9")
DEFINE_FABRIC(strict_fabric_1_0, "fi_fabric@FABRIC_1.0", "FABRIC_1.0")
DEFINE_FABRIC(strict_fabric_1_1, "fi_fabric@FABRIC_1.1", "FABRIC_1.1")
/* A program that asks for no version gets the default of whichever libfabric is loaded. */
DEFINE_GETINFO(strict_getinfo, "fi_getinfo@@FABCTX_STRICT", NULL)
DEFINE_FABRIC(strict_fabric, "fi_fabric@@FABCTX_STRICT", NULL)

__asm__(".symver strict_fabric2, fi_fabric2@FABRIC_1.8");
EXPORT int strict_fabric2(struct fi_info *info, struct fid_fabric **fabric, uint64_t flags,
                          void *context)
{
    if (flags || !info)
        return -FI_EINVAL;
    return open_fabric(NULL, CALLER, info->fabric_attr, fabric, context);
}

static void *find_fabric_symbol(void *handle, const char *name)
{
    void *found = real_dlsym()(handle, name);
    void *ours = strcmp(name, "fi_getinfo") == 0   ? (void *)strict_getinfo
                 : strcmp(name, "fi_fabric") == 0  ? (void *)strict_fabric
                 : strcmp(name, "fi_fabric2") == 0 ? (void *)strict_fabric2
                                                   : NULL;

    return found && ours && found == libfabric_symbol(name, NULL) ? ours : found;
}

/* dlsym on libfabric's own handle would bypass this preloaded library, so it is taken over too. The
 * C library finds the meaning of RTLD_NEXT from the return address, so the last call must compile
 * to a jump. */
EXPORT void *dlsym(void *restrict handle, const char *restrict name)
{
    if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && name[0] == 'f' && name[1] == 'i' &&
        name[2] == '_')
        return find_fabric_symbol(handle, name);
    return real_dlsym()(handle, name);
}
