/* Running the built commands as a user does, from a shell. */
#ifndef TEST_SHELL_H
#define TEST_SHELL_H

struct outcome {
    int status; /* as the shell gives it */
    char out[1 << 16], err[1 << 14];
};

/* Runs a command line with the build's bin folder first on the PATH and a time limit. The outcome
 * lasts until the next call. */
const struct outcome *shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Fails the test, showing all output, unless the command had this status. */
const struct outcome *exited_with(int status, const struct outcome *outcome);

/* Fails the test unless jq's `filter` holds for the JSON that the command printed. */
void assert_json(const struct outcome *outcome, const char *filter);

void assert_contains(const char *text, const char *part);

#endif
