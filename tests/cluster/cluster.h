/* What the tests across two hosts share. */
#ifndef TESTS_CLUSTER_H
#define TESTS_CLUSTER_H

#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static inline void require_namespaces(void)
{
    if (geteuid() != 0 || shell("unshare --net --mount true")->status) {
        const char *ci = getenv("CI");
        cr_assert(!ci || strcmp(ci, "true") != 0,
                  "CI must run as root, to make network namespaces");
        cr_skip_test("making network namespaces needs root");
    }
}

/* Fails the test unless two-hosts has counted more than this many bytes on its wire. */
static inline void assert_crossed(const struct outcome *outcome, unsigned long long bytes)
{
    const char *crossed = strstr(outcome->err, "bytes crossed: ");
    cr_assert_not_null(crossed);
    cr_assert_gt(strtoull(crossed + strlen("bytes crossed: "), NULL, 10), bytes);
}

#endif
