/* Progress and waiting. */
#ifndef FABCTX_PROGRESS_H
#define FABCTX_PROGRESS_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Drive the provider, the backlog and the time-outs, and run the callbacks that are due.
 *
 * Nothing moves without it: there is no progress thread. Returns the number of callbacks run.
 * From a callback it drives the provider and runs none.
 *
 * Ownership: each record returns to the caller in its `complete`.
 * Threads: one at a time on an endpoint, or any with FABCTX_THREADS. One thread runs callbacks at
 * a time; the others get 0.
 * Errors: -EIO if the provider failed; -ENOBUFS if one of its pools has held up traffic for 5 s;
 * -EBADMSG if a peer sent malformed internal traffic; -EINVAL. The endpoint stays usable.
 */
FABCTX_API int fabctx_progress(struct fabctx_ep *ep);

/**
 * Make progress until a callback has run, `timeout_ms` have passed, or fabctx_wake is called.
 *
 * It spins for 50 us, then sleeps: on the provider's descriptor with FABCTX_SLEEP where that
 * works, and otherwise in naps that grow to 2 ms. A negative time-out has no limit. Returns the
 * number of callbacks run, or 0. With FABCTX_THREADS it also returns 0 if another thread has run
 * callbacks since this one last looked, so `while (!done) fabctx_wait(ep, -1)` is safe.
 *
 * Ownership: as fabctx_progress.
 * Threads: as fabctx_progress.
 * Errors: as fabctx_progress; -EDEADLK from a callback.
 */
FABCTX_API int fabctx_wait(struct fabctx_ep *ep, int timeout_ms);

/**
 * End all current waits, or the next one if there is none.
 *
 * Ownership: unchanged.
 * Threads: any, with or without FABCTX_THREADS. It is async-signal-safe.
 * Errors: none.
 */
FABCTX_API void fabctx_wake(struct fabctx_ep *ep);

/**
 * A descriptor for the caller's own poll or epoll. Call fabctx_ep_trywait before each sleep.
 *
 * Ownership: the endpoint's; do not read or close it.
 * Threads: as fabctx_progress.
 * Errors: -EINVAL; -EMFILE; -ENOMEM.
 */
FABCTX_API int fabctx_ep_fd(struct fabctx_ep *ep);

/**
 * Ask whether the caller may sleep on the endpoint's descriptor, and for how long.
 *
 * On 0, sleep until the descriptor is readable or `*sleep_at_most_ms` have passed, then make
 * progress. The limit is what keeps time-outs, the backlog and providers without a descriptor
 * moving.
 *
 * Ownership: unchanged.
 * Threads: as fabctx_progress.
 * Errors: -EAGAIN if there is work or a wake: make progress and ask again. -EDEADLK from a
 * callback; -EINVAL.
 */
FABCTX_API int fabctx_ep_trywait(struct fabctx_ep *ep, int *sleep_at_most_ms);

/**
 * Like fabctx_wait, for an adopted queue.
 *
 * Ownership: as fabctx_cq_poll.
 * Threads: as fabctx_cq_poll.
 * Errors: as fabctx_cq_poll; -EDEADLK from a callback.
 */
FABCTX_API int fabctx_cq_wait(struct fabctx_cq *cq, int timeout_ms);

/**
 * Like fabctx_wake, for an adopted queue.
 *
 * Ownership: unchanged.
 * Threads: any. It is async-signal-safe.
 * Errors: none.
 */
FABCTX_API void fabctx_cq_wake(struct fabctx_cq *cq);

/**
 * Like fabctx_ep_fd, for an adopted queue.
 *
 * Ownership: the queue's; do not read or close it.
 * Threads: as fabctx_cq_poll.
 * Errors: as fabctx_ep_fd.
 */
FABCTX_API int fabctx_cq_fd(struct fabctx_cq *cq);

/**
 * Like fabctx_ep_trywait, for an adopted queue.
 *
 * Ownership: unchanged.
 * Threads: as fabctx_cq_poll.
 * Errors: as fabctx_ep_trywait.
 */
FABCTX_API int fabctx_cq_trywait(struct fabctx_cq *cq, int *sleep_at_most_ms);

#ifdef __cplusplus
}
#endif

#endif
