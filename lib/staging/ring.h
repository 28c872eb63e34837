/* An endpoint's two rings, through which it sends to peers on its host. Each is made at its first
 * use, and serves all peers. A long message takes a lease, and goes round in that.
 *
 * The pinned ring is a file in memory, with no name, that the peers map:
 *
 *     | tickets | slots for short messages | blocks for long ones |
 *
 * The device ring is an allocation that they map with CUDA IPC.
 *
 * A ticket tells a receiver that what it reads is still the message, since a sender that gives up
 * takes its memory back. It is an even number that is never used again, and its low bits are its
 * place among the words. Whichever end changes the word first has its way:
 *
 *     ticket --receiver--> ticket + 1 --> 0        ticket --sender--> 0
 *
 * The receiver of a long message redeems it after reading. A short one is never taken back, since
 * its send has completed. Its receiver just writes the 0, which frees the slot with no message. */
#ifndef FCX_STAGING_RING_H
#define FCX_STAGING_RING_H

#include "device.h"
#include "staging/area.h"
#include "staging/ctrl_msg.h"

#include <stdatomic.h>

/* One for each short slot, and then one for each long message. */
#define FCX_TICKET_WORDS ((size_t)2 * FCX_AREA_BLOCKS)
#define FCX_TICKETS_SIZE (FCX_TICKET_WORDS * sizeof(uint64_t))

struct fcx_mover_peer;

struct fcx_rings {
    size_t pinned_size, device_size;

    char *pinned; /* NULL until it is made */
    struct fcx_shared_name name;
    int pinned_gpu;
    struct fcx_area shorts, blocks;
    struct fcx_area tickets; /* of long messages */
    uint64_t last_ticket;
    /* The short slots that have been handed to a peer, which may outlast their transfers. */
    struct fcx_loan {
        struct fcx_lease lease;
        struct fcx_mover_peer *peer;
        uint64_t ticket;
    } loans[FCX_AREA_BLOCKS];
    unsigned loan_count;
    int64_t next_check; /* of whether the peers that hold them still live */

    struct fcx_area device;
    struct fcx_exported exported; /* its `size` is 0 until it is made */
    int device_gpu;

    bool pinned_failed, device_failed; /* it is not tried again before a trim */
};

static inline _Atomic uint64_t *fcx_ticket_word(char *ring, uint64_t ticket)
{
    return (_Atomic uint64_t *)ring + ticket / 2 % FCX_TICKET_WORDS;
}

static inline bool fcx_ticket_redeem(char *ring, uint64_t ticket)
{
    return atomic_compare_exchange_strong(fcx_ticket_word(ring, ticket), &ticket, ticket + 1);
}

static inline bool fcx_ticket_revoke(char *ring, uint64_t ticket)
{
    return atomic_compare_exchange_strong(fcx_ticket_word(ring, ticket), &ticket, 0);
}

#endif
