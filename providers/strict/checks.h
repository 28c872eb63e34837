/* The checks by name, and the rules that silence them, for both the supervisor and the library. The
 * names appear in options and suppression files, so they never change. */
#ifndef STRICT_CHECKS_H
#define STRICT_CHECKS_H

#include <stdatomic.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum check {
    CHECK_BAD_CONTEXT,
    CHECK_CONTEXT_REUSED,
    CHECK_CONTEXT_WRITTEN,
    CHECK_CLAIM,
    CHECK_HINTS,
    CHECK_VECTOR,
    CHECK_REGISTRATION,
    CHECK_DESCRIPTOR,
    CHECK_REMOTE_ACCESS,
    CHECKS
};

static inline const char *check_name(enum check check)
{
    static const char *const names[CHECKS] = {
        [CHECK_BAD_CONTEXT] = "bad-context",
        [CHECK_CONTEXT_REUSED] = "context-reused",
        [CHECK_CONTEXT_WRITTEN] = "context-written",
        [CHECK_CLAIM] = "claim",
        [CHECK_HINTS] = "hints",
        [CHECK_VECTOR] = "vector",
        [CHECK_REGISTRATION] = "registration",
        [CHECK_DESCRIPTOR] = "descriptor",
        [CHECK_REMOTE_ACCESS] = "remote-access",
    };

    return names[check];
}

enum {
    EVERY_CHECK = (1 << CHECKS) - 1,
    MAX_SUPPRESSIONS = 1024,
    MAX_PATTERN = 250
};

struct suppression {
    unsigned checks; /* one bit, or EVERY_CHECK */
    atomic_bool was_used;
    char pattern[MAX_PATTERN + 1];
};

#endif
