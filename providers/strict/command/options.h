/* The supervisor's command line. */
#ifndef STRICT_OPTIONS_H
#define STRICT_OPTIONS_H

#include "../shared_state.h"

/* Fills in zeroed options, and returns the program and its arguments. Exits after --help, and on a
 * bad option. */
char **options_parse(int argc, char **argv, struct options *options);
const char *fault_name(enum fault fault);
/* Exits as for a bad option. */
__attribute__((format(printf, 1, 2))) _Noreturn void usage_error(const char *format, ...);

#endif
