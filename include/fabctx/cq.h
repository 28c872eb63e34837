/* Adopted queues: dispatch over a libfabric completion queue that the caller opened. */
#ifndef FABCTX_CQ_H
#define FABCTX_CQ_H

#include <fabctx/req.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Options of fabctx_cq_adopt. Zero means the default in every field but `size`. */
struct fabctx_cq_opts {
    size_t size;                /* sizeof this struct */
    const struct fi_info *info; /* required: it names the provider, and so its quirks */
    enum fi_cq_format format; /* as the queue was opened; else only contexts are read, one by one */
    uint64_t features;        /* FABCTX_THREADS, FABCTX_SLEEP, FABCTX_SOURCE */
    void (*unowned)(void *arg, const struct fabctx_event *); /* entries with no context */
    void *arg;
    struct fid_fabric *fabric; /* lets FABCTX_SLEEP use the descriptor of an FI_WAIT_FD queue */
    const char *trace_path;    /* write a trace here at release; else FABCTX_TRACE */
    size_t trace_events;       /* events that the trace keeps; nonzero switches tracing on */
};

/** What kind of operation a record is armed for. Zero means a transmit. */
enum {
    FABCTX_ARM_RECV = 1, /* a receive, peek or claim: it can be cancelled */
    FABCTX_ARM_MULTI = 2 /* a receive with FI_MULTI_RECV */
};

/**
 * Offer the context modes that records satisfy, FI_CONTEXT and FI_CONTEXT2.
 *
 * Call it on the hints before fi_getinfo. Without these modes, asking for "psm2" gives the much
 * slower "psm2;ofi_rxd".
 *
 * Ownership: the hints stay the caller's.
 * Threads: any.
 * Errors: none. NULL is ignored.
 */
FABCTX_API void fabctx_hints(struct fi_info *hints);

/**
 * Start dispatching the entries of a completion queue.
 *
 * From now on every non-NULL context on the queue must come from fabctx_arm. Use NULL for silent
 * operations and as the endpoint's own context. Adopt transmit and receive queues separately, and
 * arm each record on the one that will get its entry.
 *
 * Ownership: the queue stays the caller's, and must stay open until fabctx_cq_release. The
 * options are copied.
 * Threads: any. With FABCTX_THREADS the provider must itself allow the caller's concurrent
 * fi_* calls, as under FI_THREAD_SAFE.
 * Errors: -EINVAL for bad options; -ENOMEM; the error of creating the trace file.
 */
FABCTX_API int fabctx_cq_adopt(struct fid_cq *queue, const struct fabctx_cq_opts *opts,
                               struct fabctx_cq **cq);

/**
 * Put a record in flight, and return the context to pass to one fi_* call.
 *
 * If that call fails, undo this one with fabctx_disarm. It never writes `context`, so a record
 * that completed FI_PEEK | FI_CLAIM can be armed again for the FI_CLAIM. A time-out on a record
 * armed here can only report `overdue`; fabctx_arm_on lets it cancel.
 *
 * Ownership: the record is the library's until `complete` or fabctx_disarm.
 * Threads: one at a time on a queue, or any with FABCTX_THREADS. Callbacks may call it.
 * Errors: NULL, with the cause in fabctx_last_error and in errno: EBUSY for a record in flight,
 * ESHUTDOWN during release, EINVAL, ENOMEM.
 */
FABCTX_API void *fabctx_arm(struct fabctx_cq *cq, struct fabctx_req *req, unsigned flags);

/* Private: the common case of fabctx_arm, without the call. It runs only while a word of the queue
 * equals one of the record, so a later library can change all the rest by making those differ. */
struct __attribute__((may_alias)) fabctx_private_link {
    struct fabctx_private_link *next, *prev;
};

struct __attribute__((may_alias)) fabctx_private_queue {
    struct fabctx_private_link flight;
    uint32_t gate;
};

struct __attribute__((may_alias)) fabctx_private_record {
    struct fabctx_private_link link;
    struct fabctx_cq *owner;
    uint32_t unused[7], state;
};

static inline void *fabctx_private_arm(struct fabctx_cq *cq, struct fabctx_req *req, unsigned flags)
{
    struct fabctx_private_queue *queue = (struct fabctx_private_queue *)cq;
    struct fabctx_private_record *record;
    struct fabctx_private_link *last;
    if (__builtin_expect(!cq || !req || flags > FABCTX_ARM_RECV, 0))
        return fabctx_arm(cq, req, flags);
    record = (struct fabctx_private_record *)req->internal;
    if (__builtin_expect(record->state != queue->gate, 0))
        return fabctx_arm(cq, req, flags);
    record->state = 0x6b000008 + flags;
    record->owner = cq;
    record->link.prev = last = queue->flight.prev;
    last->next = &record->link;
    record->link.next = &queue->flight;
    queue->flight.prev = &record->link;
    return req;
}

