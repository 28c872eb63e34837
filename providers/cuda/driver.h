/* The back end on the CUDA driver, which implements device.h. It owns the table of the driver's
 * calls and one reference to each GPU's primary context, all for the life of the process.
 *
 * A call that needs a context works inside a scope, from `enter` to `leave`. The calling thread
 * finds its current context and its capture mode unchanged afterwards. */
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
struct fcx_cuda_scope {
    bool pushed;
    unsigned capture_mode;
};

/* Each enter needs its leave, even if it failed. */
CUresult fcx_cuda_enter(CUcontext context, struct fcx_cuda_scope *scope);
/* Enters the GPU's primary context, which the CUDA run time uses too. */
CUresult fcx_cuda_enter_gpu(int gpu, struct fcx_cuda_scope *scope);
void fcx_cuda_leave(struct fcx_cuda_scope *scope);

/* Returns 0, or describes the failure as "CUDA failed to <action>" and returns its status. */
int fcx_cuda_status(CUresult result, const char *action);
/* Leaves, and gives the status. */
int fcx_cuda_finish(struct fcx_cuda_scope *scope, CUresult result, const char *action);

/* Each fills its slots of the vtable. */
void fcx_cuda_pointer_slots(struct fcx_device *device);
void fcx_cuda_memory_slots(struct fcx_device *device);
void fcx_cuda_shared_slots(struct fcx_device *device);
void fcx_cuda_stream_slots(struct fcx_device *device);

#endif
