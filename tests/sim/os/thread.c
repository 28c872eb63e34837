/* Threads as coroutines, and the calls in which they read the clock, sleep and lock. */
#include "os/process.h"

#include "core/pool.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define STACK_SIZE ((size_t)256 << 10)
/* Reading the clock takes time, or a loop that waits for it would never end. */
#define CLOCK_COST (4 * FCX_US)
#define COARSE_STEP (4 * FCX_MS)
/* A thread that spins gives way after so many readings. */
#define TIME_SLICE 24

struct coroutine {
    struct sim_thread thread;
    struct fcx_link link;
    void (*body)(void *arg);
    void *arg;
    ucontext_t context;
    bool finished;
    unsigned readings;
    /* Any of these ends its sleep. */
    int64_t wake_at;
    const struct sim_file *watched[SIM_WATCHED_MAX];
    const pthread_cond_t *condition;
    char *stack;
};

void (*sim_hardware)(void);

static struct fcx_link started = {&started, &started}, spare = {&spare, &spare};
static struct coroutine *running; /* NULL on a main thread */
static ucontext_t scheduler;
static const void *scheduler_stack;
static size_t scheduler_stack_size;

static struct coroutine *coroutine_at(struct fcx_link *link)
{
    return (struct coroutine *)((char *)link - offsetof(struct coroutine, link));
}

/* Not swapcontext, which AddressSanitizer intercepts and warns of. With `from` NULL, the caller's
 * stack is given up. */
static void switch_to(ucontext_t *from, const ucontext_t *to, const void *stack, size_t size)
{
    void *fake_stack = NULL;
    volatile bool resumed = false;
    if (from)
        getcontext(from);
    if (!resumed) {
        resumed = true;
#ifdef FCX_ASAN
        __sanitizer_start_switch_fiber(from ? &fake_stack : NULL, stack, size);
#endif
        setcontext(to);
    }
#ifdef FCX_ASAN
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
#endif
    (void)fake_stack, (void)stack, (void)size;
}

static void thread_main(void)
{
#ifdef FCX_ASAN
    __sanitizer_finish_switch_fiber(NULL, &scheduler_stack, &scheduler_stack_size);
#endif
    running->body(running->arg);
    SIM_CHECK(!sim_self->lock_count, "a call returned with a lock held");
    running->finished = true;
    switch_to(NULL, &scheduler, scheduler_stack, scheduler_stack_size);
}

void sim_thread_start(struct sim_process *process, void (*body)(void *arg), void *arg)
{
    if (fcx_list_empty(&spare)) {
        struct coroutine *fresh = sim_new(sizeof(*fresh));
        fresh->stack = sim_new(STACK_SIZE);
        fcx_list_append(&spare, &fresh->link);
    }
    struct coroutine *coroutine = coroutine_at(spare.next);
    fcx_list_remove(&coroutine->link);
    *coroutine = (struct coroutine){
        .thread.process = process, .body = body, .arg = arg, .stack = coroutine->stack};
    /* A thread that was killed has left its frames' red zones behind. */
    FCX_UNPOISON(coroutine->stack, STACK_SIZE);
    fcx_list_append(&started, &coroutine->link);
    process->threads++;
    getcontext(&coroutine->context);
    coroutine->context.uc_stack = (stack_t){.ss_sp = coroutine->stack, .ss_size = STACK_SIZE};
    makecontext(&coroutine->context, thread_main, 0);
}

static void retire(struct coroutine *coroutine)
{
    coroutine->thread.process->threads--;
    fcx_list_remove(&coroutine->link);
    fcx_list_append(&spare, &coroutine->link);
}

static int64_t readable_at(const struct sim_file *file)
{
    if (!file)
        return FCX_NEVER;
    SIM_CHECK(file->open, "a file descriptor was closed while a thread slept on it");
    if (file->readable_at)
        return file->readable_at(file->arg);
    return file->signalled ? 0 : FCX_NEVER;
}

static int64_t first_readable_at(const struct coroutine *coroutine)
{
    int64_t time = FCX_NEVER;
    for (size_t i = 0; i < SIM_WATCHED_MAX; i++)
        time = fcx_earlier(time, readable_at(coroutine->watched[i]));
    return time;
}

static int64_t wake_time(const struct coroutine *coroutine)
{
    int64_t time = fcx_earlier(coroutine->wake_at, first_readable_at(coroutine));
    int64_t stopped_until = coroutine->thread.process->stopped_until;
    return time > stopped_until ? time : stopped_until;
}

void sim_threads_run(void)
{
    struct sim_thread *caller = sim_self;
    FCX_FOR_EACH (link, &started) {
        struct coroutine *coroutine = coroutine_at(link);
        if (wake_time(coroutine) > sim.now)
            continue;
        running = coroutine;
        sim_self = &coroutine->thread;
        switch_to(&scheduler, &coroutine->context, coroutine->stack, STACK_SIZE);
        running = NULL;
        if (coroutine->finished)
            retire(coroutine);
    }
    sim_self = caller;
}

int64_t sim_threads_next(void)
{
    int64_t next = FCX_NEVER;
    FCX_FOR_EACH (link, &started)
        next = fcx_earlier(next, wake_time(coroutine_at(link)));
    return next;
}

bool sim_sleeps_on_files(const struct sim_process *process)
{
    FCX_FOR_EACH (link, &started) {
        const struct coroutine *coroutine = coroutine_at(link);
        if (coroutine->thread.process == process && coroutine->watched[0] &&
            fcx_earlier(coroutine->wake_at, first_readable_at(coroutine)) > sim.now)
            return true;
    }
    return false;
}

