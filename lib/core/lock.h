/* The lock of FABCTX_THREADS, for many threads that each hold it very briefly.
 *
 * The time goes into moving cache lines between cores, so the lock keeps the work with one thread
 * for as long as it can. A thread that finds it taken stays away for longer and longer. One that
 * only wants progress leaves that to the thread which used the lock last. */
#ifndef FCX_LOCK_H
#define FCX_LOCK_H

#include "core/compiler.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* These read and write a hint, which orders nothing else. */
#define FCX_PEEK(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define FCX_POKE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

/* Waiting threads watch it, so it shares its cache line with nothing else. */
struct fcx_lock {
    char before[FCX_CACHE_LINE];
    pthread_spinlock_t spin;
    atomic_bool wanted;
    _Atomic uint32_t uses;       /* how often it has been taken, other than for progress */
    _Atomic uint32_t rounds;     /* that have ended */
    _Atomic uintptr_t last_user; /* the thread that last ended a post or began a round */
    _Atomic uintptr_t poller;    /* the thread that is in a round, or 0 */
    char after[FCX_CACHE_LINE];
};

static inline uintptr_t fcx_this_thread(void)
{
    return (uintptr_t)pthread_self();
}

void fcx_lock_wait(struct fcx_lock *lock);

static inline void fcx_lock_take(struct fcx_lock *lock)
{
    if (fcx_unlikely(pthread_spin_trylock(&lock->spin)))
        fcx_lock_wait(lock);
    FCX_POKE(lock->uses, FCX_PEEK(lock->uses) + 1);
}

/* While other threads are busy here, this waits for a few tens of microseconds at most. If one of
 * them has ended a round meanwhile, that has made the caller's progress, and it gives false. Else
 * it takes the lock. */
bool fcx_lock_take_for_progress(struct fcx_lock *lock);

#endif
