#include "core/error.h"

#include <fabctx/base.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[FCX_ERROR_MAX];
static _Thread_local const char *fixed_error;

int fcx_describe(int status, const char *format, ...)
{
    char text[FCX_ERROR_MAX];
    int saved_errno = errno;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
    fixed_error = NULL;
    errno = saved_errno;
    return status;
}

void fcx_describe_fixed(const char *text)
{
    fixed_error = text;
}

const char *fabctx_last_error(void)
{
    return fixed_error ? fixed_error : last_error;
}
