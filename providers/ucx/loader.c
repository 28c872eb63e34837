#include "loader.h"

#include "core/compiler.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

/* UCX's constructors install handlers for these signals. The earlier handlers are put back, unless
 * the user has set UCX's variables for them. */
void *fcx_ucx_load(const char *path, int flags)
{
    static const int signals[] = {SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV};
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    void *library = dlopen(path, flags | RTLD_NOLOAD);
    if (library)
        return library;
    bool keep_hangup = !getenv("UCX_DEBUG_SIGNO");
    bool keep_faults = !getenv("UCX_ERROR_SIGNALS") && !getenv("UCX_HANDLE_ERRORS");
    struct sigaction before[FCX_COUNT(signals)];
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < FCX_COUNT(signals); i++)
        sigaction(signals[i], NULL, &before[i]);
    library = dlopen(path, flags);
    for (size_t i = 0; i < FCX_COUNT(signals); i++)
        if (signals[i] == SIGHUP ? keep_hangup : keep_faults)
            sigaction(signals[i], &before[i], NULL);
    pthread_mutex_unlock(&mutex);
    return library;
}
