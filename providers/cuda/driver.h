/* The loaded CUDA driver, and what the files of this back end share. */
#ifndef FCX_CUDA_DRIVER_H
#define FCX_CUDA_DRIVER_H

#include "device.h"
#include "driver_api.h"

#include <errno.h>

struct fcx_cuda_driver {
    FCX_CU_CALLS(FCX_CU_POINTER)
    fcx_fail_fn *fail;
};

extern struct fcx_cuda_driver fcx_cu;

/* What to restore after working in a context. */
struct fcx_cuda_visit {
    bool pushed;
    unsigned capture_mode;
};

/* Leave follows enter whatever that returned. */
CUresult fcx_cuda_enter(CUcontext context, struct fcx_cuda_visit *visit);
/* Enters the GPU's primary context, which the CUDA run time uses too. */
CUresult fcx_cuda_enter_gpu(int gpu, struct fcx_cuda_visit *visit);
void fcx_cuda_leave(struct fcx_cuda_visit *visit);

/* Gives 0, or describes the failure to `action`. */
int fcx_cuda_status(CUresult result, const char *action);
/* Leaves, and gives the status. */
int fcx_cuda_finish(struct fcx_cuda_visit *visit, CUresult result, const char *action);

/* Each fills its slots of the vtable. */
void fcx_cuda_pointer_slots(struct fcx_device *device);
void fcx_cuda_memory_slots(struct fcx_device *device);
void fcx_cuda_stream_slots(struct fcx_device *device);

#endif
