/* The workload "info" replies with an array of these: what fabctx_providers lists. */
#ifndef BENCH_INFO_H
#define BENCH_INFO_H

#include "harness/bench.h"

#define MODES_SIZE 256

/* A struct fabctx_provider_info without pointers. If `missing` is not empty, only `name` is set. */
struct entry {
    char name[NAME_SIZE], stack[NAME_SIZE], nic[NAME_SIZE], version[NAME_SIZE], medium[NAME_SIZE];
    char modes[MODES_SIZE], missing[TEXT_SIZE];
    uint64_t features, tag_mask;
    size_t max_message, max_inject;
};

#endif
