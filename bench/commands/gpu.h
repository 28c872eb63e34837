/* Measures with --memory cuda. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include "harness/comparison.h"
#include "harness/sizes.h"

/* Compares a tagged loop on GPU memory with UCX's own, and with the same loop on host memory. */
void measure_on_gpu(const char *provider, const char *measure, enum test test,
                    const struct unit *unit, struct sizes sizes);

#endif
