#include "core/wait.h"

#include "core/error.h"

#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A wait polls for this long before it sleeps, since a reply usually comes sooner. */
#define SPIN (50 * FCX_US)
/* Where no file descriptor announces work, a sleep lasts this part of the time already waited, so
 * that the delay which it adds stays in proportion. */
#define POLL_INTERVAL_DIVISOR 4
#define LONGEST_POLL_INTERVAL (2 * FCX_MS)
/* fcx_wake may run in a signal handler, which cannot signal a condition variable. So a thread that
 * waits on one checks this often, unless another is asleep on `wake_fd`. */
#define LONGEST_COND_WAIT (10 * FCX_MS)

static int fail_system(const char *what, int error)
{
    return fcx_fail(-error, "cannot create %s: %s; raise the process's limits", what,
                    strerror(error));
}

int fcx_waiters_init(struct fcx_dispatcher *d, int provider_fd)
{
    struct fcx_waiters *waiters = &d->waiters;
    waiters->provider_fd = provider_fd;
    waiters->epoll_fd = -1;
    waiters->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (waiters->wake_fd < 0)
        return fail_system("a wake-up descriptor", errno);
    if (!d->threads)
        return 0;

    int error = pthread_key_create(&waiters->seen_round, NULL);
    if (error) {
        close(waiters->wake_fd);
        return fail_system("a thread-specific key", ENOMEM);
    }
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&waiters->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&waiters->mutex, NULL);
    return 0;
}

void fcx_waiters_destroy(struct fcx_dispatcher *d)
{
    while (atomic_load(&d->waiters.wakers))
        sched_yield();
    close(d->waiters.wake_fd);
    if (d->waiters.epoll_fd >= 0)
        close(d->waiters.epoll_fd);
    if (d->threads) {
        pthread_key_delete(d->waiters.seen_round);
        pthread_cond_destroy(&d->waiters.changed);
        pthread_mutex_destroy(&d->waiters.mutex);
    }
}

static struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / FCX_SECOND, .tv_nsec = ns % FCX_SECOND};
}

void fcx_wake(struct fcx_dispatcher *d)
{
    if (!d)
        return;
    int saved_errno = errno;
    atomic_fetch_add(&d->waiters.wakers, 1);
    atomic_store(&d->waiters.wake_pending, true);
    eventfd_write(d->waiters.wake_fd, 1);
    atomic_fetch_sub(&d->waiters.wakers, 1);
    errno = saved_errno;
}

void fcx_wake_sleeper(struct fcx_dispatcher *d)
{
    struct fcx_waiters *waiters = &d->waiters;
    if (waiters->watched) {
        waiters->watched = false;
        eventfd_write(waiters->wake_fd, 1);
    }
}

static void signal_other_waiters(struct fcx_dispatcher *d)
{
    if (!d->threads || !(d->waiters.count || d->closing))
        return;
    pthread_mutex_lock(&d->waiters.mutex);
    pthread_cond_broadcast(&d->waiters.changed);
    pthread_mutex_unlock(&d->waiters.mutex);
}

static void mark_round_seen(struct fcx_dispatcher *d)
{
    pthread_setspecific(d->waiters.seen_round, (void *)(uintptr_t)d->waiters.rounds);
}

static void signal_round(struct fcx_dispatcher *d)
{
    d->waiters.rounds++;
    mark_round_seen(d);
    fcx_wake_sleeper(d);
    signal_other_waiters(d);
}

void fcx_leave_round(struct fcx_dispatcher *d, bool ran)
{
    FCX_POKE(d->lock.poller, 0);
    FCX_POKE(d->lock.rounds, FCX_PEEK(d->lock.rounds) + 1);
    if (ran)
        signal_round(d);
}

void fcx_signal_event(struct fcx_dispatcher *d)
{
    atomic_store(&d->waiters.wake_pending, true);
    if (d->threads)
        signal_round(d);
}

/* Whether another thread has run callbacks since this one last looked. They may have completed
 * what this thread is about to wait for. */
static bool missed_a_round(struct fcx_dispatcher *d)
{
    if (!d->threads ||
        pthread_getspecific(d->waiters.seen_round) == (void *)(uintptr_t)d->waiters.rounds)
        return false;
    mark_round_seen(d);
    return true;
}

static bool take_wake(struct fcx_dispatcher *d)
{
    if (!atomic_load(&d->waiters.wake_pending))
        return false;
    atomic_store(&d->waiters.wake_pending, false);
    d->waiters.wakes++;
    return true;
}

static void drain_wake_fd(struct fcx_dispatcher *d)
{
    eventfd_t ignored;
    eventfd_read(d->waiters.wake_fd, &ignored);
}

static void wait_for_other_thread(struct fcx_dispatcher *d, int64_t now, int64_t deadline)
{
    int64_t longest = d->waiters.sleeping ? FCX_TICK : LONGEST_COND_WAIT;
    struct timespec until = timespec_of(fcx_earlier(deadline, now + longest));
    pthread_mutex_lock(&d->waiters.mutex);
    fcx_unlock(d);
    pthread_cond_timedwait(&d->waiters.changed, &d->waiters.mutex, &until);
    pthread_mutex_unlock(&d->waiters.mutex);
    fcx_lock(d);
}

