/* Jacobi sweeps over a grid whose rows are split between the two ranks of a pair. A row is one
 * message, and the grid alternates between `buffers.out` and `buffers.in`. */
#ifndef BENCH_JACOBI_H
#define BENCH_JACOBI_H

#include "harness/bench.h"

/* The rows of a rank on a GPU. A rank on the host has one, so that its arithmetic hardly counts. */
#define JACOBI_ROWS 16
/* One above and one below those. */
#define GHOST_ROWS 2

struct halo {
    const void *edge; /* the row to send to the partner */
    void *ghost;      /* where the partner's row is received */
};

/* These two do nothing unless the task verifies. The second compares the grid with one that a
 * single process computes. */
BENCH_API void jacobi_begin(const struct task *task);
BENCH_API void jacobi_check(const struct task *task);

/* Sweeps once. On a GPU that is only queued on cuda_stream. */
BENCH_API struct halo jacobi_sweep(const struct task *task, uint64_t iteration);

#endif
