/* The library's view of a struct fabctx_req. */
#ifndef FCX_RECORD_H
#define FCX_RECORD_H

#include "core/list.h"

#include <fabctx/req.h>

/* A record's whole condition is one word, so that a hot path admits it with one comparison and
 * leaves every special case, misuse included, to a slow path. */
enum {
    FCX_SEND = 0, /* these two equal the flags of fabctx_arm */
    FCX_RECV = 1,
    FCX_MULTI = 2,
    FCX_PUT = 3,
    FCX_GET = 4,
    FCX_ATOMIC = 5,
    FCX_FLUSH = 6,
    FCX_KIND_MASK = 7,

    FCX_IDLE = 0 << 3,
    FCX_AT_PROVIDER = 1 << 3,
    FCX_IN_BACKLOG = 2 << 3,
    FCX_HELD = 3 << 3,  /* a layer of ours works on it */
    FCX_READY = 4 << 3, /* finished; its callback is due */
    FCX_PHASE_MASK = 7 << 3,

    FCX_TIMED = 1 << 6,       /* idle, with a time-out in `len` */
    FCX_HAS_SIDE = 1 << 7,    /* `side` is set, not `owner` */
    FCX_CAREFUL = 1 << 8,     /* must complete on the slow path */
    FCX_INTERNAL = 1 << 9,    /* ours: its callback runs under the lock, and is not counted */
    FCX_CANCELLING = 1 << 10, /* the provider has been asked */
    FCX_TIMED_OUT = 1 << 11,
    FCX_PEER_LOST = 1 << 12,
    FCX_FINISHED = 1 << 13, /* adopted queues: the provider's last entry has been read */
    FCX_OVERDUE = 1 << 14,
    FCX_BEGUN = 1 << 15, /* adopted queues: a `partial` has run */
    FCX_DISPENSABLE =
        FCX_BEGUN, /* endpoints, and only our own records: close does not wait for it */

    FCX_STATUS_SHIFT = 16, /* the errno of a ready record */
    FCX_STATUS_MASK = 0xff << FCX_STATUS_SHIFT,

    FCX_COOKIE = 0x6b << 24,
    FCX_COOKIE_MASK = 0x7f << 24,

    FCX_PLAIN_IDLE = FCX_COOKIE | FCX_IDLE,
    FCX_PLAIN_POSTED = FCX_COOKIE | FCX_AT_PROVIDER,
    FCX_PLAIN_READY = FCX_COOKIE | FCX_READY
};

/* Among an endpoint's `counted_receives`. It does not fit an enum. */
#define FCX_COUNTED (UINT32_C(1) << 31)

/* A gate holds FCX_PLAIN_IDLE while its hot path is open, and else this, which no record has. */
#define FCX_GATE_SHUT (FCX_COOKIE | FCX_PHASE_MASK)

#define FCX_NO_PEER UINT32_MAX

struct __attribute__((may_alias)) fcx_record {
    struct fi_context2 context;
    const struct fabctx_req_ops *ops;
    struct fcx_link link;
    union {
        struct fcx_dispatcher *owner;
        struct fcx_side *side;
    };
    /* Endpoints only. Once a receive is ready, `len` and `tag` are the message's. */
    size_t len;
    void *buf;
    uint64_t tag;
    uint32_t peer;

    uint32_t state;
};

_Static_assert(sizeof(struct fcx_record) == sizeof(struct fabctx_req) &&
                   sizeof(struct fabctx_req) == 128,
               "the size of a record is part of the ABI");

static inline struct fcx_record *fcx_record_of(struct fabctx_req *req)
{
    return (struct fcx_record *)req;
}

static inline struct fabctx_req *fcx_req_of(struct fcx_record *record)
{
    return (struct fabctx_req *)record;
}

static inline struct fcx_record *fcx_record_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_record, link);
}

static inline uint32_t fcx_kind(const struct fcx_record *record)
{
    return record->state & FCX_KIND_MASK;
}

static inline uint32_t fcx_phase(const struct fcx_record *record)
{
    return record->state & FCX_PHASE_MASK;
}

static inline void fcx_set_phase(struct fcx_record *record, uint32_t phase)
{
    record->state = (record->state & ~(uint32_t)FCX_PHASE_MASK) | phase;
}

static inline bool fcx_initialised(const struct fcx_record *record)
{
    return (record->state & FCX_COOKIE_MASK) == FCX_COOKIE;
}

static inline bool fcx_in_flight(const struct fcx_record *record)
{
    return fcx_initialised(record) && fcx_phase(record) != FCX_IDLE;
}

/* Both give 0 or a described error, naming `call`. */
int fcx_require_initialised(const char *call, struct fabctx_req *req);
int fcx_require_idle(const char *call, struct fabctx_req *req);

const char *fcx_record_name(const struct fcx_record *record);
const char *fcx_kind_name(uint32_t state);

#endif
