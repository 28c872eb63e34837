/* The calls of the CUDA driver that workers need. It loads libcuda at the first call, and owns the
 * worker's one stream. Any failure ends the run. */
#ifndef BENCH_CUDA_H
#define BENCH_CUDA_H

#include "harness/bench.h"

struct CUstream_st;

/* This one does not end the run. */
bool cuda_is_present(void);

/* Of the kind that --memory names. The ranks take the GPUs in turn, and their context stays
 * current. The memory lasts as long as the worker. */
void *cuda_allocate(size_t len);
/* In any direction. It has finished when this returns. */
void cuda_copy(void *to, const void *from, size_t len);

/* The worker's one stream, and the calls on it. */
struct CUstream_st *cuda_stream(void);
void cuda_launch(const char *ptx, const char *name, size_t threads, void **arguments);
BENCH_API void cuda_synchronize(void);

/* Between these, a kernel keeps the GPU busy on another stream. */
void cuda_begin_kernel(void);
void cuda_end_kernel(void);

#endif
