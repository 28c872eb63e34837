/* The texts of --help. */
#ifndef BENCH_HELP_H
#define BENCH_HELP_H

#include "harness/registry.h"

/* For each command of a list that ends with NULL, or for the whole program if it is empty. */
void print_help(const struct command *const *chosen);

#endif
