#ifndef TEST_BENCH_H
#define TEST_BENCH_H

#include "support/shell.h"

#include <criterion/criterion.h>

/* These tests look at what is printed, and never at how fast anything was. */
#define BRIEFLY "--rounds 2 --round-ms 1"

#if defined(__x86_64__)
#define LIBFABRIC_PROVIDERS "psm2,shm,tcp"
#define TAGGED_ONLY_PROVIDERS ",psm2-native"
#else
#define LIBFABRIC_PROVIDERS "shm,tcp"
#define TAGGED_ONLY_PROVIDERS ""
#endif
#define RMA_PROVIDERS LIBFABRIC_PROVIDERS ",ucx"
#define ALL_PROVIDERS RMA_PROVIDERS TAGGED_ONLY_PROVIDERS

#endif
