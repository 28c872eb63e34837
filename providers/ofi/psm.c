#include "psm.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* An address of either provider begins with PSM's endpoint id. */
#define ADDRESS_WORDS 8
/* In a source address of psm2: after the id and a byte for its type, and negative for any. */
#define UNIT_OFFSET 9
/* Where a domain has asked for CQ data, the provider's flags take so many of a tag's top bits. */
#define FLAG_BITS 4

static enum fcx_psm psm_of(const struct fi_info *info)
{
    return fcx_stack_has(info->fabric_attr->prov_name, "psm3") ? FCX_PSM3 : FCX_PSM2;
}

bool fcx_ofi_psm_is_local(const struct fcx_services *services, const struct fi_info *info)
{
    return fcx_quirks_of(info) & FCX_QUIRK_PSM && services->psm->is_local(psm_of(info));
}

bool fcx_ofi_psm_is_any_unit(const struct fi_info *info)
{
    return info->addr_format == FI_ADDR_PSMX2 && info->src_addrlen > UNIT_OFFSET &&
           ((const int8_t *)info->src_addr)[UNIT_OFFSET] < 0;
}

void fcx_ofi_psm_describe(struct ofi_fabric *fabric)
{
    const struct fcx_psm_host *psm = fabric->services->psm;
    if (!(fabric->quirks & FCX_QUIRK_PSM))
        return;
    if (psm_of(fabric->info) == FCX_PSM2 && psm->prepare(false))
        fabric->base.medium = psm->prepare(false);
    else if (psm->is_local(psm_of(fabric->info)))
        fabric->base.medium = "shared memory";
    if (fcx_ofi_psm_is_any_unit(fabric->info))
        snprintf(fabric->base.nic, sizeof(fabric->base.nic), "any");
}

static bool peer_exists(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    uint64_t address[ADDRESS_WORDS] = {0};
    size_t len = sizeof(address);
    return fi_av_lookup(transport->av, handle, address, &len) != 0 ||
           transport->fabric->services->psm->exists(transport->psm, address);
}

static int peer_isolated(struct fcx_transport *base, const void *address, size_t len)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    /* Adding it refuses one of another length. */
    return len == base->address_len
               ? transport->fabric->services->psm->admit_isolated(transport->psm, address)
               : 0;
}

static int create_endpoint(struct ofi_transport *transport, uint64_t job)
{
    struct fi_info info = *transport->fabric->info;
    struct fi_ep_attr ep_attr = *info.ep_attr;
    uint8_t job_key[FCX_JOB_KEY_SIZE];
    info.ep_attr = &ep_attr;
    /* Not on psm3, where it would part us from the endpoints of release 1.0. */
    if (job && psm_of(&info) == FCX_PSM2 && !getenv("FI_PSM2_UUID")) {
        fcx_job_key(job, job_key);
        ep_attr.auth_key = job_key;
        ep_attr.auth_key_size = sizeof(job_key);
    }
    return fi_endpoint(transport->fabric->domain, &info, &transport->ep, NULL);
}

/* The provider answers -FI_EINVAL whatever has kept PSM from opening. `opened` counts the
 * endpoints that we have got from it. */
static int explain_failure(const struct ofi_fabric *fabric, int result, size_t opened)
{
    if (result != -FI_EINVAL)
        return fcx_ofi_fail(fabric, "fi_endpoint", result);
    int status = opened ? 0 : fabric->services->psm->blame_multi_ep(psm_of(fabric->info));
    if (status)
        return status;
    if (opened >= fabric->info->domain_attr->tx_ctx_cnt && opened)
        return fabric->services->fail(
            -EBUSY,
            "%s has no context for another endpoint, and takes none back until its "
            "last domain closes; close all its endpoints and registrations first",
            fabric->base.provider);
    return fabric->services->fail(
        -EIO,
        "%s could not open an endpoint on %s and does not say why: its "
        "contexts may be taken, its port down, or a setting of PSM wrong; "
        "FI_LOG_LEVEL=warn shows PSM's error",
        fabric->base.provider, fabric->base.nic);
}

