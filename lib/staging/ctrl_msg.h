/* The control messages of GPU transfers, which travel in order with the matcher's own. A long
 * message begins with the matcher's announcement, or with a PUT or a GET:
 *
 *     sender                            receiver
 *     announcement, or PUT          ->
 *                                   <-  ACCEPT, or GET: the length, and the paths that it takes
 *     OFFER: one of those paths     ->
 *                                   <-  ACCEPT again without that path, if it cannot map the memory
 *   through the provider:
 *                                   <-  CREDIT, again as chunks arrive
 *     chunks on the receiver's tag  ->  after an ABORT they are empty
 *   through a ring, or from the sender's own buffer:
 *     FILLED, again for each chunk  ->
 *                                   <-  CREDIT, if the ring must go round
 *   in the end:
 *     ABORT, if it has failed       ->
 *                                   <-  DONE
 *
 * SHARE asks a local peer to map the pinned ring, and SHARED answers. From then on a whole short
 * message can be a SHORT, which names its place there.
 *
 * A message is little-endian 64-bit words. The first has the kind, the flags, and a bit for each
 * field that is not 0. Those fields follow. */
#ifndef FCX_STAGING_CTRL_MSG_H
#define FCX_STAGING_CTRL_MSG_H

#include "device.h"

enum fcx_ctrl_kind {
    FCX_CTRL_SHARE,
    FCX_CTRL_SHARED,
    FCX_CTRL_SHORT,
    /* To the receiver. */
    FCX_CTRL_PUT,
    FCX_CTRL_OFFER,
    FCX_CTRL_FILLED,
    FCX_CTRL_ABORT,
    /* To the sender. */
    FCX_CTRL_GET,
    FCX_CTRL_ACCEPT,
    FCX_CTRL_CREDIT,
    FCX_CTRL_DONE,
    FCX_CTRL_KINDS
};

/* The flags of an ACCEPT or a GET are a set of these, and those of an OFFER are one at most. A
 * transfer with none goes through the provider. */
enum {
    FCX_VIA_PINNED_RING = 1,
    FCX_VIA_DEVICE_RING = 2,
    FCX_VIA_MAPPING = 4 /* of the sender's own allocation */
};

/* The flags of a SHARED, an ABORT or a DONE. */
enum {
    FCX_CTRL_FAILED = 1,
    FCX_CTRL_DENIED = 2 /* the key of a PUT or a GET does not allow it */
};

/* An allocation of GPU memory, as its owner describes it. */
struct fcx_exported {
    uint64_t id, base, size;
    struct fcx_ipc_handle handle;
};

struct fcx_ctrl_fields {
    uint64_t id;  /* of the transfer */
    uint64_t len; /* of the message, or what fits of it */
    uint64_t tag; /* SHORT: the user's. CREDIT: that of the chunks */
    uint64_t
        chunk; /* the length of all but the last; through the provider, the OFFER's is a bound */
    uint64_t count;  /* OFFER: the chunks in one lap. CREDIT and FILLED: those from the first on */
    uint64_t offset; /* in the memory that the message names */
    uint64_t gpu;    /* ACCEPT and GET: the receiver's `gpu_id` */
    uint64_t key;    /* PUT and GET: the `staging_id` of the target's registration */
    uint64_t ticket; /* see ring.h */
    struct fcx_shared_name ring;
    struct fcx_exported exported;
};

#define FCX_CTRL_FIELDS (sizeof(struct fcx_ctrl_fields) / sizeof(uint64_t))
#define FCX_CTRL_WORDS (1 + FCX_CTRL_FIELDS)

struct fcx_ctrl_msg {
    enum fcx_ctrl_kind kind;
    unsigned flags;
    struct fcx_ctrl_fields fields;
};

/* Returns the number of words. */
size_t fcx_ctrl_encode(const struct fcx_ctrl_msg *msg, uint64_t words[FCX_CTRL_WORDS]);
/* False if it is malformed. */
bool fcx_ctrl_decode(const void *bytes, size_t len, struct fcx_ctrl_msg *msg);

#endif
