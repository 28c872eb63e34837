/* Adding many peers that do not exist. Nothing is ever sent to them. */
#ifndef BENCH_PEERS_H
#define BENCH_PEERS_H

#include "harness/bench.h"

enum {
    PEERS_HEAP_BYTES, /* how much the heap grew */
    PEERS_OPEN_FDS    /* how many descriptors were opened */
};

/* Adds `count` addresses made from our own, or as many as `add` takes. */
void add_synthetic_peers(const struct task *task, const void *own, size_t len,
                         bool (*add)(const void *address, size_t len), struct result *result);

#endif
