/*
 * This header declares adopted queues. You keep your own libfabric endpoint and completion queue
 * and make the fi_* calls, and fabctx turns the queue's entries into callbacks.
 */
#ifndef FABCTX_CQ_H
#define FABCTX_CQ_H

#include <fabctx/req.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The options of fabctx_cq_adopt. */
struct fabctx_cq_opts {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /**
     * The fi_info with which the domain was opened. It is required, because it tells fabctx which
     * provider's defects to work around.
     */
    const struct fi_info *info;
    /**
     * The format with which the queue was opened. By default it is unknown, so entries are read one
     * at a time, and an event of success carries no length, tag or data.
     */
    enum fi_cq_format format;
    /**
     * Any of FABCTX_THREADS, FABCTX_SLEEP and FABCTX_SOURCE; none by default. FABCTX_SOURCE
     * requires FI_SOURCE in the capabilities of `info`.
     */
    uint64_t features;
    /** The callback for entries whose context is NULL. By default they are only counted. */
    void (*unowned)(void *arg, const struct fabctx_event *);
    /** The first argument of `unowned`. */
    void *arg;
    /**
     * The queue's fid_fabric, which FABCTX_SLEEP needs to sleep on the file descriptor of an
     * FI_WAIT_FD queue. Without it, waits poll between short sleeps.
     */
    struct fid_fabric *fabric;
    /** The file to which a trace is written at release, as in struct fabctx_ep_opts. */
    const char *trace_path;
    /** The number of events that the trace keeps, as in struct fabctx_ep_opts. */
    size_t trace_events;
};

/** The flags of fabctx_arm, which say what the request is for. Zero means a transmit. */
enum {
    /** The operation is a receive, a peek or a claim, and so can be cancelled. */
    FABCTX_ARM_RECV = 1,
    /** The operation is a receive with FI_MULTI_RECV. */
    FABCTX_ARM_MULTI = 2
};

/**
 * Add FI_CONTEXT and FI_CONTEXT2, the modes that requests satisfy, to libfabric hints.
 *
 * Call it before you pass the hints to fi_getinfo. Without these modes, asking for "psm2" selects
 * the much slower "psm2;ofi_rxd".
 *
 * Threads: Any thread may call it at any time.
 * Errors: It cannot fail. It ignores NULL.
 */
FABCTX_API void fabctx_hints(struct fi_info *hints);

/**
 * Adopt a libfabric completion queue, and store the handle in `*cq`.
 *
 * From now on, every context that reaches the queue must be NULL or come from fabctx_arm. Use NULL
 * for operations that generate no completion, and as the context of the libfabric endpoint itself.
 * If transmits and receives have separate queues, adopt each, and arm a request on the one that
 * will get its entry.
 *
 * Ownership: The libfabric queue remains yours, and must stay open until fabctx_cq_release. The
 * options are copied, but their `fabric` and `arg` must last as long.
 * Threads: Any thread may call it at any time. FABCTX_THREADS protects only fabctx's state, so the
 * provider must itself allow your concurrent fi_* calls, as it does with FI_THREAD_SAFE.
 * Errors:
 *   -EINVAL: An option is wrong, or `info` is missing.
 *   -EMFILE: The process has no file descriptor left.
 *   Any errno of creating the trace file.
 */
FABCTX_API int fabctx_cq_adopt(struct fid_cq *queue, const struct fabctx_cq_opts *opts,
                               struct fabctx_cq **cq);

/**
 * Put a request in flight, and return the context to pass to one fi_* call.
 *
 * `flags` is 0 for a transmit, FABCTX_ARM_RECV or FABCTX_ARM_MULTI. If the fi_* call fails, take
 * the request back with fabctx_disarm.
 *
 * Arming does not write `context`, so a request that has completed a peek with FI_CLAIM can be
 * armed again for the claim. A time-out on a request that is armed by this call can only run
 * `overdue`. Use fabctx_arm_on to let it cancel the operation.
 *
 * Ownership: The request belongs to the library until its `complete` starts, or until
 * fabctx_disarm.
 * Errors: On failure it returns NULL and sets `errno`, and fabctx_last_error gives the cause:
 *   `EBUSY`: The request is already in flight.
 *   `ESHUTDOWN`: The queue is being released.
 *   `EINVAL`: The request was not initialised, or the flags are unknown. Or this is a
 *     multi-receive, and the request has no `partial`, or the queue's format says too little.
 *   `ENOMEM`: Memory ran out.
 */
FABCTX_API void *fabctx_arm(struct fabctx_cq *cq, struct fabctx_req *req, unsigned flags);

/*
 * What follows is private: the common case of fabctx_arm, compiled into the caller. It runs only
 * while the queue's `gate` equals the request's `state`. A later library can therefore change this
 * layout by making the two always differ, and old programs then make the call.
 */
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
 * Arm a request and name its libfabric endpoint, so that a time-out can cancel the receive.
 *
 * In all else it is the same as fabctx_arm.
 *
 * Ownership: The request keeps the pointer `ep`. Once you have closed that endpoint, release the
 * queue without polling it again.
 * Threads: If another thread polls the queue, make the fi_* call before the time-out passes.
 * Errors: It fails as fabctx_arm does.
 */