#define fabctx_arm(...) fabctx_private_arm(__VA_ARGS__)

/**
 * Like fabctx_arm, and name the endpoint, so that a time-out can cancel the receive.
 *
 * Ownership: as fabctx_arm. Once the endpoint is closed, release the queue without polling it.
 * Threads: as fabctx_arm. If another thread polls, make the fi_* call before the time-out passes.
 * Errors: as fabctx_arm.
 */
FABCTX_API void *fabctx_arm_on(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req,
                               unsigned flags);

/**
 * Like fabctx_arm_on with FABCTX_ARM_MULTI, and name the buffer.
 *
 * Prefer it for every multi-receive. Before libfabric 2.0, rxm announces the release of a buffer
 * while large messages are still landing in it. Knowing the buffer, fabctx completes the record
 * exactly when the last one is in. Not knowing it, fabctx has to wait for 200 ms of silence, and
 * a sender that stalls for longer defeats that.
 *
 * Ownership: as fabctx_arm_on. The buffer is not read.
 * Threads: as fabctx_arm.
 * Errors: as fabctx_arm.
 */
FABCTX_API void *fabctx_arm_multi(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req,
                                  void *buf, size_t len);

/**
 * Take back a record whose fi_* call failed. No callback runs, and its time-out stays set.
 *
 * Ownership: the record is the caller's again.
 * Threads: as fabctx_arm.
 * Errors: none. A record that is not armed on this queue is left alone.
 */
FABCTX_API void fabctx_disarm(struct fabctx_cq *cq, struct fabctx_req *req);

/**
 * Read at most `max` entries, run their callbacks, and advance time-outs.
 *
 * Returns the number of callbacks run. The last entry of a multi-receive can run two. With `max`
 * 0, or from a callback, it drives the provider and runs none.
 *
 * Ownership: each record returns to the caller in its `complete`.
 * Threads: as fabctx_arm. One thread runs callbacks at a time; the others get 0.
 * Errors: -EINVAL; -EIO if the queue cannot be read; -EFAULT, once the rest of the entries have
 * been dispatched, if one had a context that is not a record armed on this queue. A record that is
 * in flight elsewhere is left as it is, and comes back when its own queue is released.
 */
FABCTX_API int fabctx_cq_poll(struct fabctx_cq *cq, int max);

/**
 * Run the callbacks of `count` entries that the caller read itself, in the queue's format.
 *
 * `sources` is the array that fi_cq_readfrom filled, or NULL. Call this on every turn of the
 * loop, with `count` 0 if nothing was read: it also advances time-outs, and delivers entries that
 * a cancel had to read. Hand over all entries that were read before cancelling anything, and in
 * one call if a time-out might cancel. Returns the number of callbacks run.
 *
 * Ownership: the arrays stay the caller's.
 * Threads: as fabctx_cq_poll. Entries given from a callback, or while another thread runs
 * callbacks, are copied and delivered by a later call.
 * Errors: -EINVAL, also for several entries of a format that the options did not name; -ENOMEM;
 * -EFAULT as for fabctx_cq_poll.
 */
FABCTX_API int fabctx_cq_dispatch(struct fabctx_cq *cq, const void *entries, size_t count,
                                  const fi_addr_t *sources);

/**
 * Like fabctx_cq_dispatch, for one entry from fi_cq_readerr.
 *
 * Ownership: the entry stays the caller's.
 * Threads: as fabctx_cq_dispatch.
 * Errors: as fabctx_cq_dispatch.
 */
FABCTX_API int fabctx_cq_dispatch_error(struct fabctx_cq *cq, const struct fi_cq_err_entry *entry);

/**
 * Ask the provider to cancel a receive. Use it in place of fi_cancel, which on psm2 can cancel
 * another receive if this one has just finished.
 *
 * Zero does not mean cancelled: `complete` tells, with -ECANCELED or with the message.
 *
 * Ownership: the record stays in flight until `complete`.
 * Threads: as fabctx_arm.
 * Errors: -EALREADY on an idle record; -EINVAL if it is armed on another queue; -EOPNOTSUPP for
 * a transmit, or if the provider cannot cancel; -EAGAIN if a message is landing in the
 * multi-receive buffer: poll, then try again.
 */
FABCTX_API int fabctx_cq_cancel(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req);

/**
 * Complete every record that is left with -ECANCELED, and stop dispatching.
 *
 * Close the queue's endpoints first, so that the provider has let go of the records. The queue is
 * not read again; close it afterwards.
 *
 * Ownership: `cq` is freed, and all records return to the caller.
 * Threads: no other thread may start a call on `cq` once this has begun.
 * Errors: -EDEADLK from a callback, and nothing is done. The error of writing the trace, after
 * the release. NULL gives 0.
 */
FABCTX_API int fabctx_cq_release(struct fabctx_cq *cq);

#ifdef __cplusplus
}
#endif

#endif
