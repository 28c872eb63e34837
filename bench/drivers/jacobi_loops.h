/* The Jacobi step in which the host waits for the kernel, made as tagged_loops.h makes its loops.
 */
#ifndef BENCH_JACOBI_LOOPS_H
#define BENCH_JACOBI_LOOPS_H

#include "drivers/cuda.h"
#include "drivers/jacobi.h"
#include "drivers/tagged_loops.h"

/* The kernel does not touch the ghost row that is received, so that is posted beside it. */
FCX_INLINE uint64_t jacobi_synchronised(const struct order *order)
{
    jacobi_begin(order);
    for (uint64_t turn = 0; turn < order->count; turn++) {
        struct halo halo = jacobi_sweep(order, turn);
        post_recv(STYLE_SEND, 0, TAG_DATA, halo.ghost, order->size);
        cuda_synchronize();
        post_send(STYLE_SEND, 0, partner(), TAG_DATA, halo.edge, order->size);
        await_all(STYLE_SEND);
    }
    jacobi_check(order);
    return leads_pair() ? order->count : 0;
}

#endif
