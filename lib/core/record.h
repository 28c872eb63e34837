/* A record is the library's view of a caller's struct fabctx_req. This header owns its `state`
 * word: nothing else writes it, except the copies of fabctx_arm that are inlined into programs.
 *
 * The word holds the kind, the phase and every special case, so that a fast path accepts a record
 * with one comparison and leaves all else, misuse included, to a slow path.
 *
 *     phase        meaning                               list            next phases
 *     IDLE         the caller's                          none            AT_PROVIDER, HELD, READY
 *     AT_PROVIDER  being posted, or the provider has it  flight          any
 *     IN_BACKLOG   the provider had no room for it       flight          AT_PROVIDER, READY
 *     HELD         a layer is working on it              flight          any but HELD
 *     READY        finished; `complete` is due           ready           IDLE, AT_PROVIDER, HELD
 *
 * The lists are the dispatcher's. Records with FCX_INTERNAL are on `internal` instead of `flight`
 * unless they are held. A READY record goes back only when a layer continues it with another step,
 * or when the provider refuses an inject. Test builds assert each transition. */
#ifndef FCX_RECORD_H
#define FCX_RECORD_H

#include "core/compiler.h"
#include "core/list.h"

#include <fabctx/req.h>

#include <errno.h>

enum {
    FCX_SEND = 0, /* these two equal the flags of fabctx_arm */
    FCX_RECV = 1,
    FCX_MULTI = 2,
    FCX_PUT = 3,
    FCX_GET = 4,
    FCX_ATOMIC = 5,
    FCX_FLUSH = 6,
    FCX_KIND_MASK = 7,

    FCX_PHASE_SHIFT = 3,
    FCX_IDLE = 0 << FCX_PHASE_SHIFT,
    FCX_AT_PROVIDER = 1 << FCX_PHASE_SHIFT,
    FCX_IN_BACKLOG = 2 << FCX_PHASE_SHIFT,
    FCX_HELD = 3 << FCX_PHASE_SHIFT,
    FCX_READY = 4 << FCX_PHASE_SHIFT,
    FCX_PHASE_MASK = 7 << FCX_PHASE_SHIFT,

    FCX_TIMED = 1 << 6, /* idle, and `len` holds the time-out of the next post in milliseconds */

    /* These exist only in flight. */
    FCX_HAS_EXT = 1 << 7,         /* the union holds `ext`, not `owner` */
    FCX_SLOW_COMPLETION = 1 << 8, /* keeps its completion off the fast path */
    FCX_INTERNAL = 1 << 9,        /* the library's own: `complete` runs under the lock, uncounted */
    FCX_CANCELLING = 1 << 10,     /* a cancel has been requested */
    FCX_TIMED_OUT = 1 << 11,      /* -ECANCELED is to be reported as -ETIMEDOUT */
    FCX_PEER_LOST = 1 << 12,      /* and as -ECONNRESET; it holds a reference to its peer */
    FCX_FINISHED = 1 << 13,    /* adopted queues: the provider's last entry for it has been read */
    FCX_OVERDUE = 1 << 14,     /* `overdue` has been reported */
    FCX_PARTIAL_RAN = 1 << 15, /* adopted queues: `partial` has run at least once */
    FCX_NOT_DRAINED = 1 << 16, /* internal records that close does not wait for */

    /* Endpoints use the bits of adopted queues for these. */
    FCX_QUEUED = FCX_FINISHED, /* HELD only until its peer has room, so it counts as backlogged */
    /* Its other end relies on it, so only the loss of its peer cancels it. A receive has matched,
     * and `peer` is the sender. */
    FCX_COMMITTED = FCX_PARTIAL_RAN,

    FCX_STATUS_SHIFT = 17, /* the errno with which it last became READY */
    FCX_STATUS_MASK = 0x7f << FCX_STATUS_SHIFT,

    /* Tells an initialised record from arbitrary memory. */
    FCX_COOKIE = 0x6b << 24,
    FCX_COOKIE_MASK = 0x7f << 24,

