#include "psm.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* Room for an address of either provider. It begins with PSM's endpoint id. */
#define ADDRESS_WORDS 8
/* Where a source address of psm2 has the adapter's unit: after the id and a byte for its type. The
 * unit is negative for any adapter. */
#define UNIT_OFFSET 9
/* Where a domain has asked for CQ data, the provider's flags take so many of a tag's top bits. */
#define FLAG_BITS 4

static enum fcx_psm_library psm_of(const struct fi_info *info)
{
    return fcx_stack_has(info->fabric_attr->prov_name, "psm3") ? FCX_PSM3 : FCX_PSM2;
}

bool fcx_ofi_psm_is_host_only(const struct fi_info *info)
{
    return fcx_quirks_of(info) & FCX_QUIRK_PSM && fcx_psm.is_host_only(psm_of(info));
}

bool fcx_ofi_psm_is_any_unit(const struct fi_info *info)
{
    return info->addr_format == FI_ADDR_PSMX2 && info->src_addrlen > UNIT_OFFSET &&
           ((const int8_t *)info->src_addr)[UNIT_OFFSET] < 0;
}

void fcx_ofi_psm_describe(struct ofi_fabric *fabric)
{
    if (!(fabric->quirks & FCX_QUIRK_PSM))
        return;
    fabric->base.host_only = fcx_psm.is_host_only(psm_of(fabric->info));
    if (psm_of(fabric->info) == FCX_PSM2 && fcx_psm.psm2_medium())
        fabric->base.medium = fcx_psm.psm2_medium();
    else if (fabric->base.host_only)
        fabric->base.medium = "shared memory";
    if (fcx_ofi_psm_is_any_unit(fabric->info))
        snprintf(fabric->base.nic, sizeof(fabric->base.nic), "any");
}

void fcx_ofi_psm_describe_gpu(struct ofi_fabric *fabric, uint64_t features)
{
    if (fabric->quirks & FCX_QUIRK_PSM && psm_of(fabric->info) == FCX_PSM2 &&
        !fabric->base.device_memory)
        fcx_psm.describe_gpu(&fabric->base, features);
}

static bool peer_exists(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    uint64_t address[ADDRESS_WORDS] = {0};
    size_t len = sizeof(address);
    return fi_av_lookup(transport->av, handle, address, &len) != 0 ||
           fcx_psm.peer_exists(transport->psm, address);
}

static void peer_connected(struct fcx_transport *base)
{
    fcx_psm.peer_connected(ofi_transport_of(base)->psm);
}

/* The address stays, so `peer_remove` has nothing else to do. */
static void peer_leaving(struct fcx_transport *base, uint64_t handle,
                         const struct fcx_local_endpoint *local)
{
    (void)handle, (void)local;
    fcx_psm.peer_remove(ofi_transport_of(base)->psm);
}

static void tick(struct fcx_transport *base)
{
    fcx_psm.tick(ofi_transport_of(base)->psm);
}

static int peer_isolated(struct fcx_transport *base, const void *address, size_t len)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    /* peer_add will refuse an address of another length. */
    return len == base->address_len ? fcx_psm.peer_isolated(transport->psm, address) : 0;
}

static int create_endpoint(struct ofi_transport *transport, uint64_t job)
{
    struct fi_info info = *transport->fabric->info;
    struct fi_ep_attr ep_attr = *info.ep_attr;
    uint8_t job_key[FCX_PSM_JOB_KEY_SIZE];
    info.ep_attr = &ep_attr;
    /* Release 1.0.0 set no key on psm3, and its endpoints could not talk to one that has a key. */
    if (job && psm_of(&info) == FCX_PSM2 && !getenv("FI_PSM2_UUID")) {
        fcx_psm_job_key(job, job_key);
        ep_attr.auth_key = job_key;
        ep_attr.auth_key_size = sizeof(job_key);
    }
    return fi_endpoint(transport->fabric->domain, &info, &transport->ep, NULL);
}

/* The provider answers -FI_EINVAL whatever has kept PSM from opening, so the cause is guessed.
 * `opened` counts all endpoints that it has given us, closed ones included. */
static int explain_failure(const struct ofi_fabric *fabric, int result, size_t opened)
{
    if (result != -FI_EINVAL)
        return fcx_ofi_fail(fabric, "fi_endpoint", result);
    int status = opened ? 0 : fcx_psm.check_multi_ep(psm_of(fabric->info));
    if (status)
        return status;
    if (opened >= fabric->info->domain_attr->tx_ctx_cnt && opened)
        return fcx_services.fail(
            -EBUSY,
            "%s has no context for another endpoint, and takes none back until its "
            "last domain closes; close all its endpoints and registrations first",
            fabric->base.provider);
    return fcx_services.fail(-EIO,
                             "%s could not open an endpoint on %s and does not say why: its "
                             "contexts may be taken, its port down, or a setting of PSM wrong; "
                             "FI_LOG_LEVEL=warn shows PSM's error",
                             fabric->base.provider, fabric->base.nic);
}

