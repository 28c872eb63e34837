/* Connecting the ranks of a job that mpirun or `srun --mpi=pmix` started.
 * These calls are in libfabctx-pmix: pkg-config --cflags --libs fabctx-pmix. */
#ifndef FABCTX_PMIX_H
#define FABCTX_PMIX_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** This process's membership of a PMIx job. */
struct fabctx_pmix;

/**
 * Join the launcher's job. The program may use PMIx or MPI itself as well.
 *
 * Each later exchange gives up after `timeout_ms`, or never if that is negative. PMIx starts a
 * thread of its own.
 *
 * Ownership: the job is the caller's until fabctx_pmix_leave.
 * Threads: one at a time. A process can be in the job once at a time.
 * Errors: -ENOTCONN if no PMIx launcher started this process; -EBUSY if it has joined already;
 * -EINVAL; -EIO. The cause is in fabctx_pmix_last_error.
 */
FABCTX_API int fabctx_pmix_join(int timeout_ms, struct fabctx_pmix **job);

/**
 * This process's rank, for `rank` in struct fabctx_ep_opts.
 *
 * Ownership: unchanged.
 * Threads: any.
 * Errors: 0 for NULL.
 */
FABCTX_API uint32_t fabctx_pmix_rank(const struct fabctx_pmix *job);

/**
 * The number of ranks in the job.
 *
 * Ownership: unchanged.
 * Threads: any.
 * Errors: 0 for NULL.
 */
FABCTX_API uint32_t fabctx_pmix_ranks(const struct fabctx_pmix *job);

/**
 * Add every rank as a peer, so that peer i is rank i: fabctx_connect_all, through PMIx.
 *
 * Every rank calls it. One whose open failed passes NULL for `ep`.
 *
 * Ownership: unchanged. After a failure, close the endpoint.
 * Threads: one at a time on a job; not from a callback.
 * Errors: those of fabctx_connect_all and of fabctx_pmix_allgather, with the cause in
 * fabctx_pmix_last_error.
 */
FABCTX_API int fabctx_pmix_connect(struct fabctx_pmix *job, struct fabctx_ep *ep);

/**
 * Give `len` bytes and get those of all ranks, in rank order, as for exchanging memory keys.
 *
 * Every rank calls it with the same `len`. With 0 it is a barrier. It makes no progress on any
 * endpoint, and the launcher keeps the bytes until the job ends, so use it for set-up only.
 *
 * Ownership: the buffers stay the caller's.
 * Threads: one at a time on a job.
 * Errors: -ETIMEDOUT if a rank did not come, and from then on; -EPROTO if one gave another
 * length; -EINVAL; -EIO. The cause is in fabctx_pmix_last_error.
 */
FABCTX_API int fabctx_pmix_allgather(struct fabctx_pmix *job, const void *mine, void *all,
                                     size_t len);

/**
 * Leave the job. Launchers take a process that exits without this for a failed one.
 *
 * Ownership: `job` must not be used again. Endpoints are not affected.
 * Threads: one at a time.
 * Errors: none. NULL is ignored.
 */
FABCTX_API void fabctx_pmix_leave(struct fabctx_pmix *job);

/**
 * This thread's last failure of a call in this header, in words.
 *
 * Ownership: the string is the library's, and lasts until this thread's next such call.
 * Threads: any; each thread has its own text.
 * Errors: none. The text is empty before the first failure.
 */
FABCTX_API const char *fabctx_pmix_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
