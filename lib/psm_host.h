/* What the library does for the back ends on PSM, whose state belongs to the whole process. */
#ifndef FCX_PSM_HOST_H
#define FCX_PSM_HOST_H

#include "transport.h"

/* libpsm2, or its descendant inside libfabric's psm3 provider. */
enum fcx_psm {
    FCX_PSM2,
    FCX_PSM3
};

/* The library's record of one endpoint of either. */
struct fcx_psm_endpoint;

struct fcx_psm_host {
    /* Sets the defaults of both, and says what carries libpsm2's bytes; or gives NULL, described on
     * request, if the host has neither a card nor fabctx-psm2-shm. */
    const char *(*prepare)(bool describe);
    /* Whether it is confined to this host. */
    bool (*is_local)(enum fcx_psm);
    /* Whether it reaches the peers on this host through shared memory. */
    bool (*uses_shared_memory)(enum fcx_psm);
    /* Whether an endpoint can send to its own address. */
    bool (*reaches_itself)(enum fcx_psm);
    /* -EMFILE or -ENFILE, described, if no descriptor is left. */
    int (*check_descriptors)(void);

    /* These bracket the provider's opening of an endpoint. The first refuses, described, what the
     * provider would not survive. `epid` is NULL if the provider failed, and the record is then
     * freed. */
    int (*begin_open)(enum fcx_psm, uint64_t features, struct fcx_psm_endpoint **);
    void (*end_open)(struct fcx_psm_endpoint *, const void *epid);
    /* After a failed open: -EBUSY, described, if PSM2_MULTI_EP explains it, and else 0. */
    int (*blame_multi_ep)(enum fcx_psm);

    /* These bracket its closing. Only endpoints with FABCTX_RMA need the first, which polls. */
    void (*begin_close)(struct fcx_psm_endpoint *, struct fcx_transport *);
    void (*end_close)(struct fcx_psm_endpoint *);

    /* Whether the endpoint with this id, on this host, is still open. */
    bool (*exists)(const struct fcx_psm_endpoint *, const void *epid);
    /* A transport's `peer_isolated`. */
    int (*admit_isolated)(const struct fcx_psm_endpoint *, const void *epid);
};

#endif