    FCX_NOT_FLAGS = FCX_KIND_MASK | FCX_PHASE_MASK | FCX_STATUS_MASK | FCX_COOKIE_MASK,

    /* "Plain" means that no special case applies. */
    FCX_PLAIN_IDLE = FCX_COOKIE | FCX_IDLE,
    FCX_PLAIN_POSTED = FCX_COOKIE | FCX_AT_PROVIDER,
    FCX_PLAIN_READY = FCX_COOKIE | FCX_READY,
    FCX_NO_STATE = FCX_COOKIE | FCX_PHASE_MASK /* no record ever has this one */
};

/* In flight: the matcher leaves its buffer to the mover of match/mover.h. Bit 31 does not fit an
 * enum. */
#define FCX_INDIRECT (UINT32_C(1) << 31)

_Static_assert((ECANCELED | ECONNRESET | ETIMEDOUT | EMSGSIZE | ENOMSG) <= FCX_STATUS_MASK >>
                   FCX_STATUS_SHIFT,
               "every status of an event must fit");

#define FCX_NO_PEER UINT32_MAX

struct __attribute__((may_alias)) fcx_record {
    struct fi_context2 context; /* the provider's; a layer may use it while the record is HELD */
    const struct fabctx_req_ops *ops;
    struct fcx_link link;
    union {
        struct fcx_dispatcher *owner;
        struct fcx_op_ext *ext;
    };
    /* The arguments, on endpoints only. Once a receive is READY, `len` and `tag` are those of the
     * message, and the tag includes the envelope. */
    size_t len;
    void *buf;
    uint64_t tag;
    uint32_t peer;

    uint32_t state;
};

_Static_assert(sizeof(struct fcx_record) == sizeof(struct fabctx_req) &&
                   sizeof(struct fabctx_req) == 128,
               "the size of a request is part of the ABI");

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

/* With threads, a record is often in another core's cache. The address need not be valid. */
FCX_INLINE void fcx_prefetch_record(uintptr_t address)
{
    for (size_t offset = 0; offset < sizeof(struct fcx_record); offset += FCX_CACHE_LINE)
        fcx_prefetch_to_write(address + offset);
}

/* ---- Reading the state ---- */

static inline uint32_t fcx_kind(const struct fcx_record *record)
{
    return record->state & FCX_KIND_MASK;
}

static inline uint32_t fcx_phase(const struct fcx_record *record)
{
    return record->state & FCX_PHASE_MASK;
}

static inline int fcx_status(const struct fcx_record *record)
{
    return -(int)((record->state & FCX_STATUS_MASK) >> FCX_STATUS_SHIFT);
}

/* The status that the caller is to see: a cancel is named after its cause. */
static inline int fcx_reported_status(const struct fcx_record *record, int status)
{
    if (status != -ECANCELED || !(record->state & (FCX_TIMED_OUT | FCX_PEER_LOST)))
        return status;
    return record->state & FCX_TIMED_OUT ? -ETIMEDOUT : -ECONNRESET;
}

static inline bool fcx_is_backlogged(const struct fcx_record *record)
{
    return fcx_phase(record) == FCX_IN_BACKLOG ||
           (fcx_phase(record) == FCX_HELD && record->state & FCX_QUEUED);
}

static inline bool fcx_initialised(const struct fcx_record *record)
{
    return (record->state & FCX_COOKIE_MASK) == FCX_COOKIE;
}

static inline bool fcx_in_flight(const struct fcx_record *record)
{
    return fcx_initialised(record) && fcx_phase(record) != FCX_IDLE;
}

/* Whether a fast path may post the request. */
FCX_INLINE bool fcx_plain_idle(struct fabctx_req *req)
{
    return fcx_likely(req) && fcx_likely(fcx_record_of(req)->state == FCX_PLAIN_IDLE);
}

/* Both give 0, or an error whose text names `call`. */
int fcx_require_initialised(const char *call, struct fabctx_req *req);
int fcx_require_idle(const char *call, struct fabctx_req *req);

const char *fcx_record_name(const struct fcx_record *record);
const char *fcx_kind_name(uint32_t state);

/* ---- Transitions ---- */

