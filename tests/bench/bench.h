#ifndef TEST_BENCH_H
#define TEST_BENCH_H

#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdbool.h>

/* These tests look at what is printed, and never at how fast anything was. */
#define BRIEFLY "--rounds 2 --round-ms 1"

#if defined(__x86_64__)
#define PSM2 ",psm2"
#define PSM2_NATIVE ",psm2-native"
#else
#define PSM2 ""
#define PSM2_NATIVE ""
#endif

/* Those of the comma-separated `list` that PROVIDERS names too, if it is set, as for a run on
 * another version of a library. Skips the test if there is none. */
const char *available(const char *list);

bool is_sanitized(void);

#endif
