#include "running.h"

#include <rdma/fabric.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char line[1024];

const struct outcome *run_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return shell("PATH=$FABCTX_TEST_BUILD/tests:$PATH; exec 2>&1; %s", line);
}

const char *launcher_for(const char *provider)
{
    return strcmp(provider, "psm2") == 0 && access("/dev/hfi1_0", F_OK) ? "fabctx-psm2-shm" : "";
}

const struct outcome *check(const char *options, const char *program_and_scenario,
                            const char *provider)
{
    return run_line("%s fabctx-strict %s strict_%s %s", launcher_for(provider), options,
                    program_and_scenario, provider);
}

const char *const *providers(void)
{
    static const char *const all[] = {"psm2", "shm", "tcp", NULL};
    const char *required = getenv("PROVIDERS");

#ifdef __x86_64__
    if (!required)
        return all;
#endif
    return required && strstr(required, "psm2") ? all : all + 1;
}

bool has_sockets_provider(void)
{
    struct fi_info *all = NULL;
    bool found = false;

    fi_getinfo(FI_VERSION(1, 17), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &all);
    for (const struct fi_info *info = all; info; info = info->next)
        found |= strcmp(info->fabric_attr->prov_name, "sockets") == 0;
    fi_freeinfo(all);
    return found;
}

void expect_status(const struct outcome *outcome, int status)
{
    cr_expect_eq(outcome->status, status, "`%s` ended with %d, not %d:\n%s", line, outcome->status,
                 status, outcome->out);
}

void expect_text(const struct outcome *outcome, const char *text)
{
    cr_expect_not_null(strstr(outcome->out, text), "`%s` did not print \"%s\":\n%s", line, text,
                       outcome->out);
}

void expect_no_text(const struct outcome *outcome, const char *text)
{
    cr_expect_null(strstr(outcome->out, text), "`%s` printed \"%s\":\n%s", line, text,
                   outcome->out);
}

void expect_clean(const struct outcome *outcome)
{
    cr_expect(outcome->status == 0 && !strstr(outcome->out, "fabctx-strict: "),
              "`%s` ended with %d:\n%s", line, outcome->status, outcome->out);
}
