/* A pack on the wire, version 2. All numbers are little-endian.
 *
 *     header | runs, or one lone message, or an address, or nothing | introduction, if flagged
 *
 * A run is messages with one handler and one length, so a flood costs no header for each message.
 * Every payload in a run is padded to a multiple of 8 bytes, and takes at least 8.
 *
 * A lone message has no run and no padding. One of 8 bytes then fits the 24 that psm2 carries in a
 * single cache line.
 *
 * A lone message of the matcher has a tag too. Where the transport can carry a word beside a
 * message, that may stand for a header which says nothing new: it has `to`, above the low 24 bits
 * of `position`.
 *
 * The introduction comes last, because it is only known when a pack leaves whether it needs one. */
#ifndef FCX_CHANNEL_WIRE_H
#define FCX_CHANNEL_WIRE_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define FCX_CHANNEL_VERSION 2
#define FCX_MAX_PAYLOAD 15360
/* Below the sizes at which psm2 and rxm turn to a rendezvous. */
#define FCX_MAX_PACK 15872
/* A header states its sender's window, which is the cost that it takes unacknowledged. */
#define FCX_WINDOW_UNIT 2048
/* A small pack costs more than its length, since providers keep a whole buffer for it. */
#define FCX_LEAST_COST 2048
#define FCX_SURCHARGE_UNIT 256
#define FCX_POSITION_BITS 24 /* in a word */

enum {
    FCX_PACK_ACK_NOW = 1, /* the sender is running out of credit: answer with a header */
    FCX_PACK_BUSY = 2,    /* what it passes on for us is piling up: send it only replies */
    FCX_PACK_PAUSED = 4,  /* it has stopped handling our messages until we handle some of its own */
    FCX_PACK_LONE = 8,    /* one message follows, for the handler `lone_id` */
    FCX_PACK_INTRODUCED = 16,      /* it ends with an introduction */
    FCX_PACK_MATCHER = 32,         /* some of its messages, or its lone one, are the matcher's */
    FCX_PACK_THROTTLES = 64 | 128, /* enum fcx_throttle */
    /* The flags that state how its sender is, until the next header. */
    FCX_PACK_STATE = FCX_PACK_BUSY | FCX_PACK_PAUSED | FCX_PACK_THROTTLES
};

struct __attribute__((may_alias)) fcx_pack_header {
    uint8_t version;
    uint8_t flags;
    uint8_t window; /* in FCX_WINDOW_UNITs */
    union {
        uint8_t lone_id;
        uint8_t surcharge; /* with MATCHER and without LONE: adds FCX_SURCHARGE_UNITs to its cost */
    };
    uint32_t to;       /* the receiver's token for this channel, or 0 if it is not known yet */
    uint32_t position; /* of the last pack on this channel, plus the cost of this one */
    uint32_t ack;      /* the position of the last pack that the sender has handled */
};

struct __attribute__((may_alias)) fcx_run {
    uint16_t id, len, count, reserved;
};

enum fcx_pack_kind {
    FCX_DATA,    /* messages or a bare header; it has an introduction only while `to` is 0 */
    FCX_GOODBYE, /* the sender's last pack, or a refusal */
    /* The rest carry the sender's address. */
    FCX_HELLO, /* the sender has added us, and its packs count from here */
    FCX_KNOCK, /* a hello that no messages rely on, so an unknown sender's need not be kept */
    FCX_PROBE, /* a bare header that can be refused, if the receiver has lost the channel */
    FCX_PACK_KINDS
};

enum fcx_goodbye {
    FCX_BYE_CLOSED,
    FCX_BYE_REMOVED,
    FCX_BYE_RESTART, /* removed, but it may add us again: say hello before further messages */
    FCX_BYE_FAILED,
    FCX_BYE_DECLINED,
    FCX_BYE_RANK_TAKEN,
    FCX_BYE_NO_ROOM,
    FCX_BYE_OTHER_JOB,
    FCX_BYE_MISMATCH,
    FCX_BYE_EVICTED,
    FCX_BYE_UNKNOWN,
    FCX_GOODBYES
};

