#include "signals.h"

#include <signal.h>
#include <stdlib.h>

bool fcx_ucx_may_take_signal(int number)
{
    return number == SIGHUP ? getenv("UCX_DEBUG_SIGNO") != NULL
                            : getenv("UCX_ERROR_SIGNALS") || getenv("UCX_HANDLE_ERRORS");
}
