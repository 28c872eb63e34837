/* Reaches libfabric only through dlopen. With no argument it looks the calls up in the library's
 * handle; with one it asks for that symbol version, as a program linked against it would. It
 * succeeds if the provider that it got demands FI_CONTEXT. */
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <string.h>

static void *library;
static const char *version;

static void *find(const char *name, const char *symbol_version)
{
    return version ? dlvsym(RTLD_DEFAULT, name, symbol_version) : dlsym(library, name);
}

#define FIND(function, symbol_version) ((__typeof__(function) *)find(#function, symbol_version))

int main(int argc, char **argv)
{
    version = argc > 1 ? argv[1] : NULL;
    library = dlopen("libfabric.so.1", RTLD_NOW | (version ? RTLD_GLOBAL : RTLD_LOCAL));
    if (!library)
        return 1;
    const char *fabric_version =
        version && strcmp(version, "FABRIC_1.0") == 0 ? version : "FABRIC_1.1";
    struct fi_info hints = {
        .caps = FI_MSG,
        .mode = FI_CONTEXT,
        .fabric_attr = &(struct fi_fabric_attr){.prov_name = "tcp"},
    };
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;

    if (FIND(fi_getinfo, version)(FI_VERSION(1, 5), NULL, NULL, 0, &hints, &info) ||
        FIND(fi_fabric, fabric_version)(info->fabric_attr, &fabric, NULL) ||
        fabric->ops->domain(fabric, info, &domain, NULL))
        return 1;
    int failed = !(info->mode & FI_CONTEXT) || fi_close(&domain->fid) || fi_close(&fabric->fid);
    FIND(fi_freeinfo, version)(info);
    return failed;
}
