/* Records: the state of one operation, embedded in the caller's object. */
#ifndef FABCTX_REQ_H
#define FABCTX_REQ_H

#include <fabctx/base.h>
#include <rdma/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fabctx_req;

/** Which fields of an event are set. */
enum {
    FABCTX_EV_LEN = 1,
    FABCTX_EV_TAG = 2,
    FABCTX_EV_DATA = 4,
    FABCTX_EV_SOURCE = 8
};

/** What a callback learns. It lasts until the callback returns. */
struct fabctx_event {
    /* 0, -ECANCELED, -ETIMEDOUT, -EMSGSIZE (truncated), -ECONNRESET (the peer failed or was
     * removed), -ENOMSG (a peek found nothing), -EACCES (the peer released the memory) or -EIO. */
    int status;
    uint32_t valid; /* FABCTX_EV_*: which fields below are set */
    size_t len;     /* bytes placed in the buffer, or sent from it */
    void *buf;      /* endpoints: the posted buffer; adopted queues: the entry's `buf` */
    uint64_t data;
    uint64_t tag;
    fabctx_peer source; /* adopted queues: an fi_addr_t */
    /* Adopted queues: the provider's entry if status is 0, else its struct fi_cq_err_entry.
     * FI_EADDRNOTAVAIL is an error entry with status 0 and no source, since the data did land.
     * NULL when the provider gave none, as at release. */
    const void *native;
    uint64_t reserved;
};

/** The vtable of a record. It and its name must outlive the queue or endpoint. */
struct fabctx_req_ops {
    const char *name; /* for dumps and traces; may be NULL */
    /* Runs once, last. From here on the record is the caller's, to free or to post again. */
    void (*complete)(struct fabctx_req *, const struct fabctx_event *);
    /* Runs for each message of a multi-receive. */
    void (*partial)(struct fabctx_req *, const struct fabctx_event *);
    /* Runs at most once, when the time-out has passed or the peer is gone but the provider still
     * holds the record. `complete` follows, at close at the latest. May be NULL. */
    void (*overdue)(struct fabctx_req *);
    void *reserved[4];
};

/** A record: 128 bytes, at any offset in the caller's object, the stack included. */
struct fabctx_req {
    struct fi_context2 context;       /* the provider's */
    const struct fabctx_req_ops *ops; /* may be changed while the record is idle */
    uint64_t internal[7];             /* the library's */
};

/** The object of `type` whose field `member` is at `ptr`. */
#define fabctx_container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))

/**
 * Make a record idle and give it its vtable.
 *
 * Call it once: a record is idle again when `complete` starts. It never writes `context`. Do not
 * call it on a record in flight.
 *
 * Ownership: the record stays the caller's. From a post until `complete` it must not be moved,
 * written or freed.
 * Threads: any, for a record that no other thread is using.
 * Errors: none here. If `ops` or its `complete` is NULL, every post of the record gives -EINVAL.
 */
FABCTX_API void fabctx_req_init(struct fabctx_req *req, const struct fabctx_req_ops *ops);

/**
 * Whether a record is in flight: 1 from an accepted post until its `complete` starts, else 0.
 *
 * Ownership: unchanged.
 * Threads: not while another thread may be completing the record.
 * Errors: 0 for NULL, or for a record that was not initialised.
 */
FABCTX_API int fabctx_req_in_flight(const struct fabctx_req *req);

/**
 * Set a time-out for the record's next post.
 *
 * The time runs from the post, in steps of 1 ms, and a negative value clears it. When it has
 * passed, progress cancels what can be cancelled and completes it with -ETIMEDOUT. Work that the
 * provider does not give back is reported once through `overdue`, and keeps its own status.
 *
 * Ownership: unchanged.
 * Threads: any, for a record that no other thread is using.
 * Errors: -EBUSY if the record is in flight; -EINVAL if it was not initialised.
 */
FABCTX_API int fabctx_req_timeout(struct fabctx_req *req, int timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
