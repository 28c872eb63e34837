/* The Jacobi step in which the host waits for the kernel before it sends. It uses the calls that
 * tagged_loops.h declares. */
#ifndef BENCH_JACOBI_LOOPS_H
#define BENCH_JACOBI_LOOPS_H

#include "workloads/cuda.h"
#include "workloads/jacobi.h"
#include "workloads/tagged_loops.h"

/* The kernel does not touch the ghost row that is being received, so the receive is posted while it
 * runs. */
FCX_INLINE uint64_t jacobi_synchronised(const struct task *task)
{
    jacobi_begin(task);
    for (uint64_t iteration = 0; iteration < task->count; iteration++) {
        struct halo halo = jacobi_sweep(task, iteration);
        post_recv(STYLE_SEND, 0, TAG_DATA, halo.ghost, task->size);
        cuda_synchronize();
        post_send(STYLE_SEND, 0, partner(), TAG_DATA, halo.edge, task->size);
        await_all(STYLE_SEND);
    }
    jacobi_check(task);
    return leads_pair() ? task->count : 0;
}

#endif
