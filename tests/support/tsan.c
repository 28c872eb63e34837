/* What Criterion needs to run under ThreadSanitizer. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#if defined(__has_feature) && !defined(__SANITIZE_THREAD__)
#if __has_feature(thread_sanitizer)
#define __SANITIZE_THREAD__ 1
#endif
#endif

#if defined(__SANITIZE_THREAD__) && defined(__x86_64__)
/* The free gap, in the units of Criterion's random number: 16 MiB from its lowest address. */
#define GAP_START 0x350000
#define GAP_STEPS 0x4000

/* Criterion maps an arena at a random address, and gives up after a few that are taken. The
 * sanitizer takes nearly all, so Criterion gets only numbers that lead to the gap below the
 * program. */
__attribute__((visibility("default"))) int rand_r(unsigned *seed)
{
    int number = ((int (*)(unsigned *))dlsym(RTLD_NEXT, "rand_r"))(seed);
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libcriterion"))
        return GAP_START + number % GAP_STEPS;
    return number;
}

/* After a fork, a new thread would get the stack, and so the id, of one of Criterion's, which the
 * sanitizer believes to be alive. A larger stack cannot be one of theirs. */
static void avoid_old_stacks(void)
{
    pthread_attr_t attr;
    size_t size;
    pthread_getattr_default_np(&attr);
    pthread_attr_getstacksize(&attr, &size);
    pthread_attr_setstacksize(&attr, 2 * size);
    pthread_setattr_default_np(&attr);
    pthread_attr_destroy(&attr);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, avoid_old_stacks);
}
#endif
