/* The text behind fabctx_last_error, of which each thread has its own. Throughout the library, an
 * error is "described" if that text has been set for it. */
#ifndef FCX_ERROR_H
#define FCX_ERROR_H

#include <errno.h>

#define FCX_ERROR_MAX 1024

/* Sets this thread's text, and returns `status`. An argument may be the previous text. */
int fcx_describe(int status, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

/* Sets it to a static text at no cost, for failures that callers meet in loops. */
void fcx_describe_fixed(const char *text);

/* fcx_describe, in a form that shows compilers and analysers that the result is `status`. */
#define fcx_fail(status, ...) (fcx_describe(0, __VA_ARGS__), (status))

#define fcx_fail_memory(what) fcx_fail(-ENOMEM, "out of memory for %s", what)

/* For a NULL that the call `call` cannot take. */
#define fcx_fail_null(call, what) fcx_fail(-EINVAL, "%s: %s is NULL", call, what)

#endif
