/* This header makes progress and waits, on endpoints and on adopted queues. */
#ifndef FABCTX_PROGRESS_H
#define FABCTX_PROGRESS_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Advance the operations and time-outs of an endpoint, and run the callbacks that are due.
 *
 * fabctx has no progress thread, so call this or fabctx_wait for as long as anything is
 * outstanding, here or at a peer that addresses this endpoint. It returns the number of callbacks
 * that ran. Inside a callback, it drives the provider but runs no callback.
 *
 * Threads: With FABCTX_THREADS, it returns 0 if another thread has made the progress or is running
 * callbacks. While others are busy, it first waits for up to some tens of microseconds.
 * Errors: The endpoint remains usable after each of these:
 *   -EIO: The provider failed, or a message that has no request was lost.
 *   -ENOBUFS: A limit of the provider or of FABCTX_MATCH has held up traffic for several seconds.
 *     fabctx_last_error names the limit.
 *   -EBADMSG: A peer sent a malformed message, or an active message that has no handler.
 *   -EFAULT: A request was overwritten while it was in flight.
 */
FABCTX_API int fabctx_progress(struct fabctx_ep *ep);

/**
 * Make progress until a callback has run, the time-out has passed, or fabctx_wake is called.
 *
 * `timeout_ms` is in milliseconds, and a negative value means no limit. The call returns the number
 * of callbacks that ran, which may be 0. It spins briefly and then sleeps. With FABCTX_SLEEP it
 * sleeps on the provider's file descriptor, where that works, and otherwise it polls between short
 * sleeps. observing.md gives the times.
 *
 * Threads: With FABCTX_THREADS, it also returns 0 if another thread has run callbacks since this
 * thread last checked. `while (!done) fabctx_wait(ep, -1);` is therefore safe if `done` is atomic.
 * Errors: It fails as fabctx_progress does. Inside a callback, it returns -EDEADLK.
 */
FABCTX_API int fabctx_wait(struct fabctx_ep *ep, int timeout_ms);

/**
 * End every current fabctx_wait on an endpoint, or the next one if no thread is waiting.
 *
 * It also makes the file descriptor of fabctx_ep_fd readable.
 *
 * Threads: Any thread may call it, even without FABCTX_THREADS, and so may a signal handler.
 * Errors: It cannot fail. It ignores NULL.
 */
FABCTX_API void fabctx_wake(struct fabctx_ep *ep);

/**
 * Return a file descriptor on which your own poll or epoll loop can wait for an endpoint.
 *
 * Call fabctx_ep_trywait before each sleep.
 *
 * Ownership: The file descriptor lasts until the endpoint is closed. Do not read or close it.
 * Errors: It returns -EMFILE if the process has no file descriptor left.
 */
FABCTX_API int fabctx_ep_fd(struct fabctx_ep *ep);

/**
 * Ask whether you may sleep on the file descriptor of fabctx_ep_fd, and for how long.
 *
 * If it returns 0, sleep until the file descriptor is readable or `*sleep_at_most_ms` milliseconds
 * have passed, and then make progress. Keep to that limit, because time-outs, backlogs and
 * providers that have no file descriptor depend on it.
 *
 * Errors:
 *   -EAGAIN: There is work to do, or fabctx_wake was called. Make progress, and then ask again.
 *   -EDEADLK: It was called inside a callback.
 */
FABCTX_API int fabctx_ep_trywait(struct fabctx_ep *ep, int *sleep_at_most_ms);

/**
 * Poll an adopted queue until a callback has run, the time-out has passed, or fabctx_cq_wake is
 * called.
 *
 * In all else it is the same as fabctx_wait.
 *
 * Errors: It fails as fabctx_cq_poll does. Inside a callback, it returns -EDEADLK.
 */
FABCTX_API int fabctx_cq_wait(struct fabctx_cq *cq, int timeout_ms);

/**
 * End every current fabctx_cq_wait on an adopted queue, or the next one if no thread is waiting.
 *
 * Threads: Any thread may call it, even without FABCTX_THREADS, and so may a signal handler.
 * Errors: It cannot fail. It ignores NULL.
 */
FABCTX_API void fabctx_cq_wake(struct fabctx_cq *cq);

/**
 * Return a file descriptor on which your own poll or epoll loop can wait for an adopted queue.
 *
 * Call fabctx_cq_trywait before each sleep.
 *
 * Ownership: The file descriptor lasts until the queue is released. Do not read or close it.
 * Errors: It fails as fabctx_ep_fd does.
 */
FABCTX_API int fabctx_cq_fd(struct fabctx_cq *cq);

/**
 * Ask whether you may sleep on the file descriptor of fabctx_cq_fd, and for how long.
 *
 * In all else it is the same as fabctx_ep_trywait.
 *
 * Errors: It fails as fabctx_ep_trywait does.
 */
FABCTX_API int fabctx_cq_trywait(struct fabctx_cq *cq, int *sleep_at_most_ms);

#ifdef __cplusplus
}
#endif

#endif
