/* Parses the command line. It owns `settings`, which nothing changes afterwards. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "harness/registry.h"

/* Fills `settings`, and returns the commands, which end with NULL. Bad usage exits with 2. */
const struct command *const *options_parse(int argc, char **argv);

#endif
