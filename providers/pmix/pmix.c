/* libfabctx-pmix: an all-gather over the launcher's key-value store. Each rank puts its share under
 * a key that counts the exchanges, all meet in a fence, and each then gets every share.
 *
 * A process has one membership. After a fence has timed out the ranks may disagree about the count,
 * so all later exchanges fail. */
#include <fabctx/peer.h>
#include <fabctx/pmix.h>

#include "core/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h> /* pmix.h needs it */

#include <pmix.h>

#define ERROR_MAX 1024

struct fabctx_pmix {
    bool joined;
    pmix_proc_t self;
    uint32_t ranks;
    int timeout_ms;
    uint64_t exchanges;   /* never reset: the launcher remembers the keys of an earlier join */
    int exchange_status;  /* why fabctx_connect_all's all-gather failed */
    pthread_mutex_t lock; /* for the fields below, which PMIx's own thread writes */
    pthread_cond_t fence_ended;
    bool fencing;
    pmix_status_t fence_status;
};

/* Static, because a fence that timed out can still call back. */
static struct fabctx_pmix membership = {.lock = PTHREAD_MUTEX_INITIALIZER,
                                        .fence_ended = PTHREAD_COND_INITIALIZER};
static _Thread_local char last_error[ERROR_MAX];

__attribute__((format(printf, 2, 3))) static int fail(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof(last_error), format, arguments);
    va_end(arguments);
    return status;
}

static int fail_in(const char *call, pmix_status_t status)
{
    return fail(-EIO, "%s failed: %s; see the launcher's output", call, PMIx_Error_string(status));
}

const char *fabctx_pmix_last_error(void)
{
    return last_error;
}

static pmix_status_t fetch(const struct fabctx_pmix *job, pmix_rank_t rank, const char *key,
                           pmix_value_t **value)
{
    pmix_proc_t owner = job->self;
    owner.rank = rank;
    return PMIx_Get(&owner, key, NULL, 0, value);
}

int fabctx_pmix_join(int timeout_ms, struct fabctx_pmix **job)
{
    if (!job)
        return fail(-EINVAL, "fabctx_pmix_join: the place for the job is NULL");
    *job = NULL;
    if (membership.joined)
        return fail(-EBUSY, "this process has joined the job already; use that handle");
    if (!getenv("PMIX_NAMESPACE"))
        return fail(-ENOTCONN, "no PMIx launcher started this process; "
                               "start it with Open MPI's mpirun or with srun --mpi=pmix");
    pmix_status_t status = PMIx_Init(&membership.self, NULL, 0);
    if (status != PMIX_SUCCESS)
        return fail_in("PMIx_Init", status);

    pmix_value_t *size;
    status = fetch(&membership, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, &size);
    if (status != PMIX_SUCCESS) {
        PMIx_Finalize(NULL, 0);
        return fail_in("asking PMIx for the job's size", status);
    }
    membership.ranks = size->data.uint32;
    PMIX_VALUE_RELEASE(size);
    membership.timeout_ms = timeout_ms;
    membership.joined = true;
    *job = &membership;
    return 0;
}

uint32_t fabctx_pmix_rank(const struct fabctx_pmix *job)
{
    return job ? job->self.rank : 0;
}

uint32_t fabctx_pmix_ranks(const struct fabctx_pmix *job)
{
    return job ? job->ranks : 0;
}

static void end_fence(pmix_status_t status, void *arg)
{
    struct fabctx_pmix *job = arg;
    pthread_mutex_lock(&job->lock);
    job->fencing = false;
    job->fence_status = status;
    pthread_cond_signal(&job->fence_ended);
    pthread_mutex_unlock(&job->lock);
}

/* Returns false on a time-out. It is measured here, because launchers may ignore PMIX_TIMEOUT. */
static bool await_fence(struct fabctx_pmix *job)
{
    int64_t deadline = fcx_deadline(fcx_now(), job->timeout_ms);
    struct timespec until = {deadline / FCX_SECOND, deadline % FCX_SECOND};
    pthread_mutex_lock(&job->lock);
    while (job->fencing &&
           pthread_cond_clockwait(&job->fence_ended, &job->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    bool ended = !job->fencing;
    pthread_mutex_unlock(&job->lock);
    return ended;
}

static int fence(struct fabctx_pmix *job)
{
    static const pmix_info_t collect = {.key = PMIX_COLLECT_DATA,
                                        .value = {.type = PMIX_BOOL, .data.flag = true}};
    job->fencing = true;
    pmix_status_t status = PMIx_Fence_nb(NULL, 0, &collect, 1, end_fence, job);
    if (status != PMIX_SUCCESS)
        end_fence(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status, job);
    if (!await_fence(job))
        return job->exchange_status =
                   fail(-ETIMEDOUT,
                        "not all %" PRIu32 " ranks came to an exchange within %d ms; "
                        "see the other ranks' output, or allow more time",
                        job->ranks, job->timeout_ms);
    return job->fence_status == PMIX_SUCCESS ? 0 : fail_in("PMIx_Fence", job->fence_status);
}

static int read_share(const struct fabctx_pmix *job, uint32_t rank, const char *key, char *share,
                      size_t len)
{
    pmix_value_t *value;
    pmix_status_t found = fetch(job, rank, key, &value);
    if (found != PMIX_SUCCESS)
        return fail_in("PMIx_Get", found);
    int status = 0;
    if (value->type == PMIX_BYTE_OBJECT && value->data.bo.size == len)
        memcpy(share, value->data.bo.bytes, len);
    else
        status = fail(-EPROTO, "rank %" PRIu32 " did not give %zu bytes; all must give as many",
                      rank, len);
    PMIX_VALUE_RELEASE(value);
    return status;
}

int fabctx_pmix_allgather(struct fabctx_pmix *job, const void *mine, void *all, size_t len)
{
    if (!job || !job->joined || (len && (!mine || !all)))
        return fail(-EINVAL, "fabctx_pmix_allgather needs a joined job and two buffers");
    if (job->exchange_status == -ETIMEDOUT)
        return fail(-ETIMEDOUT, "an earlier exchange timed out, so the ranks are out of step");
    if (!len)
        return fence(job);

    char key[PMIX_MAX_KEYLEN + 1];
    snprintf(key, sizeof(key), "fabctx.%" PRIu64, job->exchanges++);
    pmix_value_t share = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)mine, len}};
    pmix_status_t put = PMIx_Put(PMIX_GLOBAL, key, &share);
    if (put == PMIX_SUCCESS)
        put = PMIx_Commit();
    int status = put == PMIX_SUCCESS ? fence(job) : fail_in("PMIx_Put", put);
    for (uint32_t rank = 0; !status && rank < job->ranks; rank++)
        status = read_share(job, rank, key, (char *)all + rank * len, len);
    return status;
}

static int gather_addresses(void *arg, const void *mine, void *all, size_t len)
{
    struct fabctx_pmix *job = arg;
    return job->exchange_status = fabctx_pmix_allgather(job, mine, all, len);
}

int fabctx_pmix_connect(struct fabctx_pmix *job, struct fabctx_ep *ep)
{
    if (!job || !job->joined)
        return fail(-EINVAL, "fabctx_pmix_connect needs the job that fabctx_pmix_join gave");
    int status = fabctx_connect_all(ep, job->ranks, gather_addresses, job);
    if (status == -EIO && job->exchange_status)
        return job->exchange_status;
    return status ? fail(status, "%s", fabctx_last_error()) : 0;
}

void fabctx_pmix_leave(struct fabctx_pmix *job)
{
    if (!job || !job->joined)
        return;
    PMIx_Finalize(NULL, 0);
    job->joined = false;
}