int fcx_ofi_psm_open_endpoint(struct ofi_transport *transport, uint64_t features, uint64_t job)
{
    static atomic_size_t opened[FCX_PSM3 + 1];
    const struct ofi_fabric *fabric = transport->fabric;
    const struct fcx_psm_host *services = fabric->services->psm;
    enum fcx_psm psm = psm_of(fabric->info);
    struct fcx_psm_endpoint *endpoint;
    int status = services->begin_open(psm, features, &endpoint);
    if (status)
        return status;

    uint64_t address[ADDRESS_WORDS] = {0};
    size_t len = sizeof(address);
    int result = create_endpoint(transport, job);
    if (!result)
        result = fi_getname(&transport->ep->fid, address, &len);
    services->end_open(endpoint, result ? NULL : address);
    if (result)
        return explain_failure(fabric, result, opened[psm]);
    opened[psm]++;
    transport->psm = endpoint;
    transport->base.ops.peer_exists = peer_exists;
    transport->base.ops.peer_isolated = peer_isolated;
    transport->base.host_only = services->is_local(psm);
    /* A list goes as a header and then its pieces, and a short receive cuts the header. */
    transport->base.max_send_iov = 1;
    return 0;
}

/* Looks for an empty message that has arrived, or without FI_PEEK receives it. Returns 0, or the
 * error of the post or of its entry. */
static int match(struct ofi_transport *transport, uint64_t tag, uint64_t flags)
{
    struct fi_context2 context;
    struct fi_msg_tagged message = {.addr = FI_ADDR_UNSPEC, .tag = tag, .context = &context};
    struct fi_cq_tagged_entry entry;
    struct {
        struct fi_cq_err_entry entry;
        char room[64]; /* later API versions append to it */
    } error = {0};
    ssize_t result;
    do
        result = fi_trecvmsg(transport->ep, &message, flags | FI_COMPLETION);
    while (result == -FI_EAGAIN);
    if (result)
        return (int)result;
    do
        result = fi_cq_read(transport->cq, &entry, 1);
    while (result == -FI_EAGAIN);
    if (result == -FI_EAVAIL && fi_cq_readerr(transport->cq, &error.entry, 0) == 1)
        return -abs(error.entry.err);
    return result < 0 ? (int)result : 0;
}

/* Sends the endpoint tag 0, which PSM delivers inside the call, and sees whether the top bit alone
 * matches it. Returns the bits of a tag that count, or an error. */
static int probe_tag_bits(struct ofi_transport *transport)
{
    enum {
        ATTEMPTS = 16 /* fabctx-strict can make any operation fail */
    };
    fi_addr_t self;
    ssize_t result = fi_av_insert(transport->av, transport->base.address, 1, &self, 0, NULL);
    if (result != 1)
        return -FI_EADDRNOTAVAIL;
    do
        result = fi_tinject(transport->ep, NULL, 0, self, 0);
    while (result == -FI_EAGAIN);
    if (result)
        return (int)result;
    int found = -FI_EIO;
    for (int i = 0; i < ATTEMPTS && found && found != -FI_ENOMSG; i++)
        found = match(transport, UINT64_C(1) << 63, FI_PEEK);
    match(transport, 0, 0);
    if (found == -FI_ENOMSG)
        return 64;
    return found ? found : 64 - FLAG_BITS;
}

static int find_tag_bits(struct ofi_transport *transport)
{
    enum fcx_psm psm = psm_of(transport->fabric->info);
    if (transport->fabric->services->psm->reaches_itself(psm))
        return probe_tag_bits(transport);
    const char *layout = getenv(psm == FCX_PSM2 ? "FI_PSM2_TAG_LAYOUT" : "FI_PSM3_TAG_LAYOUT");
    return layout && strcasecmp(layout, "tag60") == 0 ? 64 - FLAG_BITS : 64;
}

/* The first domain of a process fixes the layout of tags for good. If that was an MPI library's,
 * tags have 60 bits, while fi_getinfo goes on promising 64. */
int fcx_ofi_psm_measure_tags(struct ofi_transport *transport)
{
    static atomic_int measured[FCX_PSM3 + 1];
    const struct ofi_fabric *fabric = transport->fabric;
    if (!transport->psm)
        return 0;
    atomic_int *known = &measured[psm_of(fabric->info)];
    int bits = *known ? *known : find_tag_bits(transport);
    if (bits < 0)
        return fcx_ofi_fail(fabric, "measuring the width of tags", bits);
    *known = bits;
    if ((unsigned)bits < fabric->base.tag_bits)
        transport->base.lost_tag_bits = (uint8_t)(fabric->base.tag_bits - (unsigned)bits);
    return 0;
}

void fcx_ofi_psm_closing(struct ofi_transport *transport)
{
    /* Until it has an address it is not enabled, and nobody can have reached it. */
    if (transport->psm && transport->base.address_len)
        transport->fabric->services->psm->begin_close(transport->psm, &transport->base);
}

void fcx_ofi_psm_closed(struct ofi_transport *transport)
{
    if (transport->psm)
        transport->fabric->services->psm->end_close(transport->psm);
}
