#include "core/lock.h"

#include "core/clock.h"

#include <sched.h>

/* In pause instructions, which take from about 15 to 40 ns each. */
#define FIRST_BACK_OFF 8
#define LONGEST_BACK_OFF 128
#define FIRST_WATCH 64
#define LONGEST_WATCH 1024

#define BACK_OFFS 14
/* After those, a thread tries this often in a row, so that it cannot miss every gap of the holder.
 */
#define BURST 64
#define YIELDS 4
#define SLEEP (50 * FCX_US)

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

static bool try_after(struct fcx_lock *lock, unsigned pauses)
{
    FCX_POKE(lock->wanted, true);
    pause_for(pauses);
    if (pthread_spin_trylock(&lock->spin))
        return false;
    FCX_POKE(lock->wanted, false);
    return true;
}

/* In the end it sleeps, so that a holder which has lost its core gets it back at any priority. */
void fcx_lock_wait(struct fcx_lock *lock)
{
    for (unsigned tries = 0; tries < BACK_OFFS; tries++)
        if (try_after(lock, (unsigned)fcx_min(FIRST_BACK_OFF << tries, LONGEST_BACK_OFF)))
            return;
    for (unsigned waits = 0;; waits++) {
        for (unsigned tries = 0; tries < BURST; tries++)
            if (try_after(lock, 1))
                return;
        if (waits < YIELDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = SLEEP}, NULL);
    }
}

/* Waits until the others have no more posts or callbacks, and returns whether a round has ended. */
static bool watch_others(struct fcx_lock *lock)
{
    uint32_t rounds = FCX_PEEK(lock->rounds);
    for (unsigned pauses = FIRST_WATCH; pauses <= LONGEST_WATCH; pauses *= 2) {
        uint32_t uses = FCX_PEEK(lock->uses);
        pause_for(pauses);
        if (FCX_PEEK(lock->uses) == uses && !FCX_PEEK(lock->wanted) &&
            (FCX_PEEK(lock->rounds) != rounds || !FCX_PEEK(lock->poller)))
            break;
    }
    return FCX_PEEK(lock->rounds) != rounds;
}

bool fcx_lock_take_for_progress(struct fcx_lock *lock)
{
    uintptr_t self = fcx_this_thread();
    bool goes_first = FCX_PEEK(lock->poller) == self ||
                      (FCX_PEEK(lock->last_user) == self && !FCX_PEEK(lock->wanted));
    if (!goes_first && watch_others(lock))
        return false;
    if (pthread_spin_trylock(&lock->spin))
        fcx_lock_wait(lock);
    FCX_POKE(lock->last_user, self);
    return true;
}
