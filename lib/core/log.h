/* The log of fabctx_set_log and FABCTX_LOG. No path that a message takes may use it. */
#ifndef FCX_LOG_H
#define FCX_LOG_H

#include <fabctx/log.h>

#include <stdbool.h>

#define FCX_LOG_LINE_MAX 1536

/* Reads FABCTX_LOG, for each open or adoption. */
int fcx_log_read_level(void);

bool fcx_logs(int level);

/* Leaves errno and fabctx_last_error as they are. */
void fcx_log(int level, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

/* Logs the variables of the environment whose names begin with `prefix`. */
void fcx_log_variables(const char *prefix);

#endif
