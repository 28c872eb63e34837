/* The inside of a segment of libpsm2. */
#ifndef FCX_PSM_LAYOUT_H
#define FCX_PSM_LAYOUT_H

#include "psm/segment.h"

#include <pthread.h>

/* A segment as all releases of libpsm2 lay it out. A slot's first word is 0 if it is free. */
enum {
    SHORT_SLOTS = 1024,
    SHORT_SIZE = 64,
    BULK_SLOTS = 256,
    BULK_SIZE = 8192,
    QUEUE_ALIGNMENT = 4096
};

struct queue_state {
    uint8_t readers[64]; /* the receiver's side, which we leave alone */
    pthread_spinlock_t lock;
    uint32_t tail, slots, slot_size;
    uint8_t padding[48];
};

/* A short slot, as connection requests and their replies use it. */
struct packet {
    _Atomic uint32_t state;
    uint32_t len;
    uint16_t sender; /* its index at the receiver, or NO_INDEX */
    uint16_t format, word_count, handler;
    _Atomic uint32_t phase; /* a reply is ignored unless it has that of the current attempt */
    uint16_t receiver;      /* its index at the sender */
    _Atomic uint16_t operation;
    uint64_t epid;
    uint32_t error, pid;
    uint64_t result, unused[2];
};

enum {
    PACKET_CLAIMED = 1,
    PACKET_READY = 2,
    CONNECTION_HANDLER = 1,
    CONNECT_REQUEST = 1,
    CONNECT_REPLY = 2,
    NO_INDEX = UINT16_MAX
};

_Static_assert(sizeof(struct packet) == SHORT_SIZE, "it fills a slot");

struct channel {
    _Alignas(QUEUE_ALIGNMENT) struct queue_state short_state;
    struct queue_state bulk_state;
    _Alignas(QUEUE_ALIGNMENT) struct packet short_slots[SHORT_SLOTS];
    char bulk_slots[BULK_SLOTS * BULK_SIZE];
};

struct segment {
    char header[FCX_SEGMENT_HEADER];
    struct channel requests, replies;
};

_Static_assert(sizeof(struct segment) == FCX_SEGMENT_SIZE, "the layout fills the file");

#endif
