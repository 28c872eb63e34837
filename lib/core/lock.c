/* Taking the dispatcher's lock, for many threads that each hold it very briefly.
 *
 * A thread that meets the lock taken stays away for longer and longer, so the holder can make a run
 * of calls while the endpoint's state is in its cache. In the end it sleeps on the mutex, so a
 * holder that has lost its core gets it back. */
#include "core/dispatcher.h"

#include <stdlib.h>

/* In pause instructions, which take from about 10 to 40 ns each. */
static unsigned FIRST_PAUSE = 32, LONGEST_PAUSE = 1024, TRIES = 8, ROUND_PAUSE = 16,
                ROUND_LONGEST = 512;
__attribute__((constructor)) static void tune(void)
{
    if (getenv("TUNE"))
        sscanf(getenv("TUNE"), "%u,%u,%u,%u,%u", &FIRST_PAUSE, &LONGEST_PAUSE, &TRIES, &ROUND_PAUSE,
               &ROUND_LONGEST);
}

static void pause_for(unsigned count)
{
    while (count--) {
#if defined(__x86_64__) || defined(__i386__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#else
        __asm__ volatile("");
#endif
    }
}

void fcx_lock_contended(struct fcx_dispatcher *d)
{
    for (unsigned tries = 0, pause = FIRST_PAUSE; tries < TRIES; tries++) {
        pause_for(pause);
        if (!pthread_mutex_trylock(&d->mutex))
            return;
        pause = (unsigned)fcx_min(2 * (uint64_t)pause, LONGEST_PAUSE);
    }
    pthread_mutex_lock(&d->mutex);
}

bool fcx_lock_for_progress(struct fcx_dispatcher *d)
{
    uintptr_t poller = atomic_load_explicit(&d->poller, memory_order_relaxed);
    if (poller && poller != (uintptr_t)pthread_self()) {
        uint32_t rounds = atomic_load_explicit(&d->rounds_ended, memory_order_relaxed);
        for (unsigned pause = ROUND_PAUSE; pause <= ROUND_LONGEST; pause *= 2) {
            pause_for(pause);
            if (atomic_load_explicit(&d->rounds_ended, memory_order_relaxed) != rounds)
                return false;
        }
    }
    fcx_lock(d);
    return true;
}
