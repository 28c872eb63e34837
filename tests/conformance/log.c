/* The log: what it tells, and that it is silent unless asked. */
#include "support/op.h"

#include <stdlib.h>
#include <unistd.h>

static char lines[1 << 16];

static void keep(void *arg, int level, const char *text)
{
    size_t used = strlen(lines);
    CHECK(arg == lines && !strchr(text, '\n'));
    snprintf(lines + used, sizeof(lines) - used, "%d %s\n", level, text);
}

static void listen_at(int level)
{
    *lines = '\0';
    fabctx_set_log(level, keep, lines);
}

/* Whether a line of that level has the words. */
static bool logged(int level, const char *words)
{
    for (const char *line = lines, *end; (end = strchr(line, '\n')); line = end + 1)
        if (*line == '0' + level && memmem(line, (size_t)(end - line), words, strlen(words)))
            return true;
    return false;
}

JOB_TEST(log, an_open_tells_what_it_chose_and_why, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_THREADS | FABCTX_AM);
    char provider[64];
    setenv("FABCTX_PROVIDER", opts.provider, 1);
    setenv("FABCTX_MISSPELT", "two\nlines %s", 1);
    setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 1);
    opts.provider = NULL;
    listen_at(FABCTX_LOG_INFO);
    job_open_alone(rank, &opts);
    snprintf(provider, sizeof(provider), "provider %s of ", rank->info.provider);
    CHECK(logged(FABCTX_LOG_INFO, provider) && logged(FABCTX_LOG_INFO, "by FABCTX_PROVIDER"));
    CHECK(logged(FABCTX_LOG_INFO, rank->info.medium));
    CHECK(logged(FABCTX_LOG_INFO, "features FABCTX_THREADS FABCTX_AM"));
    CHECK(logged(FABCTX_LOG_INFO, "the environment has FABCTX_MISSPELT=two?lines %s"));
    CHECK(logged(FABCTX_LOG_INFO, "the environment has UCX_WARN_UNUSED_ENV_VARS=n"));
    CHECK(logged(FABCTX_LOG_INFO, job_provider_is("ucx") ? "setting UCX_KEEPALIVE_INTERVAL=500ms"
                                                         : "setting PSM3_NO_CPUAFFINITY=1"));
    job_close(rank, 0);
    CHECK(!logged(FABCTX_LOG_DEBUG, ""));
}

static void count_failure(void *arg, fabctx_peer peer, int status)
{
    (void)peer;
    (void)status;
    ++*(int *)arg;
}

JOB_TEST(log, a_death_is_a_warning_and_a_close_is_not, .ranks = 3, .features = FABCTX_MATCH)
{
    struct op op;
    int failures = 0;
    listen_at(FABCTX_LOG_DEBUG);
    CHECK_OK(fabctx_ep_on_peer_failure(rank->ep, count_failure, &failures));
    if (rank->id != 0)
        send_now(rank, 0, 1, NULL, 0);
    for (fabctx_peer from = 1; from < 3 && rank->id == 0; from++) {
        CHECK_OK(fabctx_recv(rank->ep, from, 1, 0, NULL, 0, NULL, op_start(&op)));
        op_await(rank, &op);
    }
    CHECK(!*lines);
    job_barrier(rank);
    if (rank->id == 1)
        job_die();
    if (rank->id == 2) {
        job_close(rank, 1000);
        CHECK(logged(FABCTX_LOG_DEBUG, "closing"));
        job_barrier(rank);
        return;
    }
    CHECK_OK(fabctx_recv(rank->ep, 1, 2, 0, NULL, 0, NULL, op_start(&op)));
    while (failures < 2)
        CHECK(fabctx_wait(rank->ep, 10) >= 0);
    job_barrier(rank);
    CHECK(logged(FABCTX_LOG_WARN, "peer 1 with rank 1 in local process"));
    CHECK(logged(FABCTX_LOG_INFO, "has failed: it has closed its endpoint"));
    CHECK(!logged(FABCTX_LOG_WARN, "peer 2"));
    CHECK_OK(fabctx_peer_remove(rank->ep, 1));
    CHECK(logged(FABCTX_LOG_DEBUG, "is removed"));
}

/* What a failed open writes to standard error with this value of the variable. */
static const char *stderr_with(const char *level)
{
    static char text[1 << 14];
    struct fabctx_ep *ep;
    FILE *file = tmpfile();
    int original = dup(STDERR_FILENO);
    setenv("FABCTX_LOG", level, 1);
    dup2(fileno(file), STDERR_FILENO);
    int status = fabctx_ep_open(&(struct fabctx_ep_opts){.size = 1}, &ep);
    dup2(original, STDERR_FILENO);
    close(original);
    CHECK_EQ(status, -EINVAL);
    rewind(file);
    text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
    fclose(file);
    return text;
}

JOB_TEST(log, the_variable_applies_unless_a_call_has_set_the_level, .ranks = 1, .no_endpoint = true)
{
    (void)rank;
    CHECK(!*stderr_with("") && !*stderr_with("off"));
    CHECK(strstr(stderr_with("error"), "] error: cannot open an endpoint: the size field"));
    CHECK(!strstr(stderr_with("Warning"), "] info: "));
    CHECK(strstr(stderr_with(" INFO "), "] info: the environment has FABCTX_LOG= INFO \n"));
    stderr_with("loud");
    CHECK(strstr(fabctx_last_error(), "FABCTX_LOG is \"loud\"; use off, error,"));

    fabctx_set_log(FABCTX_LOG_OFF, NULL, NULL);
    CHECK(!*stderr_with("debug") && !*stderr_with("loud"));
    CHECK(strstr(fabctx_last_error(), "the size field"));
    listen_at(FABCTX_LOG_DEFAULT);
    CHECK(!*stderr_with("error") && logged(FABCTX_LOG_ERROR, "cannot open"));
}