FABCTX_API void *fabctx_arm_on(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req,
                               unsigned flags);

/**
 * Arm a request for a multi-receive into the `len` bytes at `buf`.
 *
 * It is fabctx_arm_on with FABCTX_ARM_MULTI, and is the better choice for every multi-receive. Each
 * message goes to `partial`, and `complete` follows the last one.
 *
 * Before libfabric 2.0, rxm announces the release of a buffer while large messages are still
 * arriving in it. If fabctx knows the buffer, it completes the request exactly when the last one
 * has arrived. Otherwise it has to wait for a pause in the traffic, and can complete the request
 * too early if a sender stalls; see providers.md.
 *
 * Ownership: The rules of fabctx_arm_on apply. fabctx does not read or write the buffer.
 * Errors: It fails as fabctx_arm does.
 */
FABCTX_API void *fabctx_arm_multi(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req,
                                  void *buf, size_t len);

/**
 * Take back a request whose fi_* call failed.
 *
 * No callback runs, and a time-out stays set for the next attempt.
 *
 * Ownership: The request is idle, and yours again.
 * Errors: It cannot fail. It ignores a request that is not armed on this queue.
 */
FABCTX_API void fabctx_disarm(struct fabctx_cq *cq, struct fabctx_req *req);

/**
 * Read at most `max` entries from the queue, run their callbacks, and advance the time-outs.
 *
 * It returns the number of callbacks that ran. That can exceed `max`, because time-outs run
 * callbacks too, and the last entry of a multi-receive can run two. If `max` is 0, or inside a
 * callback, it drives the provider but runs no callback.
 *
 * Threads: With FABCTX_THREADS, it returns 0 if another thread has made the progress or is running
 * callbacks. While others are busy, it first waits for up to some tens of microseconds.
 * Errors:
 *   -EIO: The queue could not be read.
 *   -EFAULT: The context of an entry was not a request that is armed on this queue. The other
 *     entries have been dispatched. If that request is in flight on another queue, it completes
 *     when that queue is released.
 */
FABCTX_API int fabctx_cq_poll(struct fabctx_cq *cq, int max);

/**
 * Run the callbacks of `count` entries that you read from the queue yourself.
 *
 * The entries are in the queue's format. `sources` is the array that fi_cq_readfrom filled, or
 * NULL. It returns the number of callbacks that ran.
 *
 * Call it on every turn of your loop, with a `count` of 0 if you read nothing, because it also
 * advances the time-outs and delivers entries that a cancel had to read. Before you cancel
 * anything, pass it all the entries that you have read. If a time-out could cancel a receive, pass
 * them in one call.
 *
 * Threads: Inside a callback, or while another thread is running callbacks, it copies the entries,
 * and a later call delivers them.
 * Errors:
 *   -EINVAL: `count` is above 1, but the options did not name the queue's `format`.
 *   -EFAULT: An entry had a wrong context, as described for fabctx_cq_poll.
 */
FABCTX_API int fabctx_cq_dispatch(struct fabctx_cq *cq, const void *entries, size_t count,
                                  const fi_addr_t *sources);

/**
 * Run the callback of one error entry that you read with fi_cq_readerr.
 *
 * In all else it is the same as fabctx_cq_dispatch.
 *
 * Errors: It fails as fabctx_cq_dispatch does.
 */
FABCTX_API int fabctx_cq_dispatch_error(struct fabctx_cq *cq, const struct fi_cq_err_entry *entry);

/**
 * Ask the provider to cancel a receive that was posted on the libfabric endpoint `ep`.
 *
 * Use it instead of fi_cancel, which on psm2 can cancel a different receive if this one has just
 * finished. Success does not mean that the receive was cancelled. Its `complete` reports either
 * -ECANCELED or the message.
 *
 * Ownership: The request stays in flight until its `complete` starts.
 * Errors:
 *   -EALREADY: The request is idle.
 *   -EINVAL: The request is armed on another queue.
 *   -EOPNOTSUPP: The request is armed for a transmit, or the provider cannot cancel it.
 *   -EAGAIN: A message is arriving in the multi-receive buffer. Poll, and then try again.
 *   -EIO: The queue could not be read.
 */
FABCTX_API int fabctx_cq_cancel(struct fabctx_cq *cq, struct fid_ep *ep, struct fabctx_req *req);

/**
 * Complete every remaining request with -ECANCELED, and free the adopted queue.
 *
 * Close the libfabric endpoints first, so that the provider no longer uses the requests, and close
 * the libfabric queue afterwards. The call does not read that queue, but it does deliver entries
 * that fabctx had already read. It ignores NULL.
 *
 * Ownership: `cq` is freed unless the result is -EDEADLK, and all its requests are yours again.
 * Threads: Once it has begun, no other thread may start a call on `cq`.
 * Errors:
 *   -EDEADLK: It was called inside a callback, and has done nothing.
 *   Any errno of writing the trace. The queue has been released all the same.
 */
FABCTX_API int fabctx_cq_release(struct fabctx_cq *cq);

#ifdef __cplusplus
}
#endif

#endif
