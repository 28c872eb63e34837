#include "bench/bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *available(const char *list)
{
    static char chosen[128];
    char names[128], wanted[256], word[128], *rest = names, *end = chosen;
    const char *setting = getenv("PROVIDERS");
    if (!setting || !*setting)
        return list;
    snprintf(names, sizeof(names), "%s", list);
    snprintf(wanted, sizeof(wanted), " %s ", setting);
    *end = '\0';
    for (const char *name; (name = strsep(&rest, ","));) {
        snprintf(word, sizeof(word), " %s ", name);
        if (strstr(wanted, word))
            end = stpcpy(stpcpy(end, end == chosen ? "" : ","), name);
    }
    if (!*chosen)
        cr_skip_test("PROVIDERS names none of this test's providers");
    return chosen;
}

bool is_sanitized(void)
{
    return shell("grep -q '__[at]san_init' \"$(command -v fabctx-bench)\"")->status == 0;
}