/* How long the owner may sleep from `now`; 0 if work is due. */
static int64_t sleep_allowed(struct fcx_dispatcher *d, int64_t now, int64_t poll_interval)
{
    bool poll_soon = d->waiters.provider_fd < 0;
    if (d->deferred_error || !fcx_list_empty(&d->ready) || !d->ops->may_sleep(d, &poll_soon))
        return 0;
    int64_t until = poll_soon ? fcx_earlier(now + poll_interval, d->next_tick) : d->next_tick;
    const struct fcx_watchdog *watchdog = &d->watchdog;
    if (watchdog->callback && !watchdog->fired && !fcx_list_empty(&d->flight))
        until = fcx_earlier(until, fcx_earlier(watchdog->since, now) + watchdog->stall);
    until = fcx_wheel_next(&d->wheel, until);
    d->polls_until_timers = 0;
    /* The tick goes by the coarse clock, which may not have reached it yet. */
    return until > now ? until - now : FCX_US;
}

void fcx_idle(struct fcx_dispatcher *d, int64_t since, int64_t now, int64_t deadline)
{
    struct fcx_waiters *waiters = &d->waiters;
    int64_t length = 0;
    if (waiters->worked)
        waiters->worked_at = now;
    waiters->worked = false;
    since = since > waiters->worked_at ? since : waiters->worked_at;
    if (now - since >= SPIN)
        length = fcx_earlier(
            sleep_allowed(
                d, now, fcx_earlier((now - since) / POLL_INTERVAL_DIVISOR, LONGEST_POLL_INTERVAL)),
            deadline - now);
    if (length <= 0) {
        if (d->threads) {
            fcx_unlock(d);
            sched_yield();
            fcx_lock(d);
        }
        return;
    }

    struct pollfd watched[] = {{.fd = waiters->wake_fd, .events = POLLIN},
                               {.fd = waiters->provider_fd, .events = POLLIN}};
    struct timespec timeout = timespec_of(length);
    waiters->sleeping = waiters->watched = true;
    d->counters.sleeps++;
    fcx_unlock(d);
    ppoll(watched, FCX_COUNT(watched), &timeout, NULL);
    fcx_lock(d);
    waiters->sleeping = waiters->watched = false;
    if (watched[0].revents)
        drain_wake_fd(d);
}

static int wait_locked(struct fcx_dispatcher *d, int timeout_ms)
{
    struct fcx_waiters *waiters = &d->waiters;
    uint64_t wakes = waiters->wakes;
    int64_t since = FCX_NEVER, deadline = FCX_NEVER;
    for (;;) {
        int ran = d->ops->progress(d);
        if (ran)
            return ran;
        if (take_wake(d))
            fcx_wake_sleeper(d);
        if (missed_a_round(d) || waiters->wakes != wakes || d->closing)
            return 0;

        int64_t now = fcx_now();
        if (since == FCX_NEVER) {
            since = now;
            deadline = fcx_deadline(now, timeout_ms);
        }
        if (now >= deadline)
            return 0;
        if (waiters->sleeping || d->dispatching)
            wait_for_other_thread(d, now, deadline);
        else
            fcx_idle(d, since, now, deadline);
    }
}

int fcx_wait(struct fcx_dispatcher *d, const char *call, int timeout_ms)
{
    if (!d)
        return fcx_fail_null(call, "the handle");
    fcx_lock(d);
    int result = fcx_refuse_in_callback(d, call);
    if (!result) {
        d->waiters.count++;
        result = wait_locked(d, timeout_ms);
        d->waiters.count--;
        signal_other_waiters(d);
    }
    fcx_unlock(d);
    return result;
}

void fcx_end_waits(struct fcx_dispatcher *d)
{
    while (d->threads && (d->waiters.count || d->dispatching)) {
        fcx_wake_sleeper(d);
        signal_other_waiters(d);
        wait_for_other_thread(d, fcx_now(), FCX_NEVER);
    }
}

static int open_epoll(struct fcx_waiters *waiters)
{
    struct epoll_event readable = {.events = EPOLLIN};
    int fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd >= 0 && epoll_ctl(fd, EPOLL_CTL_ADD, waiters->wake_fd, &readable) == 0 &&
        (waiters->provider_fd < 0 ||
         epoll_ctl(fd, EPOLL_CTL_ADD, waiters->provider_fd, &readable) == 0))
        return waiters->epoll_fd = fd;
    int error = errno;
    if (fd >= 0)
        close(fd);
    return fail_system("an epoll descriptor", error);
}

int fcx_wait_fd(struct fcx_dispatcher *d, const char *call)
{
    if (!d)
        return fcx_fail_null(call, "the handle");
    fcx_lock(d);
    int fd = d->waiters.epoll_fd >= 0 ? d->waiters.epoll_fd : open_epoll(&d->waiters);
    fcx_unlock(d);
    return fd;
}

static int trywait_locked(struct fcx_dispatcher *d, int *sleep_at_most_ms)
{
    struct fcx_waiters *waiters = &d->waiters;
    if (!waiters->sleeping)
        drain_wake_fd(d);
    bool quiet = waiters->callbacks_at_trywait == d->callbacks;
    waiters->callbacks_at_trywait = d->callbacks;
    if (take_wake(d)) {
        fcx_wake_sleeper(d);
        return -EAGAIN;
    }
    if (missed_a_round(d))
        return -EAGAIN;
    int64_t length = sleep_allowed(d, fcx_now(), quiet ? LONGEST_POLL_INTERVAL : FCX_MS);
    if (!length)
        return -EAGAIN;
    *sleep_at_most_ms = (int)((length + FCX_MS - 1) / FCX_MS);
    waiters->watched = true;
    return 0;
}

int fcx_trywait(struct fcx_dispatcher *d, const char *call, int *sleep_at_most_ms)
{
    if (!d || !sleep_at_most_ms)
        return fcx_fail_null(call, d ? "sleep_at_most_ms" : "the handle");
    *sleep_at_most_ms = 0;
    fcx_lock(d);
    int status = fcx_refuse_in_callback(d, call);
    if (!status)
        status = trywait_locked(d, sleep_at_most_ms);
    fcx_unlock(d);
    return status;
}
