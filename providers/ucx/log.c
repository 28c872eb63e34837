/* UCX reports through its log, which goes to the program's output. What fabctx reports itself, or
 * has caused on purpose, is kept out of it. */
#include "ucx.h"

#include <ucs/debug/log_def.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUTED_TEXT_MAX 200

static _Thread_local bool muted;
static _Thread_local char first_muted[MUTED_TEXT_MAX];

/* UCX gives a log handler no code, so its warnings can only be told apart by their formats. */
static bool is_routine(const char *format)
{
    static const char *const routine[] = {
        /* A setting of ours, for a transport that is not in use. */
        "invalid configuration", "not available, please use",
        /* UCX tries to connect back to a sender that has closed since its first message. */
        "shmat(shmid=", "(file_name=", "mm ep failed to connect"};
    for (size_t i = 0; i < FCX_COUNT(routine); i++)
        if (strstr(format, routine[i]))
            return true;
    return false;
}

static ucs_log_func_rc_t filter(const char *file, unsigned line, const char *function,
                                ucs_log_level_t level, const ucs_log_component_config_t *component,
                                const char *format, va_list arguments)
{
    (void)file, (void)line, (void)function, (void)component;
    if (level == UCS_LOG_LEVEL_FATAL || level > UCS_LOG_LEVEL_WARN)
        return UCS_LOG_FUNC_RC_CONTINUE;
    if (!muted)
        return is_routine(format) ? UCS_LOG_FUNC_RC_STOP : UCS_LOG_FUNC_RC_CONTINUE;
    if (!*first_muted)
        vsnprintf(first_muted, sizeof(first_muted), format, arguments);
    return UCS_LOG_FUNC_RC_STOP;
}

static void install_filter(void)
{
    if (!getenv("UCX_LOG_LEVEL"))
        ucs_log_push_handler(filter);
}

void fcx_ucx_filter_log(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_filter);
}

void fcx_ucx_mute(void)
{
    muted = true;
    *first_muted = '\0';
}

void fcx_ucx_unmute(void)
{
    muted = false;
    *first_muted = '\0';
}

static int errno_of(ucs_status_t status)
{
    if (status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_NOT_CONNECTED ||
        status == UCS_ERR_UNREACHABLE || status == UCS_ERR_SHMEM_SEGMENT ||
        status == UCS_ERR_ENDPOINT_TIMEOUT || UCS_IS_LINK_ERROR(status) ||
        UCS_IS_ENDPOINT_ERROR(status))
        return -ECONNRESET;
    return status == UCS_ERR_NO_MEMORY ? -ENOMEM : -EIO;
}

int fcx_ucx_fail(const struct fcx_services *services, const char *call, ucs_status_t status)
{
    return services->fail(errno_of(status), "%s failed on ucx: %s; %s", call,
                          ucs_status_string(status),
                          *first_muted ? first_muted : "UCX_LOG_LEVEL=diag may say more");
}
