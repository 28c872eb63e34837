#include "conformance/sleeps.h"

#include "support/job.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <unistd.h>

/* Shorter than the job's limit only so that the failure has a name. */
#define PATIENCE_MS ((JOB_SECONDS - 10) * 1000)

enum hold {
    NO_HOLD,
    HOLD_WANTED,
    HOLDING
};

static atomic_bool wake_ups_needed;
static _Atomic enum hold hold;

int await_wake_up(struct pollfd *fds, nfds_t count)
{
    int ready = poll(fds, count, PATIENCE_MS);
    if (!ready)
        job_fail(__FILE__, __LINE__, "a wake-up was lost");
    return ready;
}

void sleeps_need_wake_ups(bool on)
{
    wake_ups_needed = on;
}

void hold_next_sleeper(void)
{
    hold = HOLD_WANTED;
}

void await_held_sleeper(void)
{
    while (hold != HOLDING)
        usleep(100);
}

void release_sleeper(void)
{
    hold = NO_HOLD;
}

static bool is_nap(const struct timespec *timeout)
{
    return timeout && !timeout->tv_sec && timeout->tv_nsec <= LONGEST_NAP_MS * 1000000L;
}

static int sleep_as_asked(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
                          const sigset_t *mask)
{
    enum hold wanted = HOLD_WANTED;
    bool held = atomic_compare_exchange_strong(&hold, &wanted, HOLDING);
    while (held && hold == HOLDING)
        usleep(100);
    if (held || (wake_ups_needed && !is_nap(timeout)))
        return await_wake_up(fds, count);
    __typeof__(ppoll) *real = (__typeof__(ppoll) *)dlsym(RTLD_NEXT, "ppoll");
    return real(fds, count, timeout, mask);
}

__attribute__((visibility("default"), alias("sleep_as_asked"))) __typeof__(ppoll) ppoll;