void sim_threads_kill(struct sim_process *process)
{
    SIM_CHECK(!running, "only a main thread can end a process");
    FCX_FOR_EACH (link, &started)
        if (coroutine_at(link)->thread.process == process)
            retire(coroutine_at(link));
}

static void sleep_until(int64_t time)
{
    SIM_CHECK(running, "the library sleeps in a call that must not block");
    SIM_CHECK(!sim_self->lock_count, "the library sleeps with a lock held");
    running->wake_at = time;
    running->readings = 0;
    switch_to(&running->context, &scheduler, scheduler_stack, scheduler_stack_size);
    running->condition = NULL;
    memset(running->watched, 0, sizeof(running->watched));
}

void sim_yield(void)
{
    if (running && !sim_self->lock_count)
        sleep_until(sim.now);
}

int sim_libc_sched_yield(void)
{
    sim_burn_fuel();
    sim.now += CLOCK_COST;
    if (sim_hardware)
        sim_hardware();
    sim_yield();
    return 0;
}

int sim_libc_clock_gettime(clockid_t clock, struct timespec *time)
{
    sim_burn_fuel();
    sim.now += CLOCK_COST;
    /* The model's own steps inside a callback are not to be torn apart. */
    if (running && !sim_self->in_callback && ++running->readings > TIME_SLICE)
        sim_yield();
    int64_t now = clock == CLOCK_MONOTONIC_COARSE ? sim.now - sim.now % COARSE_STEP : sim.now;
    *time = (struct timespec){.tv_sec = now / FCX_SECOND, .tv_nsec = now % FCX_SECOND};
    return 0;
}

static int64_t nanoseconds(const struct timespec *time)
{
    return time->tv_sec * FCX_SECOND + time->tv_nsec;
}

int sim_libc_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                   const sigset_t *mask)
{
    (void)mask;
    SIM_CHECK(running, "the library sleeps in a call that must not block");
    SIM_CHECK(count <= SIM_WATCHED_MAX, "raise SIM_WATCHED_MAX");
    for (nfds_t i = 0; i < count; i++)
        running->watched[i] = fds[i].fd < 0 ? NULL : sim_file_at(fds[i].fd);
    sim_self->sleeps++;
    sleep_until(timeout ? sim.now + nanoseconds(timeout) : FCX_NEVER);
    int ready = 0;
    for (nfds_t i = 0; i < count; i++) {
        bool readable = fds[i].fd >= 0 && readable_at(sim_file_at(fds[i].fd)) <= sim.now;
        fds[i].revents = readable ? POLLIN : 0;
        ready += readable;
    }
    if (ready)
        SIM_REACHED("a file descriptor ends a sleep");
    return ready;
}

/* No thread gives way while it holds a lock, so none is ever contended. */
int sim_libc_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    for (unsigned i = 0; i < sim_self->lock_count; i++)
        SIM_CHECK(sim_self->locks[i] != mutex, "deadlock: a thread takes a lock that it holds");
    SIM_CHECK(sim_self->lock_count < SIM_LOCKS_MAX, "raise SIM_LOCKS_MAX");
    sim_self->locks[sim_self->lock_count++] = mutex;
    return 0;
}

int sim_libc_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    unsigned i = 0;
    while (i < sim_self->lock_count && sim_self->locks[i] != mutex)
        i++;
    SIM_CHECK(i < sim_self->lock_count, "a thread gives up a lock that it does not hold");
    sim_self->locks[i] = sim_self->locks[--sim_self->lock_count];
    return 0;
}

int sim_libc_pthread_spin_trylock(pthread_spinlock_t *lock)
{
    return sim_libc_pthread_mutex_lock((pthread_mutex_t *)lock);
}

int sim_libc_pthread_spin_unlock(pthread_spinlock_t *lock)
{
    return sim_libc_pthread_mutex_unlock((pthread_mutex_t *)lock);
}

int sim_libc_pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                    const struct timespec *until)
{
    SIM_CHECK(running, "the library sleeps in a call that must not block");
    SIM_REACHED("a thread waits for another");
    sim_libc_pthread_mutex_unlock(mutex);
    running->condition = condition;
    sim_self->sleeps++;
    sleep_until(nanoseconds(until));
    sim_libc_pthread_mutex_lock(mutex);
    return sim.now >= nanoseconds(until) ? ETIMEDOUT : 0;
}

int sim_libc_pthread_cond_broadcast(pthread_cond_t *condition)
{
    FCX_FOR_EACH (link, &started)
        if (coroutine_at(link)->condition == condition)
            coroutine_at(link)->wake_at = sim.now;
    return 0;
}

pthread_t sim_libc_pthread_self(void)
{
    return (pthread_t)(uintptr_t)sim_self;
}

int sim_libc_pthread_key_create(pthread_key_t *key, void (*destructor)(void *))
{
    bool *keys = sim_self->process->keys;
    SIM_CHECK(!destructor, "the simulator runs no destructors of thread-specific values");
    *key = 0;
    while (*key < SIM_KEYS_MAX && keys[*key])
        ++*key;
    if (*key == SIM_KEYS_MAX || sim_inject(sim.faults.setup_error))
        return EAGAIN;
    keys[*key] = true;
    sim_self->specific[*key] = NULL;
    return 0;
}

int sim_libc_pthread_key_delete(pthread_key_t key)
{
    sim_self->process->keys[key] = false;
    return 0;
}

void *sim_libc_pthread_getspecific(pthread_key_t key)
{
    return (void *)sim_self->specific[key];
}

int sim_libc_pthread_setspecific(pthread_key_t key, const void *value)
{
    sim_self->specific[key] = value;
    return 0;
}
