#include "psm.h"

#include <stdlib.h>
#include <string.h>

/* An address of psm2 begins with libpsm2's endpoint id. */
static bool peer_exists(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    uint64_t own, peer[8];
    size_t len = sizeof(peer);
    memcpy(&own, base->address, sizeof(own));
    return fi_av_lookup(transport->av, handle, peer, &len) != 0 ||
           transport->fabric->host->psm->exists(own, peer[0]);
}

int fcx_ofi_psm_open_endpoint(struct ofi_transport *transport, uint64_t job)
{
    const struct ofi_fabric *fabric = transport->fabric;
    int status = fabric->host->psm->claim();
    if (status)
        return status;
    transport->claimed_psm2 = true;
    transport->base.ops.peer_exists = peer_exists;

    struct fi_info info = *fabric->info;
    struct fi_ep_attr ep_attr = *info.ep_attr;
    uint8_t job_key[FCX_JOB_KEY_SIZE];
    info.ep_attr = &ep_attr;
    if (job && !getenv("FI_PSM2_UUID")) {
        fcx_job_key(job, job_key);
        ep_attr.auth_key = job_key;
        ep_attr.auth_key_size = sizeof(job_key);
    }
    int result = fi_endpoint(fabric->domain, &info, &transport->ep, NULL);
    if (result == -FI_EINVAL)
        return fabric->host->fail(
            -EBUSY, "psm2 has no context for another endpoint, and takes none back until its "
                    "last domain closes; close all its endpoints and registrations first");
    return result ? fcx_ofi_fail(fabric, "fi_endpoint", result) : 0;
}

void fcx_ofi_psm_closed(struct ofi_transport *transport)
{
    if (transport->claimed_psm2)
        transport->fabric->host->psm->unclaim();
}
