/* Registering buffers that the cache holds: the GPU's with FABCTX_DEVICE, and else the host's.
 * The crew's `buffer_bytes` is the size of each GPU allocation. */
#ifndef BENCH_REGISTER_H
#define BENCH_REGISTER_H

#include "harness/bench.h"

#define REGISTER_ENTRIES 10000
#define REGISTER_BYTES 4096

/* Each makes `count` passes over all buffers, in a shuffled order. The numbers are clear of those
 * of enum test, which the figures look at. */
enum register_test {
    REGISTER_HIT = 100, /* the releases follow each pass, untimed */
    REGISTER_BOTH,
    REGISTER_UNCACHED
};

#endif
