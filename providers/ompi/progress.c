/* Progress, and the ways in which a request ends other than by success. */
#include "mtl.h"

#include <opal/runtime/opal_progress.h>
#include <opal/util/output.h>

#include <stdatomic.h>

/* The requests of fcx_mtl_defer, oldest first. */
static _Atomic(struct fcx_mtl_request *) first_deferred;
static struct fcx_mtl_request *last_deferred;
static opal_mutex_t deferred_lock = OPAL_MUTEX_STATIC_INIT;

void fcx_mtl_defer(struct fcx_mtl_request *request)
{
    request->next = NULL;
    OPAL_THREAD_LOCK(&deferred_lock);
    if (first_deferred)
        last_deferred->next = request;
    else
        first_deferred = request;
    last_deferred = request;
    OPAL_THREAD_UNLOCK(&deferred_lock);
}

static struct fcx_mtl_request *take_deferred(void)
{
    OPAL_THREAD_LOCK(&deferred_lock);
    struct fcx_mtl_request *request = first_deferred;
    if (request)
        first_deferred = request->next;
    OPAL_THREAD_UNLOCK(&deferred_lock);
    return request;
}

/* One at a time, so that progress inside a callback finds the others. */
static __attribute__((noinline)) void complete_deferred(void)
{
    for (struct fcx_mtl_request *request; (request = take_deferred());)
        request->mtl.completion_callback(&request->mtl);
}

static __attribute__((cold)) void report_progress_error(int status)
{
    /* The job goes on once the receives come that the limit waits for. */
    if (status == -ENOBUFS)
        fcx_mtl_print(fabctx_last_error());
    else
        fcx_mtl_abort("a message was lost");
}

int fcx_mtl_progress(void)
{
    int completed = fabctx_progress(fcx_mtl_ep);
    if (OPAL_UNLIKELY(completed < 0)) {
        report_progress_error(completed);
        completed = 0;
    }
    if (OPAL_UNLIKELY(atomic_load_explicit(&first_deferred, memory_order_relaxed)))
        complete_deferred();
    return completed;
}

int fcx_mtl_cancel(mca_mtl_base_module_t *module, mca_mtl_request_t *mtl, int flag)
{
    (void)module;
    (void)flag;
    /* A persistent request that was never started counts as complete, and is not initialised. */
    if (REQUEST_COMPLETE(mtl->ompi_req))
        return MPI_SUCCESS;
    struct fcx_mtl_request *request = fcx_mtl_request_of(mtl);
    int status = fabctx_cancel(fcx_mtl_ep, &request->req);
    if (status && status != -EALREADY)
        return fcx_mtl_error(status);
    /* A send's cancel needs its receiver's answer. Programs expect that at once of their own rank.
     */
    while (fcx_mtl_sends_to_self(request) && !REQUEST_COMPLETE(mtl->ompi_req))
        opal_progress();
    return MPI_SUCCESS;
}

void fcx_mtl_print(const char *cause)
{
    opal_output(0, "fabctx: rank %u: %s", OPAL_PROC_MY_NAME.vpid, cause);
}

int fcx_mtl_error(int status)
{
    fcx_mtl_print(fabctx_last_error());
    switch (status) {
    case -ENOMEM:
        return MPI_ERR_NO_MEM;
    case -EMSGSIZE:
        return MPI_ERR_COUNT;
    default:
        return MPI_ERR_OTHER;
    }
}

void fcx_mtl_complete_slowly(struct fcx_mtl_request *request, int status)
{
    /* Open MPI has taken its communicators apart before the close, and wants no request back. */
    if (!fcx_mtl_ep)
        return;
    ompi_status_public_t *result = &request->mtl.ompi_req->req_status;
    if (status == -ECANCELED)
        result->_cancelled = true;
    else
        result->MPI_ERROR = status == -EMSGSIZE ? MPI_ERR_TRUNCATE : fcx_mtl_error(status);
    fcx_mtl_hand_back(request);
}

void fcx_mtl_abort(const char *what)
{
    ompi_rte_abort(1, "fabctx: rank %u: %s: %s", OPAL_PROC_MY_NAME.vpid, what, fabctx_last_error());
}