struct fcx_introduction {
    uint64_t from, to;  /* incarnations; `to` is 0 if the sender knows only our port */
    uint32_t token;     /* the sender's for this channel; 0 in a refusal that belongs to none */
    uint32_t alias;     /* the rank that our tagged messages to it must carry */
    uint8_t kind;       /* enum fcx_pack_kind */
    uint8_t goodbye;    /* enum fcx_goodbye */
    uint8_t is_service; /* it wants a hello at once, and a removal ends the channel for good */
    uint8_t continues;  /* a hello that follows earlier packs, and cannot start a channel */
    /* Without `to`: the low half of the hash of the host:port that it has looked up. With
     * `to`: the transport's `source_port`. */
    uint32_t port;
};

static inline size_t fcx_stride(size_t len)
{
    return len ? (len + 7) & ~(size_t)7 : 8;
}

/* What a pack of messages counts against the window. `len` leaves out the introduction. Any other
 * pack costs 1, so that its loss shows, except a goodbye, which costs nothing. */
static inline uint32_t fcx_cost(size_t len, unsigned surcharge)
{
    len += (size_t)surcharge * FCX_SURCHARGE_UNIT;
    return len < FCX_LEAST_COST ? FCX_LEAST_COST : (uint32_t)len;
}

/* Each of these two converts in either direction between the wire's byte order and the host's. */
static inline struct fcx_pack_header fcx_swap_header(struct fcx_pack_header header)
{
    header.to = le32toh(header.to);
    header.position = le32toh(header.position);
    header.ack = le32toh(header.ack);
    return header;
}

static inline struct fcx_introduction fcx_swap_introduction(struct fcx_introduction introduction)
{
    introduction.from = le64toh(introduction.from);
    introduction.to = le64toh(introduction.to);
    introduction.token = le32toh(introduction.token);
    introduction.alias = le32toh(introduction.alias);
    introduction.port = le32toh(introduction.port);
    return introduction;
}

static inline uint64_t fcx_header_word(uint32_t to, uint32_t position)
{
    return (uint64_t)to << FCX_POSITION_BITS | position % (1u << FCX_POSITION_BITS);
}

/* The header that a word stands for, but for the window, the acknowledgement and the top bits of
 * the position. Its `version` is 0. */
static inline struct fcx_pack_header fcx_header_of_word(uint64_t word)
{
    return (struct fcx_pack_header){.flags = FCX_PACK_LONE | FCX_PACK_MATCHER,
                                    .to = (uint32_t)(word >> FCX_POSITION_BITS),
                                    .position = (uint32_t)word};
}

/* The first position from `earlier` on that has the same low bits as this one of a word. */
static inline uint32_t fcx_widen_position(uint32_t position, uint32_t earlier)
{
    return earlier + (position - earlier) % (1u << FCX_POSITION_BITS);
}

/* Reads both ends of a pack, which is 8-byte aligned, and takes the introduction off `*len`. A pack
 * without one gets zeros. */
static inline bool fcx_read_pack(const char *pack, size_t *len, struct fcx_pack_header *header,
                                 struct fcx_introduction *introduction)
{
    if (*len < sizeof(*header))
        return false;
    *header = fcx_swap_header(*(const struct fcx_pack_header *)pack);
    *introduction = (struct fcx_introduction){0};

    if (header->version != FCX_CHANNEL_VERSION || !header->window)
        return false;
    if (!(header->flags & FCX_PACK_INTRODUCED))
        return true;
    if (*len < sizeof(*header) + sizeof(*introduction) || header->flags & FCX_PACK_LONE)
        return false;
    *len -= sizeof(*introduction);
    memcpy(introduction, pack + *len, sizeof(*introduction));
    *introduction = fcx_swap_introduction(*introduction);
    return introduction->from && introduction->kind < FCX_PACK_KINDS &&
           (introduction->token || introduction->kind == FCX_GOODBYE);
}

/* False if no whole run starts at `offset`, which is 8-byte aligned and at most `len`. */
static inline bool fcx_read_run(const char *pack, size_t len, size_t offset, struct fcx_run *run)
{
    if (len - offset < sizeof(*run))
        return false;
    *run = *(const struct fcx_run *)(pack + offset);
    run->id = le16toh(run->id);
    run->len = le16toh(run->len);
    run->count = le16toh(run->count);
    return run->count && run->count * fcx_stride(run->len) <= len - offset - sizeof(*run);
}

static inline size_t fcx_run_size(const struct fcx_run *run)
{
    return sizeof(*run) + run->count * fcx_stride(run->len);
}

#endif
