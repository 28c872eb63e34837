/* Guards around PSM, for the two back ends that stand on it: ofi (psm2 and psm3) and psm2-native.
 * docs/psm.md lists the faults of PSM that they prevent.
 *
 * This module owns what all PSM endpoints of a process share: the defaults in the environment, the
 * count of open endpoints, the exit handlers and the redirected sched_yield. There must be one copy
 * of those, so it is linked into libfabctx, and the plug-in gets `fcx_psm` as its linked part.
 *
 * A back end brackets the provider's own calls:
 *
 *     begin_open, the provider's open, end_open ... begin_close, the provider's close, end_close
 */
#ifndef FCX_PSM_H
#define FCX_PSM_H

#include "transport.h"

#include <limits.h>

enum fcx_psm_library {
    FCX_PSM2, /* libpsm2 */
    FCX_PSM3, /* its descendant inside libfabric's psm3 provider */
    FCX_PSM_LIBRARIES
};

/* What the guards know about one open endpoint. */
struct fcx_psm_endpoint;

/* An `epid` is PSM's id of an endpoint: one 64-bit word on PSM2, and three on PSM3. */
struct fcx_psm_ops {
    /* Sets fabctx's defaults for both libraries, once. It must precede their initialisation. */
    void (*set_defaults)(void);
    /* -ENODEV, described, if the host has neither an Omni-Path adapter nor fabctx-psm2-shm. */
    int (*check_psm2_present)(void);
    /* The `medium` of a fabric on libpsm2; NULL where that check fails. */
    const char *(*psm2_medium)(void);
    /* Fills in whether and how a fabric on libpsm2 takes GPU memory. */
    void (*describe_gpu)(struct fcx_fabric *, uint64_t features);
    /* With that: -EOPNOTSUPP, described, for a range that libpsm2 must not be given. */
    int (*check_region)(const struct fcx_region *);
    /* These three read the library's list of devices. The first tells that it has no NIC. */
    bool (*is_host_only)(enum fcx_psm_library);
    bool (*uses_shared_memory)(enum fcx_psm_library);
    bool (*can_send_to_self)(enum fcx_psm_library);
    /* -EMFILE or -ENFILE, described, if no file descriptor is left. PSM would abort. */
    int (*check_free_fd)(void);

    /* Refuses, described, an open that the provider would not survive. It fills in the transport's
     * `local_setting` and its `reclaim`, and asks for `check_before_connect`. */
    int (*begin_open)(enum fcx_psm_library, uint64_t features, struct fcx_transport *,
                      struct fcx_psm_endpoint **);
    /* `epid` is NULL if the provider failed, and the endpoint is then freed. */
    void (*end_open)(struct fcx_psm_endpoint *, const void *epid);
    /* After a failed open: -EBUSY, described, if PSM*_MULTI_EP explains it, and else 0. */
    int (*check_multi_ep)(enum fcx_psm_library);

    /* With FABCTX_RMA it polls the transport. */
    void (*begin_close)(struct fcx_psm_endpoint *);
    void (*end_close)(struct fcx_psm_endpoint *);

    /* The transport's slots of the same names, for the peer with this id. */
    bool (*peer_exists)(struct fcx_psm_endpoint *, const void *epid);
    void (*peer_connected)(struct fcx_psm_endpoint *);
    void (*peer_remove)(struct fcx_psm_endpoint *);
    void (*tick)(struct fcx_psm_endpoint *);
    int (*peer_isolated)(const struct fcx_psm_endpoint *, const void *epid);
};

/* Only code that is linked into libfabctx may name this. */
extern const struct fcx_psm_ops fcx_psm;

#define FCX_PSM_JOB_KEY_SIZE 16

/* PSM2 lets only endpoints with the same key talk. Ours is the job's hash, twice. */
static inline void fcx_psm_job_key(uint64_t job, uint8_t key[FCX_PSM_JOB_KEY_SIZE])
{
    for (size_t i = 0; i < FCX_PSM_JOB_KEY_SIZE; i++)
        key[i] = (uint8_t)(job >> CHAR_BIT * (i % sizeof(job)));
}

#endif
