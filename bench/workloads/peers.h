/* Adding many peers that do not exist. Nothing is ever sent to them. */
#ifndef BENCH_PEERS_H
#define BENCH_PEERS_H

#include "harness/bench.h"

double count_open_fds(void);

/* Adds `count` addresses that are derived from our own, or fewer if `add` returns false. */
void add_synthetic_peers(const struct task *task, const void *own, size_t len,
                         bool (*add)(const void *address, size_t len), struct result *result);

#endif
