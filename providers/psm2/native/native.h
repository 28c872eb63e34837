/* The "psm2-native" plug-in, on libpsm2's matched queues. It has tagged and untagged messages, and
 * no one-sided operations.
 *
 * A peer is only an id until the first send connects it. It then stays connected until close. A
 * peer behind the adapter whose connect timed out can never be connected; see transport.c. */
#ifndef FCX_PSM2_NATIVE_H
#define FCX_PSM2_NATIVE_H

#include "core/compiler.h"
#include "core/list.h"
#include "psm/psm.h"
#include "transport.h"

#include <psm2.h>
#include <psm2_mq.h>

#include <errno.h>

/* libpsm2 sends up to this many bytes inside the call, over an adapter too. */
#define NATIVE_MAX_INJECT 64
#define NATIVE_PROVIDER "psm2-native"

struct native_fabric {
    struct fcx_fabric base;
    const struct fcx_services *services;
    const struct fcx_psm_ops *psm;
    int unit; /* the adapter's number, or negative for libpsm2's choice */
};

/* A handle is the address of one of these. */
struct native_peer {
    psm2_epaddr_t epaddr; /* NULL until it is connected */
    psm2_epid_t epid;
    int64_t next_attempt; /* to connect; FCX_NEVER if the peer is on `timed_out` */
    struct fcx_link link;
};

/* What a request's `context` holds: libpsm2's request while it is in flight, or its place among the
 * failed ones. */
struct __attribute__((may_alias)) native_context {
    psm2_mq_req_t request;
    struct fabctx_req *next_failed;
    psm2_error_t error; /* PSM2_OK stands for a cancel */
};

struct native_transport {
    struct fcx_transport base;
    psm2_mq_t mq;
    struct fabctx_req *failed; /* libpsm2 is done with these, and poll reports them singly */
    bool was_idle;             /* see fcx_psm_poll */
    psm2_ep_t ep;
    psm2_epid_t epid;
    const struct fcx_services *services;
    const struct fcx_psm_ops *psm;
    struct fcx_psm_endpoint *psm_endpoint;
    int64_t connect_timeout;          /* in nanoseconds; 0 for no limit */
    struct fcx_link peers, timed_out; /* each peer is on one of these */
};

static inline struct native_transport *native_transport_of(struct fcx_transport *base)
{
    return (struct native_transport *)base;
}

static inline struct native_peer *native_peer_of(uint64_t handle)
{
    return (struct native_peer *)(uintptr_t)handle;
}

/* Describes a failed call, and gives -ENOMEM or -EIO. */
int fcx_native_fail(const struct fcx_services *services, const char *call, psm2_error_t error);
int fcx_native_open_transport(struct fcx_fabric *base, const struct fcx_transport_config *config,
                              struct fcx_transport **opened);
/* Gives -EAGAIN while a peer on this host does not answer. */
int fcx_native_connect(struct native_transport *transport, struct native_peer *peer);
void fcx_native_choose_message_ops(struct fcx_transport_ops *ops, uint64_t features);

#endif
