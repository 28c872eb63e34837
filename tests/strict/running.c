#include "running.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

const struct outcome *run_line(const char *format, ...)
{
    static struct outcome outcome;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(outcome.command, sizeof outcome.command, format, arguments);
    va_end(arguments);
    setenv("STRICT_TEST_COMMAND", outcome.command, 1);
    FILE *output = popen("PATH=$FABCTX_TEST_BUILD/bin:$FABCTX_TEST_BUILD/tests:$PATH "
                         "timeout -k 2 60 sh -c \"$STRICT_TEST_COMMAND\" </dev/null 2>&1",
                         "r");
    cr_assert_not_null(output);
    outcome.output[fread(outcome.output, 1, sizeof outcome.output - 1, output)] = '\0';
    int status = pclose(output);
    outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return &outcome;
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

void expect_status(const struct outcome *outcome, int status)
{
    cr_expect_eq(outcome->status, status, "`%s` ended with %d, not %d:\n%s", outcome->command,
                 outcome->status, status, outcome->output);
}

void expect_text(const struct outcome *outcome, const char *text)
{
    cr_expect_not_null(strstr(outcome->output, text), "`%s` did not print \"%s\":\n%s",
                       outcome->command, text, outcome->output);
}

void expect_clean(const struct outcome *outcome)
{
    cr_expect(outcome->status == 0 && !strstr(outcome->output, "fabctx-strict: "),
              "`%s` ended with %d:\n%s", outcome->command, outcome->status, outcome->output);
}
