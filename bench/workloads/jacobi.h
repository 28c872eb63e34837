/* Jacobi sweeps over a grid whose rows are split between the two ranks of a pair. A row is one
 * message, and the grid alternates between `buffers.out` and `buffers.in`. */
#ifndef BENCH_JACOBI_H
#define BENCH_JACOBI_H

#include "harness/bench.h"

/* Of a rank on a GPU. One on the host has a single row, so that its arithmetic hardly counts. */
#define JACOBI_ROWS 16

struct halo {
    const void *edge; /* for the partner */
    void *ghost;      /* from it */
};

/* These two do nothing unless the order is to verify. The second compares with one rank's grid. */
BENCH_API void jacobi_begin(const struct task *task);
BENCH_API void jacobi_check(const struct task *task);

/* Sweeps once. On a GPU that is only queued on cuda_stream. */
BENCH_API struct halo jacobi_sweep(const struct task *task, uint64_t iteration);

#endif
