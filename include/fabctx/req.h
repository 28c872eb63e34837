/* This header declares requests, their callbacks, and the events that the callbacks receive. */
#ifndef FABCTX_REQ_H
#define FABCTX_REQ_H

#include <fabctx/base.h>
#include <rdma/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fabctx_req;

/** The bits of `valid` in struct fabctx_event. */
enum {
    /** The event's `len` is set. */
    FABCTX_EV_LEN = 1,
    /** The event's `tag` is set. */
    FABCTX_EV_TAG = 2,
    /** The event's `data` is set. */
    FABCTX_EV_DATA = 4,
    /** The event's `source` is set. */
    FABCTX_EV_SOURCE = 8
};

/**
 * The result of an operation, as its callback receives it.
 *
 * The event lasts until the callback returns. Its `status` is 0 for success, or one of these:
 *   -ECANCELED: The operation was cancelled, or its endpoint was closed or its queue released.
 *   -ETIMEDOUT: The request's time-out cancelled the operation.
 *   -EMSGSIZE: The message was longer than the receive buffer, and was truncated.
 *   -ECONNRESET: The peer failed or was removed.
 *   -ENOMSG: An FI_PEEK on an adopted queue found no message.
 *   -EACCES: The peer has released the memory that a one-sided operation addressed.
 *   -EIO: The provider or the GPU reported another failure.
 *
 * The fields are:
 */
struct fabctx_event {
    /** Zero on success, or a negative errno. */
    int status;
    /** Which fields are set: FABCTX_EV_LEN, FABCTX_EV_TAG, FABCTX_EV_DATA and FABCTX_EV_SOURCE. */
    uint32_t valid;
    /**
     * The number of bytes that were received into the buffer, or sent from it. An adopted queue
     * does not set it for a transmit.
     */
    size_t len;
    /**
     * On an endpoint, the buffer that was posted; do not use it after fabctx_sendv or fabctx_recvv.
     * On an adopted queue, the `buf` of the provider's entry, which locates a message in a
     * multi-receive buffer.
     */
    void *buf;
    /** On an adopted queue, the remote completion data that came with the message. */
    uint64_t data;
    /** The tag of the message that was received. */
    uint64_t tag;
    /** The sender of the message. On an adopted queue, this is an fi_addr_t. */
    fabctx_peer source;
    /**
     * On an adopted queue, the provider's own entry: in the queue's format if `status` is 0, and
     * otherwise a struct fi_cq_err_entry. FI_EADDRNOTAVAIL is the exception. It is an error entry,
     * but its `status` is 0 because the data arrived and only the sender is unknown. The pointer is
     * NULL on an endpoint, and when there is no entry, as at release.
     */
    const void *native;
    /** Reserved for later releases. */
    uint64_t reserved;
};

/**
 * The callbacks of a request.
 *
 * Any number of requests can share one such struct. It and its name must outlive the endpoint or
 * queue on which they are posted.
 */
struct fabctx_req_ops {
    /** The name under which dumps and traces show the request. It may be NULL. */
    const char *name;
    /**
     * Runs exactly once for each successful post, after any other callback. From its start the
     * request is yours again, to free or to post anew. It is required.
     */
    void (*complete)(struct fabctx_req *, const struct fabctx_event *);
    /** Runs for each message of a multi-receive, which requires it. Otherwise it may be NULL. */
    void (*partial)(struct fabctx_req *, const struct fabctx_event *);
    /**
     * Runs at most once for each post, if the time-out has passed or the peer is gone, but the
     * provider still holds the request. The request stays in flight, and `complete` follows, at
     * close at the latest. It may be NULL.
     */
    void (*overdue)(struct fabctx_req *);
    /** Reserved for later releases. Leave it zero. */
    void *reserved[4];
};

/**
 * A request, which holds the state of one operation.
 *
 * A request takes 128 bytes. Embed it anywhere in an object of your own, which may be on the stack,
 * and call fabctx_req_init. In a callback, fabctx_container_of leads back to that object.
 *
 * A request is in flight from a successful post until its `complete` starts, and is idle otherwise.
 * While it is in flight, do not move, write or free it. A copy of an idle request is an idle
 * request too, and needs nothing of `context`.
 */
struct fabctx_req {
    /** The 64 bytes in which the provider may keep state while the request is in flight. */
    struct fi_context2 context;
    /** The request's callbacks. You may change them while the request is idle. */
    const struct fabctx_req_ops *ops;
    /** Private to the library. */
    uint64_t internal[7];
};

/** Return a pointer to the object of `type` whose field `member` is at `ptr`. */
#define fabctx_container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))

/**
 * Initialise a request, and give it its callbacks.
 *
 * Once is enough, because a request is idle again when its `complete` starts. Never call it on a
 * request in flight. It does not write `context`.
 *
 * Ownership: The request keeps the pointer `ops`.
 * Threads: Any thread may call it, on a request that no other thread is using.
 * Errors: It reports none. If `ops` or its `complete` is NULL, each post of the request fails with
 * -EINVAL.
 */
FABCTX_API void fabctx_req_init(struct fabctx_req *req, const struct fabctx_req_ops *ops);

/**
 * Return 1 if a request is in flight, and 0 if it is idle.
 *
 * Threads: Any thread may call it, but not while another thread may be completing the request.
 * Errors: It cannot fail. It returns 0 for NULL, and for a request that was not initialised.
 */
FABCTX_API int fabctx_req_in_flight(const struct fabctx_req *req);

/**
 * Set a time-out for the next successful post of a request.
 *
 * The time runs from the post, in milliseconds. A negative `timeout_ms` clears the time-out. When
 * the time has passed, progress cancels the operation if it can, and the request completes with
 * -ETIMEDOUT. If the provider does not give the request back, `overdue` runs, and the request
 * completes later with its own status.
 *
 * Threads: Any thread may call it, on a request that no other thread is using.
 * Errors:
 *   -EBUSY: The request is in flight.
 *   -EINVAL: The request was not initialised.
 */
FABCTX_API int fabctx_req_timeout(struct fabctx_req *req, int timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
