/* An adopted completion queue. The caller owns the libfabric objects and makes the fi_* calls. The
 * queue owns the armed records, which stay AT_PROVIDER until they complete, and the stash.
 *
 * The stash holds entries that were read before their callbacks could run, as when a cancel has to
 * empty the provider's queue. Callbacks run in the order of the entries, so while the stash is not
 * empty, newer entries join it.
 *
 * Functions here expect the lock to be held. */
#ifndef FCX_ADOPT_QUEUE_H
#define FCX_ADOPT_QUEUE_H

#include "core/dispatcher.h"

#include <fabctx/cq.h>

#define FCX_QUEUE_BATCH 64
#define FCX_ERROR_DATA_MAX 256

/* The four formats and the error entry begin alike, each a prefix of the next. */
union fcx_cq_entry {
    struct fi_cq_tagged_entry tagged;
    struct fi_cq_err_entry error;
    /* A newer library's error entry is longer, and the caller may have asked for its API. */
    char room[sizeof(struct fi_cq_err_entry) + 64];
};

struct fcx_stashed {
    struct fcx_link link;
    union fcx_cq_entry entry;
    fi_addr_t source;
    bool failed;
    char error_data[FCX_ERROR_DATA_MAX];
};

/* How much of a multi-receive buffer the messages so far cover. It is kept for providers that
 * release a buffer while messages are still arriving in it. */
struct fcx_coverage {
    uintptr_t base, limit; /* the buffer, or 0 if the caller did not name it */
    uintptr_t low, high;   /* the span of the messages so far */
    size_t bytes;          /* the sum of their lengths */
    bool released;         /* by the provider */
    bool quiet_period;     /* the timer waits for late messages, not for the time-out */
    bool saw_last;         /* `high` is final */
    bool uncertain;        /* some message's extent is unknown */
    int status;
};

struct fcx_queue_ext {
    struct fcx_op_ext core;
    struct fid_ep *ep;
    struct fcx_coverage coverage;
};

struct fabctx_cq {
    struct fcx_dispatcher core; /* first, so that the one pointer serves as both */
    struct fid_cq *fid;
    void (*deliver_batch)(struct fabctx_cq *, const char *entries, size_t count);
    /* Reused events, of which the fast path rewrites only the fields that change. */
    struct fabctx_event sent, received;
    uint64_t received_flags;
    /* Entries that have been read, and whose callbacks have not started, lie between these. */
    const char *current, *batch_end;
    size_t entry_size;
    size_t read_limit; /* 1 if the true size of an entry is unknown */
    enum fi_cq_format format;
    unsigned quirks;
    bool wants_source;
    struct fid_fabric *fabric;
    void (*unowned)(void *arg, const struct fabctx_event *);
    void *arg;
    struct fcx_link stash;
    struct fcx_pool stash_pool;
    char provider[64];
    struct fi_cq_tagged_entry batch[FCX_QUEUE_BATCH];
    fi_addr_t sources[FCX_QUEUE_BATCH];
};

static inline struct fabctx_cq *fcx_queue_of(struct fcx_dispatcher *d)
{
    return (struct fabctx_cq *)d;
}

static inline struct fcx_queue_ext *fcx_queue_ext(const struct fcx_record *record)
{
    return (struct fcx_queue_ext *)record->ext;
}

/* deliver.c */
void fcx_queue_choose_delivery(struct fabctx_cq *cq, bool threads);
void fcx_queue_deliver(struct fabctx_cq *cq, const void *entry, fi_addr_t source);
void fcx_queue_deliver_error(struct fabctx_cq *cq, const struct fi_cq_err_entry *entry);

/* multi.c */
/* Whether an entry with these flags and status is the provider's release of the buffer. */
bool fcx_multi_releases(const struct fabctx_cq *cq, const struct fcx_record *record, uint64_t flags,
                        int status);
void fcx_multi_deliver(struct fabctx_cq *cq, struct fcx_record *record, uint64_t flags,
                       struct fabctx_event *event);
/* No further message has come for a released buffer, so it can complete. */
void fcx_multi_end_quiet_period(struct fabctx_cq *cq, struct fcx_record *record);

/* stash.c */
/* Both give the number read, 0 if there is none, or a described error; the first can also give
 * -FI_EAVAIL. `sources` is filled if the queue wants them. */
int fcx_queue_read(struct fabctx_cq *cq, void *entries, fi_addr_t *sources, size_t count);
int fcx_queue_stash_error(struct fabctx_cq *cq);
int fcx_queue_stash(struct fabctx_cq *cq, const void *entry, fi_addr_t source, bool failed);
/* Reads the queue until it is empty, and marks the records that have finished. */
int fcx_queue_drain_cq(struct fabctx_cq *cq);
/* Returns how many it delivered. */
size_t fcx_queue_deliver_stash(struct fabctx_cq *cq, size_t max);

/* poll.c */
int fcx_queue_progress(struct fcx_dispatcher *d);

/* cancel.c */
void fcx_queue_expire(struct fcx_dispatcher *d, struct fcx_record *record);

#endif
