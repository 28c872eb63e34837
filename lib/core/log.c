#include "core/log.h"

#include "core/error.h"
#include "core/options.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static const char *const names[] = {[FABCTX_LOG_DEFAULT] = "off",
                                    [FABCTX_LOG_ERROR] = "error",
                                    [FABCTX_LOG_WARN] = "warn",
                                    [FABCTX_LOG_INFO] = "info",
                                    [FABCTX_LOG_DEBUG] = "debug"};

static atomic_int level_of_call, level_of_variable;
static pthread_mutex_t writer_lock = PTHREAD_MUTEX_INITIALIZER;
static fabctx_log_writer *writer;
static void *writer_arg;

void fabctx_set_log(int level, fabctx_log_writer *write, void *arg)
{
    pthread_mutex_lock(&writer_lock);
    level_of_call = level;
    writer = write;
    writer_arg = arg;
    pthread_mutex_unlock(&writer_lock);
}

static int read_variable(void)
{
    char text[32];
    int status = fcx_setting_text(NULL, "FABCTX_LOG", text, sizeof(text));
    if (status)
        return status;
    const char *name = strcasecmp(text, "warning") == 0 ? "warn" : *text ? text : "off";
    for (int level = FABCTX_LOG_DEFAULT; level <= FABCTX_LOG_DEBUG; level++) {
        if (strcasecmp(name, names[level]) == 0) {
            level_of_variable = level;
            return 0;
        }
    }
    return fcx_fail(-EINVAL, "FABCTX_LOG is \"%s\"; use off, error, warn, info or debug", text);
}

int fcx_log_read_level(void)
{
    int status = read_variable();
    return level_of_call == FABCTX_LOG_DEFAULT ? status : 0;
}

bool fcx_logs(int level)
{
    int called = level_of_call;
    return level <= (called == FABCTX_LOG_DEFAULT ? level_of_variable : called);
}

/* A job's ranks share one standard error, so each line says whose it is. */
static void write_to_stderr(int level, const char *text)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    fprintf(stderr, "fabctx[%s:%d] %s: %s\n", host, (int)getpid(), names[level], text);
}

void fcx_log(int level, const char *format, ...)
{
    if (!fcx_logs(level))
        return;
    char text[FCX_LOG_LINE_MAX];
    int saved_errno = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    /* A user's text must not break the line, or steer a terminal. */
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';

    pthread_mutex_lock(&writer_lock);
    /* Another thread may have changed the level together with the writer. */
    if (fcx_logs(level) && writer)
        writer(writer_arg, level, text);
    else if (fcx_logs(level))
        write_to_stderr(level, text);
    pthread_mutex_unlock(&writer_lock);
    errno = saved_errno;
}

void fcx_log_variables(const char *prefix)
{
    if (!fcx_logs(FABCTX_LOG_INFO))
        return;
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, prefix, strlen(prefix)) == 0)
            fcx_log(FABCTX_LOG_INFO, "the environment has %s", *entry);
}