/* Whether the table above allows this transition. */
static inline bool fcx_may_enter(const struct fcx_record *record, uint32_t next)
{
    switch (fcx_initialised(record) ? fcx_phase(record) : FCX_PHASE_MASK) {
    case FCX_IDLE:
        return next != FCX_IDLE && next != FCX_IN_BACKLOG;
    case FCX_IN_BACKLOG:
        return next == FCX_AT_PROVIDER || next == FCX_READY;
    case FCX_AT_PROVIDER:
        return true;
    case FCX_HELD:
        return next != FCX_HELD;
    case FCX_READY:
        return next != FCX_READY && next != FCX_IN_BACKLOG;
    default:
        return false;
    }
}

/* From any contents. Without `usable`, every post refuses the record. */
static inline void fcx_record_init(struct fcx_record *record, bool usable)
{
    record->state = usable ? FCX_PLAIN_IDLE : 0;
}

/* Stays IDLE. A negative time-out is none. */
static inline void fcx_record_set_timeout(struct fcx_record *record, int timeout_ms)
{
    FCX_ASSERT(fcx_initialised(record) && fcx_phase(record) == FCX_IDLE);
    record->len = (size_t)timeout_ms;
    record->state = FCX_PLAIN_IDLE | (timeout_ms < 0 ? 0 : FCX_TIMED);
}

/* Leaves IDLE. `what` is the first phase, the kind and any flags. */
FCX_INLINE void fcx_record_start(struct fcx_record *record, uint32_t what, struct fcx_link *list)
{
    FCX_ASSERT(!fcx_in_flight(record) && fcx_may_enter(record, what & FCX_PHASE_MASK));
    record->state = FCX_COOKIE + what;
    fcx_list_append(list, &record->link);
}

/* From one phase in flight to another. With a `list`, it also goes to the end of that. */
static inline void fcx_record_move(struct fcx_record *record, uint32_t phase, struct fcx_link *list)
{
    FCX_ASSERT(fcx_in_flight(record) && phase != FCX_IDLE && fcx_may_enter(record, phase));
    record->state = (record->state & ~(uint32_t)FCX_PHASE_MASK) | phase;
    if (list) {
        fcx_list_remove(&record->link);
        fcx_list_append(list, &record->link);
    }
}

/* The same in one addition, from a known phase and with `flags` that are not set. It stays on its
 * list. */
FCX_INLINE void fcx_record_advance(struct fcx_record *record, uint32_t from, uint32_t to,
                                   uint32_t flags)
{
    FCX_ASSERT(fcx_phase(record) == from && fcx_may_enter(record, to) && !(record->state & flags));
    record->state += to - from + flags;
}

static inline void fcx_record_make_ready(struct fcx_record *record, int status,
                                         struct fcx_link *ready)
{
    FCX_ASSERT(status <= 0 && -status <= FCX_STATUS_MASK >> FCX_STATUS_SHIFT);
    fcx_record_move(record, FCX_READY, ready);
    record->state = (record->state & ~(uint32_t)FCX_STATUS_MASK) | FCX_SLOW_COMPLETION |
                    (uint32_t)-status << FCX_STATUS_SHIFT;
}

static inline void fcx_record_clear_status(struct fcx_record *record)
{
    record->state &= ~(uint32_t)FCX_STATUS_MASK;
}

/* Back to IDLE, which clears the kind and all flags. */
FCX_INLINE void fcx_record_release(struct fcx_record *record)
{
    FCX_ASSERT(fcx_may_enter(record, FCX_IDLE));
    fcx_list_remove(&record->link);
    record->state = FCX_PLAIN_IDLE;
}

static inline void fcx_record_set(struct fcx_record *record, uint32_t flags)
{
    FCX_ASSERT(fcx_in_flight(record) && !(flags & FCX_NOT_FLAGS));
    record->state |= flags;
}

static inline void fcx_record_clear(struct fcx_record *record, uint32_t flags)
{
    FCX_ASSERT(fcx_in_flight(record) && !(flags & FCX_NOT_FLAGS));
    record->state &= ~flags;
}

#endif
