/* Measures with --memory cuda. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include "harness/figure.h"

/* Races a tagged loop on GPU memory against UCX's own, and against host memory. */
void measure_on_gpu(const char *provider, const char *measure, enum test test,
                    const struct unit *unit, struct sizes sizes);

#endif
