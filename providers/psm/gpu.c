#include "psm/gpu.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

/* PSM2_INFO_QUERY_FEATURE_MASK and PSM2_INFO_QUERY_FEATURE_CUDA of psm2.h. */
#define QUERY_FEATURES 12
#define FEATURE_CUDA 1

bool fcx_psm2_is_cuda_build(void)
{
    void *library = dlopen("libpsm2.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return false;
    int (*query)(int, void *, size_t, void *) =
        (int (*)(int, void *, size_t, void *))dlsym(library, "psm2_info_query");
    uint32_t features = 0;
    bool has_cuda =
        query && query(QUERY_FEATURES, &features, 0, NULL) == 0 && features & FEATURE_CUDA;
    dlclose(library);
    return has_cuda;
}

void fcx_psm2_describe_gpu(struct fcx_fabric *fabric, uint64_t features)
{
    const char *enabled = getenv("PSM2_CUDA");
    fabric->gpu_advice = ", and set PSM2_CUDA=1";
    fabric->device_memory = fabric->detects_device_memory = fabric->needs_gpu_context =
        features & FABCTX_DEVICE && enabled && strtol(enabled, NULL, 0) && fcx_psm2_is_cuda_build();
}

/* libpsm2 ends the process if the driver refuses it SYNC_MEMOPS or an IPC handle. */
int fcx_psm2_check_region(const struct fcx_region *region)
{
    if (!region->on_device || region->memory->ipc)
        return 0;
    return fcx_services.fail(-EOPNOTSUPP, "libpsm2 takes GPU memory only from cudaMalloc");
}
