/* The one part of the ucx back end that is linked into libfabctx: it runs as UCX is loaded. */
#ifndef FCX_UCX_SIGNALS_H
#define FCX_UCX_SIGNALS_H

#include <stdbool.h>

/* UCX's constructors install signal handlers. One may stay if the user has set UCX's variable for
 * that signal. */
bool fcx_ucx_may_take_signal(int number);

#endif
