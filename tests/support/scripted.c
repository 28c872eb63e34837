#include "support/scripted.h"

#include <criterion/criterion.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

void script_provider(const char *name, const char *script)
{
    char text[PATH_MAX];
    const char *build = getenv("FABCTX_TEST_BUILD");
    cr_assert_not_null(build, "run the suites with tests/run");
    snprintf(text, sizeof(text), "%s/tests/scripted", build);
    setenv("FI_PROVIDER_PATH", text, 1);
    snprintf(text, sizeof(text), "SCRIPT_%s", name);
    setenv(text, script, 1);
}
