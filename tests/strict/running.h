/* Running programs under fabctx-strict, and judging what came of it. */
#ifndef STRICT_RUNNING_H
#define STRICT_RUNNING_H

#include "support/shell.h"

#include <criterion/criterion.h>

enum {
    REPORTED = 86,
    WRAPPED_NOTHING = 87
};

#define TIMING_FAULTS "--eagain 0.3 --late 0.4 --reorder 0.4"

/* Begins a line that runs in a folder of its own. */
#define IN_SCRATCH "d=$(mktemp -d) && cd \"$d\" || exit; trap 'rm -r \"$d\"' EXIT; "

/* shell(), with the test programs on the PATH too and both streams in `out`. */
__attribute__((format(printf, 1, 2))) const struct outcome *run_line(const char *format, ...);

/* Runs "SCENARIO PROVIDER" of a strict_* test program under the checker. */
const struct outcome *check(const char *options, const char *program_and_scenario,
                            const char *provider);

/* The providers of this libfabric that the tests use, ended by NULL. */
const char *const *providers(void);
bool has_sockets_provider(void);
/* What a command needs before it to run on this provider. */
const char *launcher_for(const char *provider);

void expect_status(const struct outcome *outcome, int status);
void expect_text(const struct outcome *outcome, const char *text);
void expect_no_text(const struct outcome *outcome, const char *text);
void expect_clean(const struct outcome *outcome);

#endif
