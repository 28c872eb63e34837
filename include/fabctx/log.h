/* This header switches on the log, which observing.md shows. */
#ifndef FABCTX_LOG_H
#define FABCTX_LOG_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The levels of the log. Each includes those before it. */
enum {
    /** Nothing is logged, whatever the environment says. */
    FABCTX_LOG_OFF = -1,
    /** The environment variable FABCTX_LOG gives the level. Without it, nothing is logged. */
    FABCTX_LOG_DEFAULT = 0,
    /** Endpoints that fail to open, and the errors that progress reports. */
    FABCTX_LOG_ERROR = 1,
    /** Peers that fail or are refused, providers that are skipped, and unconfirmed closes. */
    FABCTX_LOG_WARN = 2,
    /** What each open chose and why, the variables that apply, and peers that close. */
    FABCTX_LOG_INFO = 3,
    /** Peers that are added, removed or held back, and endpoints that close. */
    FABCTX_LOG_DEBUG = 4
};

/**
 * The callback that takes the lines of the log.
 *
 * `arg` is the argument that was given to fabctx_set_log. `text` is one line with no line end, and
 * lasts until the callback returns. Unlike other callbacks, this one can run inside any call and
 * under the library's locks, so it must not call the library. It runs on one thread at a time.
 */
typedef void fabctx_log_writer(void *arg, int level, const char *text);

/**
 * Set the level of the log, and where its lines go, for the whole process.
 *
 * If `write` is NULL, the lines go to standard error. No message that is sent or received is
 * logged at any level, so the log costs the fast paths nothing.
 *
 * Ownership: The library keeps `write` and `arg` until they are replaced. Once the call returns,
 * the earlier callback is not running.
 * Threads: Any thread may call it at any time.
 * Errors: It cannot fail. A level below or above those listed counts as the nearest of them.
 */
FABCTX_API void fabctx_set_log(int level, fabctx_log_writer *write, void *arg);

#ifdef __cplusplus
}
#endif

#endif