int fcx_ofi_psm_open_endpoint(struct ofi_transport *transport, uint64_t features, uint64_t job)
{
    static atomic_size_t opened[FCX_PSM_LIBRARIES];
    const struct ofi_fabric *fabric = transport->fabric;
    enum fcx_psm_library psm = psm_of(fabric->info);
    struct fcx_psm_endpoint *endpoint;
    int status = fcx_psm.begin_open(psm, features, &transport->base, &endpoint);
    if (status)
        return status;

    uint64_t address[ADDRESS_WORDS] = {0};
    size_t len = sizeof(address);
    int result = create_endpoint(transport, job);
    if (!result)
        result = fi_getname(&transport->ep->fid, address, &len);
    fcx_psm.end_open(endpoint, result ? NULL : address);
    if (result)
        return explain_failure(fabric, result, opened[psm]);
    opened[psm]++;
    transport->psm = endpoint;
    transport->base.ops.peer_exists = peer_exists;
    transport->base.ops.peer_connected = peer_connected;
    transport->base.ops.peer_leaving = peer_leaving;
    transport->base.ops.tick = tick;
    transport->base.ops.peer_isolated = peer_isolated;
    /* The provider sends a list as a header and then its pieces. A short receive cuts the header,
     * which corrupts the message. */
    transport->base.max_send_iov = 1;
    return 0;
}

/* Receives an empty message that has arrived, or with FI_PEEK only looks for it. Returns 0, or
 * libfabric's error. */
static int match(struct ofi_transport *transport, uint64_t tag, uint64_t flags)
{
    struct fi_context2 context;
    struct fi_msg_tagged message = {.addr = FI_ADDR_UNSPEC, .tag = tag, .context = &context};
    struct fi_cq_tagged_entry entry;
    struct ofi_error_entry error = {0};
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

/* Sends tag 0 to this endpoint, which PSM delivers inside the call, and peeks with a tag of only
 * the top bit. If that matches, the top bits are not part of the tag. Returns the width of tags, or
 * libfabric's error. */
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
    enum fcx_psm_library psm = psm_of(transport->fabric->info);
    if (fcx_psm.can_send_to_self(psm))
        return probe_tag_bits(transport);
    const char *layout = getenv(psm == FCX_PSM2 ? "FI_PSM2_TAG_LAYOUT" : "FI_PSM3_TAG_LAYOUT");
    return layout && strcasecmp(layout, "tag60") == 0 ? 64 - FLAG_BITS : 64;
}

/* The first domain of a process fixes the layout of tags for good. If that was an MPI library's,
 * tags have 60 bits, while fi_getinfo goes on promising 64. */
int fcx_ofi_psm_measure_tags(struct ofi_transport *transport)
{
    static atomic_int measured[FCX_PSM_LIBRARIES];
    const struct ofi_fabric *fabric = transport->fabric;
    if (!transport->psm)
        return 0;
    atomic_int *known = &measured[psm_of(fabric->info)];
    int bits = *known ? *known : find_tag_bits(transport);
    if (bits < 0)
        return fcx_ofi_fail(fabric, "measuring the width of tags", bits);
    *known = bits;
    transport->base.narrow_tag_mask = UINT64_MAX >> FLAG_BITS;
    /* The providers mark all but tagged messages in bits whose place depends on the width. */
    transport->base.advice.tag_width =
        ", because one of the two processes opened the provider for CQ data first, as MPI "
        "libraries do; set FI_PSM2_TAG_LAYOUT or FI_PSM3_TAG_LAYOUT to tag60 for both";
    if ((unsigned)bits < fabric->base.tag_bits)
        transport->base.lost_tag_bits = (uint8_t)(fabric->base.tag_bits - (unsigned)bits);
    return 0;
}

void fcx_ofi_psm_closing(struct ofi_transport *transport)
{
    /* Until it has an address it is not enabled, and nobody can have reached it. */
    if (transport->psm && transport->base.address_len)
        fcx_psm.begin_close(transport->psm);
}

void fcx_ofi_psm_closed(struct ofi_transport *transport)
{
    if (transport->psm)
        fcx_psm.end_close(transport->psm);
}
