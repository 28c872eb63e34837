/* A pack on the wire, version 1: a header, then runs. All numbers are little-endian.
 *
 * A run is messages with one handler and one length, so a flood costs no header for each message.
 * Every payload is padded to a multiple of 8 bytes, and takes at least 8. */
#ifndef FCX_AM_WIRE_H
#define FCX_AM_WIRE_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FCX_AM_VERSION 1
#define FCX_AM_MAX_PAYLOAD 15360
/* Below the sizes at which psm2 and rxm turn to a rendezvous. */
#define FCX_AM_MAX_PACK 15872

enum {
    FCX_AM_ACK_NOW = 1, /* the sender is running out of credit */
    FCX_AM_BUSY = 2,    /* its handlers' sends are piling up: start nothing new towards it */
    FCX_AM_PAUSED = 4   /* it has stopped handling our messages until we handle some of its own */
};

struct __attribute__((may_alias)) fcx_am_header {
    uint8_t version;
    uint8_t flags;
    uint16_t window_kib; /* how much the sender will take unacknowledged */
    uint32_t rank;
    uint32_t position; /* the cost of all packs on this channel up to and including this one */
    uint32_t ack;      /* the position of the last pack that the sender has handled */
};

struct __attribute__((may_alias)) fcx_am_run {
    uint16_t id, len, count, reserved;
};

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
    header->window_kib = le16toh(header->window_kib);
    header->rank = le32toh(header->rank);
    header->position = le32toh(header->position);
    header->ack = le32toh(header->ack);
    return header->version == FCX_AM_VERSION && header->window_kib && header->rank < 1u << 24;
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
