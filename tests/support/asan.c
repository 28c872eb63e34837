/* What UCX needs to run under AddressSanitizer. */
#include <stdlib.h>

/* NULL in a build without the sanitizer. */
void __asan_init(void) __attribute__((weak));

/* UCX 1.22 tries cross-process copy with a call on which the sanitizer's interceptor crashes. */
static __attribute__((constructor)) void avoid_cross_process_copy(void)
{
    if (__asan_init)
        setenv("UCX_TLS", "^cma", 0);
}
