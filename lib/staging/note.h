/* The control messages of a transfer. They begin with a version, and numbers are little-endian.
 *
 *     sender                              receiver
 *     empty marker on the user's tag  ->  matches any receive, in order
 *     OFFER                           ->  pairs with the oldest marker of that tag
 *                                     <-  GRANT, again as chunks arrive; or DONE, for no chunks
 *     chunks on the receiver's tag    ->  an empty one means that the sender gave up
 *     VERDICT, if the offer said so   ->
 */
#ifndef FCX_STAGING_NOTE_H
#define FCX_STAGING_NOTE_H

#include "device.h"

#define FCX_NOTE_VERSION 1
#define FCX_NOTE_MAX 160
#define FCX_NOTE_HANDLER 0 /* among the control ids of active messages */

enum fcx_note_kind {
    FCX_NOTE_OFFER = 1,
    FCX_NOTE_GRANT,
    FCX_NOTE_DONE,
    FCX_NOTE_VERDICT
};

enum {
    FCX_NOTE_STAGED = 1,    /* OFFER: it comes in chunks of at most `chunk` */
    FCX_NOTE_IPC = 2,       /* OFFER: it has `shared`. DONE: it was read from there */
    FCX_NOTE_FORCED = 4,    /* OFFER: use `shared` at any size */
    FCX_NOTE_REVOCABLE = 8, /* OFFER: the buffer may be written early, so wait for a VERDICT */
    FCX_NOTE_FAILED = 16    /* DONE and VERDICT */
};

/* An allocation of the sender's, and where the message starts in it. */
struct fcx_shared {
    uint64_t id, base, size, offset;
    uint32_t gpu;
    struct fcx_ipc_handle handle;
};

struct fcx_note {
    enum fcx_note_kind kind;
    unsigned flags;
    uint64_t id;      /* the sender's number for the transfer */
    uint64_t tag;     /* OFFER: the user's. GRANT: that of the chunks */
    uint64_t len;     /* OFFER: the message's. GRANT: what fits */
    uint64_t chunk;   /* OFFER: the largest. GRANT: that of all but the last */
    uint64_t credits; /* GRANT: the chunks that have a receive, from the first on */
    struct fcx_shared shared;
};

size_t fcx_note_encode(const struct fcx_note *note, uint8_t bytes[FCX_NOTE_MAX]);
/* NULL, or the cause for fcx_ep_peer_failed. */
const char *fcx_note_decode(const void *bytes, size_t len, struct fcx_note *note);

#endif
