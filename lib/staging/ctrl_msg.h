/* The control messages of a rendezvous. They begin with a version, and numbers are little-endian.
 *
 *     sender                              receiver
 *     empty marker on the user's tag   ->  matches any receive, in order
 *     OFFER                            ->  pairs with the oldest marker of that tag
 *                                      <-  GRANT, again as chunks arrive; or DONE, for no chunks
 *     chunks on the receiver's tag     ->  an empty one means that the sender gave up
 *     SENDER_ACK, if the offer said so ->  whether the buffer was intact to the end
 */
#ifndef FCX_STAGING_CTRL_MSG_H
#define FCX_STAGING_CTRL_MSG_H

#include "device.h"

#define FCX_CTRL_VERSION 1
#define FCX_CTRL_MAX 160
#define FCX_CTRL_HANDLER 0 /* among the control ids of active messages */

enum fcx_ctrl_kind {
    FCX_CTRL_OFFER = 1,
    FCX_CTRL_GRANT,
    FCX_CTRL_DONE,
    FCX_CTRL_SENDER_ACK
};

enum {
    FCX_CTRL_STAGED = 1,    /* OFFER: it comes in chunks of at most `chunk` */
    FCX_CTRL_IPC = 2,       /* OFFER: it has `shared`. DONE: it was read from there */
    FCX_CTRL_FORCED = 4,    /* OFFER: use `shared` at any size */
    FCX_CTRL_NEEDS_ACK = 8, /* OFFER: the buffer may be reused early, so await a SENDER_ACK */
    FCX_CTRL_FAILED = 16    /* DONE and SENDER_ACK */
};

/* An allocation of the sender's, and where the message starts in it. */
struct fcx_ipc_region {
    uint64_t id, base, size, offset;
    uint32_t gpu;
    struct fcx_ipc_handle handle;
};

struct fcx_ctrl_msg {
    enum fcx_ctrl_kind kind;
    unsigned flags;
    uint64_t id;      /* the sender's number for the transfer */
    uint64_t tag;     /* OFFER: the user's. GRANT: that of the chunks */
    uint64_t len;     /* OFFER: the message's. GRANT: what fits */
    uint64_t chunk;   /* OFFER: the largest. GRANT: that of all but the last */
    uint64_t credits; /* GRANT: the chunks that have a receive, from the first on */
    struct fcx_ipc_region shared;
};

size_t fcx_ctrl_encode(const struct fcx_ctrl_msg *msg, uint8_t bytes[FCX_CTRL_MAX]);
/* NULL, or the cause for fcx_ep_peer_failed. */
const char *fcx_ctrl_decode(const void *bytes, size_t len, struct fcx_ctrl_msg *msg);

#endif
