/* A pack on the wire, version 1: a header, then runs. All numbers are little-endian.
 *
 * A run is messages with one handler and one length, so a flood costs no header for each message.
 * Every payload is padded to a multiple of 8 bytes, and takes at least 8.
 *
 * A pack of one message of 1 to 8 bytes is folded: the header names the id, and only the payload
 * follows. That fits the 24 bytes that psm2 carries in a single cache line. */
#ifndef FCX_AM_WIRE_H
#define FCX_AM_WIRE_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define FCX_AM_VERSION 1
#define FCX_AM_MAX_PAYLOAD 15360
/* Below the sizes at which psm2 and rxm turn to a rendezvous. */
#define FCX_AM_MAX_PACK 15872
/* A header states its sender's window, which is the cost that it takes unacknowledged. */
#define FCX_AM_WINDOW_UNIT 2048
#define FCX_AM_RANK_BITS 24

enum {
    FCX_AM_ACK_NOW = 1, /* the sender is running out of credit: answer with a header */
    FCX_AM_BUSY = 2,    /* its outgoing packs are piling up: send it only replies */
    FCX_AM_PAUSED = 4   /* it has stopped handling our messages until we handle some of its own */
};

struct __attribute__((may_alias)) fcx_am_header {
    uint8_t version;
    uint8_t flags;
    uint16_t folded;          /* the id plus one, or 0 if runs follow */
    uint32_t rank_and_window; /* the rank, and above it the window in FCX_AM_WINDOW_UNITs */
    uint32_t position; /* the cost of all packs on this channel up to and including this one */
    uint32_t ack;      /* the position of the last pack that the sender has handled */
};

struct __attribute__((may_alias)) fcx_am_run {
    uint16_t id, len, count, reserved;
};

static inline uint32_t fcx_am_rank_and_window(uint32_t rank, uint32_t window)
{
    return rank | window / FCX_AM_WINDOW_UNIT << FCX_AM_RANK_BITS;
}

static inline uint32_t fcx_am_rank_of(const struct fcx_am_header *header)
{
    return header->rank_and_window & ((1u << FCX_AM_RANK_BITS) - 1);
}

static inline uint32_t fcx_am_window_of(const struct fcx_am_header *header)
{
    return (header->rank_and_window >> FCX_AM_RANK_BITS) * FCX_AM_WINDOW_UNIT;
}

static inline size_t fcx_am_stride(size_t len)
{
    return len ? (len + 7) & ~(size_t)7 : 8;
}

/* What a pack counts against the window. A small one costs more than its length, since providers
 * keep a whole buffer for it. One with no message only moves the position on. */
static inline uint32_t fcx_am_cost(size_t pack_len)
{
    const uint32_t least = 2048;
    return pack_len == sizeof(struct fcx_am_header) ? 1
           : pack_len < least                       ? least
                                                    : (uint32_t)pack_len;
}

/* These give their results in host order. `pack` is 8-byte aligned. */
static inline bool fcx_am_read_header(const char *pack, size_t len, struct fcx_am_header *header)
{
    if (len < sizeof(*header))
        return false;
    *header = *(const struct fcx_am_header *)pack;
    header->rank_and_window = le32toh(header->rank_and_window);
    header->position = le32toh(header->position);
    header->ack = le32toh(header->ack);
    return header->version == FCX_AM_VERSION && fcx_am_window_of(header) &&
           (!header->folded || len - sizeof(*header) - 1 < sizeof(uint64_t));
}

/* The length of a pack of one short message before it is folded. Folding and unfolding work in
 * place, on a buffer at least this long, and give the new length. */
#define FCX_AM_UNFOLDED                                                                            \
    (sizeof(struct fcx_am_header) + sizeof(struct fcx_am_run) + sizeof(uint64_t))

static inline size_t fcx_am_fold(char *pack, size_t len)
{
    char *body = pack + sizeof(struct fcx_am_header);
    struct fcx_am_run run = *(const struct fcx_am_run *)body;
    if (len != FCX_AM_UNFOLDED || !run.len)
        return len;
    ((struct fcx_am_header *)pack)->folded = htole16(le16toh(run.id) + 1);
    memcpy(body, body + sizeof(run), sizeof(uint64_t));
    return sizeof(struct fcx_am_header) + le16toh(run.len);
}

static inline size_t fcx_am_unfold(char *pack, size_t len)
{
    struct fcx_am_header *header = (struct fcx_am_header *)pack;
    char *body = pack + sizeof(*header);
    if (!header->folded)
        return len;
    memcpy(body + sizeof(struct fcx_am_run), body, sizeof(uint64_t));
    *(struct fcx_am_run *)body =
        (struct fcx_am_run){.id = htole16(le16toh(header->folded) - 1),
                            .len = htole16((uint16_t)(len - sizeof(*header))),
                            .count = htole16(1)};
    header->folded = 0;
    return FCX_AM_UNFOLDED;
}

/* False if no whole run starts at `offset`, which is 8-byte aligned and at most `len`. */
static inline bool fcx_am_read_run(const char *pack, size_t len, size_t offset,
                                   struct fcx_am_run *run)
{
    if (len - offset < sizeof(*run))
        return false;
    *run = *(const struct fcx_am_run *)(pack + offset);
    run->id = le16toh(run->id);
    run->len = le16toh(run->len);
    run->count = le16toh(run->count);
    return run->count && run->count * fcx_am_stride(run->len) <= len - offset - sizeof(*run);
}

static inline size_t fcx_am_run_size(const struct fcx_am_run *run)
{
    return sizeof(*run) + run->count * fcx_am_stride(run->len);
}

#endif
