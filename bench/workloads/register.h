/* Times the registration of buffers that are in the cache: GPU memory with FABCTX_DEVICE, and else
 * host memory. The group's `buffer_bytes` is the size of each GPU allocation. */
#ifndef BENCH_REGISTER_H
#define BENCH_REGISTER_H

#include "harness/bench.h"

#define REGISTER_ENTRIES 10000
#define REGISTER_BYTES 4096

/* Each makes `count` passes over all buffers, in a shuffled order. The numbers differ from those of
 * enum test, which comparison_report reads. */
enum register_test {
    REGISTER_HIT = 100, /* the releases follow each pass, untimed */
    REGISTER_BOTH,      /* a hit and its release */
    REGISTER_UNCACHED
};

#endif
