/*
 * This header connects the ranks of a job that `mpirun` or `srun --mpi=pmix` started. Its calls are
 * in a library of their own, whose pkg-config name is `fabctx-pmix`. They report the cause of a
 * failure through fabctx_pmix_last_error.
 */
#ifndef FABCTX_PMIX_H
#define FABCTX_PMIX_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The membership of this process in a PMIx job.
 *
 * fabctx_pmix_join creates the handle, and fabctx_pmix_leave ends it.
 */
struct fabctx_pmix;

/**
 * Join the launcher's job, and store the handle in `*job`.
 *
 * Each later exchange gives up after `timeout_ms` milliseconds, or never if that is negative. The
 * program may also use PMIx or MPI itself. PMIx starts a thread of its own.
 *
 * Ownership: The handle is yours until fabctx_pmix_leave. A process can hold only one at a time.
 * Threads: Only one thread at a time may join or leave.
 * Errors: fabctx_pmix_last_error gives the cause of these:
 *   -ENOTCONN: This process was not started by a PMIx launcher.
 *   -EBUSY: This process has already joined.
 *   -EIO: PMIx failed.
 */
FABCTX_API int fabctx_pmix_join(int timeout_ms, struct fabctx_pmix **job);

/**
 * Return the rank of this process, for `rank` in struct fabctx_ep_opts.
 *
 * Threads: Any thread may call it at any time.
 * Errors: It returns 0 if `job` is NULL.
 */
FABCTX_API uint32_t fabctx_pmix_rank(const struct fabctx_pmix *job);

/**
 * Return the number of ranks in the job.
 *
 * Threads: Any thread may call it at any time.
 * Errors: It returns 0 if `job` is NULL.
 */
FABCTX_API uint32_t fabctx_pmix_ranks(const struct fabctx_pmix *job);

/**
 * Add every rank of the job as a peer, so that peer i is rank i.
 *
 * It is fabctx_connect_all with PMIx as the all-gather. Every rank must call it. A rank whose open
 * failed should pass NULL for `ep`, so that the others do not wait for it.
 *
 * Ownership: After a failure, close the endpoint.
 * Threads: Only one thread at a time may use the job and the endpoint. Do not call it inside a
 * callback.
 * Errors: It fails as fabctx_connect_all and fabctx_pmix_allgather do, and fabctx_pmix_last_error
 * gives the cause.
 */
FABCTX_API int fabctx_pmix_connect(struct fabctx_pmix *job, struct fabctx_ep *ep);

/**
 * Gather `len` bytes from every rank into `all`, in rank order.
 *
 * This rank contributes the bytes at `mine`. Every rank must call it with the same `len`. If that
 * is 0, the call is a barrier.
 *
 * Use it only during set-up, for example to exchange memory keys. It makes no progress on any
 * endpoint, and the launcher keeps the bytes until the job ends.
 *
 * Threads: Only one thread at a time may use the job.
 * Errors: fabctx_pmix_last_error gives the cause of these:
 *   -ETIMEDOUT: A rank did not take part in time. Every later exchange fails in the same way.
 *   -EPROTO: A rank gave another length.
 *   -EIO: PMIx failed.
 */
FABCTX_API int fabctx_pmix_allgather(struct fabctx_pmix *job, const void *mine, void *all,
                                     size_t len);

/**
 * Leave the job.
 *
 * A launcher treats a process that exits without leaving as a failed one. Endpoints are not
 * affected.
 *
 * Ownership: Do not use `job` again.
 * Threads: Only one thread at a time may use the job.
 * Errors: It cannot fail. It ignores NULL.
 */
FABCTX_API void fabctx_pmix_leave(struct fabctx_pmix *job);

/**
 * Return a text that gives the cause of this thread's last failure in a call of `fabctx-pmix`.
 *
 * The text is empty before the first failure.
 *
 * Ownership: The string belongs to the library, and lasts until this thread's next such call.
 * Threads: Any thread may call it at any time. Each thread has its own text.
 * Errors: It cannot fail.
 */
FABCTX_API const char *fabctx_pmix_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
