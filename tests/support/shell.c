#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define COMMAND_SECONDS "240"

static void read_back(FILE *file, char *text, size_t room)
{
    rewind(file);
    text[fread(text, 1, room - 1, file)] = '\0';
    fclose(file);
}

static void run(const char *line, const char *input, struct outcome *outcome)
{
    FILE *in = tmpfile(), *out = tmpfile(), *err = tmpfile();
    cr_assert(in && out && err);
    fputs(input, in);
    rewind(in);
    pid_t child = fork();
    cr_assert_geq(child, 0);
    if (child == 0) {
        dup2(fileno(in), STDIN_FILENO);
        dup2(fileno(out), STDOUT_FILENO);
        dup2(fileno(err), STDERR_FILENO);
        execlp("timeout", "timeout", "-k", "5", COMMAND_SECONDS, "sh", "-c",
               "PATH=$FABCTX_TEST_BUILD/bin:$PATH; eval \"$1\"", "sh", line, NULL);
        _exit(127);
    }
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    outcome->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    fclose(in);
    read_back(out, outcome->out, sizeof(outcome->out));
    read_back(err, outcome->err, sizeof(outcome->err));
}

const struct outcome *shell(const char *format, ...)
{
    static struct outcome outcome;
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    int len = vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    cr_assert_lt((size_t)len, sizeof(line));
    cr_assert_not_null(getenv("FABCTX_TEST_BUILD"), "run the suites with tests/run");
    run(line, "", &outcome);
    return &outcome;
}

const struct outcome *exited_with(int status, const struct outcome *outcome)
{
    if (outcome->status != status) /* Criterion's own messages are cut short */
        fprintf(stderr, "%s%s", outcome->out, outcome->err);
    cr_assert_eq(outcome->status, status, "the status is %d, not %d", outcome->status, status);
    return outcome;
}

void assert_json(const struct outcome *outcome, const char *filter)
{
    static struct outcome jq;
    setenv("FILTER", filter, 1);
    /* jq reads the documents into a list, so that it fails unless there is exactly one. */
    run("jq -e -s \"length == 1 and (.[0] | $FILTER)\"", outcome->out, &jq);
    if (jq.status)
        fprintf(stderr, "%s%s", outcome->out, jq.err);
    cr_assert_eq(jq.status, 0, "this does not hold: %s", filter);
}

void assert_contains(const char *text, const char *part)
{
    cr_assert_not_null(strstr(text, part), "\"%s\" is not in: %.800s", part, text);
}
