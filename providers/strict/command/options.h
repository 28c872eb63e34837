#ifndef STRICT_OPTIONS_H
#define STRICT_OPTIONS_H

#include "../run.h"

/* Returns the program and its arguments. Exits after --help, and on a bad option. */
char **options_parse(int argc, char **argv, struct options *options);
const char *fault_name(enum fault fault);

#endif
