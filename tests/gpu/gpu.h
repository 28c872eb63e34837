/* GPU memory and streams for tests, alike on the simulated GPU and on a real one.
 *
 * It uses whichever libcuda.so.1 the loader finds, and starts it at the first call: fork before
 * that. No call leaves a context current, so the library is tested from threads that have none.
 * A failure prints its cause and aborts. It needs neither Criterion nor libfabctx. */
#ifndef TESTS_GPU_GPU_H
#define TESTS_GPU_GPU_H

#include "device_sim/control.h"
#include "gpu/test_api.h"

enum gpu_kind {
    GPU_PLAIN,    /* cudaMalloc */
    GPU_POOL,     /* cudaMallocAsync */
    GPU_SEGMENTS, /* a reserved range, mapped in segments of GPU_SEGMENT bytes */
    GPU_MANAGED,
    GPU_PINNED,
    GPU_HOST, /* malloc, so that one loop can cover every kind */
    GPU_KINDS
};

#define GPU_SEGMENT ((size_t)2 << 20)

struct gpu_buffer {
    char *addr;
    size_t len;
    enum gpu_kind kind;
};

/* The driver, for what this layer lacks. Most calls need gpu_enter first. */
struct gpu_driver {
    FCX_CU_CALLS(FCX_CU_POINTER)
    TEST_CU_CALLS(FCX_CU_POINTER)
    TEST_CU_KERNEL_CALLS(FCX_CU_POINTER) /* NULL on the simulated device */
};

/* Has this layer use another GPU than the first. It must be the first call. */
void gpu_select(int ordinal);
/* Makes that GPU's context current until gpu_leave. */
const struct gpu_driver *gpu_enter(void);
void gpu_leave(void);
void gpu_check(CUresult result, const char *call);
#define GPU_CHECK(call) gpu_check(call, #call)

/* The simulation's controls, or NULL on a real GPU. */
const struct sim_control *gpu_sim(void);
CUcontext gpu_current_context(void);

const char *gpu_kind_name(enum gpu_kind kind);
struct gpu_buffer gpu_alloc(enum gpu_kind kind, size_t len);
/* For GPU_PLAIN, GPU_MANAGED and GPU_PINNED this waits for the whole GPU. */
void gpu_free(struct gpu_buffer buffer);
/* What all processes together have left of the GPU's memory. 0 on the simulated one. */
size_t gpu_free_bytes(void);
/* Puts new memory behind one segment. */
void gpu_remap_segment(struct gpu_buffer buffer, size_t index);
bool gpu_has_sync_memops(const void *addr);

/* These take memory of any kind, finish before they return, and work beside a resident kernel. */
void gpu_copy(void *to, const void *from, size_t len);
void gpu_fill(void *addr, size_t len, uint64_t seed);
/* Whether the range holds the first `len` bytes of what gpu_fill writes for `seed`. */
bool gpu_holds(const void *addr, size_t len, uint64_t seed);

CUstream gpu_stream_create(void);
void gpu_stream_destroy(CUstream stream);
bool gpu_stream_is_idle(CUstream stream);
/* Gives up after a minute. */
void gpu_stream_wait(CUstream stream);
/* Starts or ends capturing the stream into a graph. */
void gpu_stream_capture(CUstream stream, bool capture);

/* Starts a kernel that runs until gpu_resident_end, or for 20 s. NULL is the default stream. */
void gpu_resident_begin(CUstream stream);
/* False if the kernel ran into its limit, which means that some call waited for it. */
bool gpu_resident_end(void);

#endif
