/* A libfabric fabric and domain. */
#include "ofi.h"

#include "adopt.h"
#include "backend.h"
#include "opx.h"
#include "psm.h"
#include "select.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The receives, and the sends, that rxm holds at a time. Each receive takes about 500 bytes at
 * open; a send takes memory only once it is used. */
#define RXM_POOL_SIZE 16384

int fcx_ofi_fail(const struct ofi_fabric *fabric, const char *call, ssize_t result)
{
    return fcx_services.fail(result == -FI_ENOMEM ? -ENOMEM : -EIO,
                             "%s failed on %s: %s; FI_LOG_LEVEL=warn may say more", call,
                             fabric->base.provider, fi_strerror((int)-result));
}

int fcx_ofi_status_of(const struct ofi_fabric *fabric, int error)
{
    return (abs(error) == FI_ENOENT || abs(error) == FI_EIO) &&
                   fabric->quirks & FCX_QUIRK_VAGUE_ABOUT_LOST_PEERS
               ? -ECONNRESET
               : fcx_status_of_fi_error(error);
}

static void describe_medium(struct fcx_fabric *base)
{
    base->host_only = fcx_stack_has(base->provider, "shm") || fcx_stack_has(base->provider, "sm2");
    base->medium = base->host_only                ? "shared memory"
                   : strcmp(base->nic, "lo") == 0 ? "loopback"
                                                  : "network";
}

void fcx_ofi_describe(struct ofi_fabric *fabric, struct fi_info *info)
{
    struct fcx_fabric *base = &fabric->base;
    uint64_t tag_format = info->ep_attr->mem_tag_format;
    fabric->info = info;
    fabric->quirks = fcx_quirks_of(info);

    snprintf(base->provider, sizeof(base->provider), "%s", info->fabric_attr->prov_name);
    snprintf(base->nic, sizeof(base->nic), "%s",
             info->domain_attr->name ? info->domain_attr->name : "");
    snprintf(base->version, sizeof(base->version), "libfabric %u.%u", FI_MAJOR(fi_version()),
             FI_MINOR(fi_version()));
    base->tag_bits = tag_format ? 64 - (unsigned)__builtin_clzll(tag_format) : 64;
    bool versioned = fabric->quirks & FCX_QUIRK_VERSION_ON_WIRE;
    /* Peers compare this text byte for byte, also across releases. */
    snprintf(base->wire, sizeof(base->wire), "%.32s%s%.16s%s (protocol %u.%u, %u-bit tags)",
             base->provider, versioned ? " of " : "", versioned ? base->version : "",
             info->addr_format == FI_SOCKADDR_IN6 ? " over IPv6" : "", info->ep_attr->protocol,
             info->ep_attr->protocol_version, base->tag_bits);
    describe_medium(base);
    fcx_ofi_psm_describe(fabric);
    base->has_ports = fabric->quirks & FCX_QUIRK_KERNEL_TCP;
    base->local_mr = info->domain_attr->mr_mode & FI_MR_LOCAL;
    base->mr_on_endpoint = info->domain_attr->mr_mode & FI_MR_ENDPOINT;
    base->device_memory = info->caps & FI_HMEM;
    /* Without FI_MR_VIRT_ADDR, libfabric's common key table takes a dma-buf's file descriptor for
     * its address, and peers' writes are lost. */
    base->dmabuf = base->device_memory && info->fabric_attr->api_version >= OFI_DMABUF_VERSION &&
                   info->domain_attr->mr_mode & FI_MR_VIRT_ADDR &&
                   !(fabric->quirks & FCX_QUIRK_REUSES_GPU_REGISTRATIONS);
    base->max_message = info->ep_attr->max_msg_size;

    if (fcx_ofi_spills(fabric) && base->max_message > FCX_MESSAGE_LIMIT)
        base->max_message = FCX_MESSAGE_LIMIT;
}

size_t fcx_ofi_max_inject(const struct ofi_fabric *fabric)
{
    return fabric->quirks & FCX_QUIRK_INJECT_LINGERS ? 0 : fabric->info->tx_attr->inject_size;
}

static void close_fabric(struct fcx_fabric *base)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    if (fabric->extra_refs-- > 0)
        return;
    fcx_ofi_free_tombstones(fabric);
    if (fabric->spill_mr)
        fcx_ofi_deregister(base, &fabric->spill_mr->base);
    if (fabric->flush_mr)
        fcx_ofi_deregister(base, &fabric->flush_mr->base);
    /* After a close with sends pending, rxm's domain stays busy for good, and is leaked. */
    if (fabric->fabric && (!fabric->domain || fi_close(&fabric->domain->fid) == 0))
        fi_close(&fabric->fabric->fid);
    fcx_ofi_close_spill(fabric);
    fi_freeinfo(fabric->info);
    pthread_mutex_destroy(&fabric->mutex);
    free(fabric);
}

/* A stack such as "tcp;ofi_rxm" goes by the name of each of its components. */
static bool has_alias(const struct fcx_fabric *base, const char *provider)
{
    return fcx_stack_has(base->provider, provider);
}

static const struct fcx_fabric_ops fabric_ops = {
    .open = fcx_ofi_open_transport,
    .mem_register = fcx_ofi_register,
    .mem_deregister = fcx_ofi_deregister,
    .key_export = fcx_ofi_key_export,
    .close = close_fabric,
    .has_alias = has_alias,
};

/* Takes `info` over, also on failure. */
static struct ofi_fabric *new_fabric(struct fi_info *info)
{
    struct ofi_fabric *fabric = info ? calloc(1, sizeof(*fabric)) : NULL;
    if (!fabric) {
        fi_freeinfo(info);
        fcx_services.fail(-ENOMEM, "out of memory for a domain");
        return NULL;
    }
    fabric->base.ops = &fabric_ops;
    fcx_ofi_describe(fabric, info);
    fcx_list_init(&fabric->registrations);
    pthread_mutex_init(&fabric->mutex, NULL);
    return fabric;
}

/* rxm accepts larger pools than fi_getinfo offers. A size that the user has set is left alone. */
static void widen_pools(const struct fi_info *info)
{
    if (!getenv(RXM_RECEIVES_SETTING) && info->rx_attr->size < RXM_POOL_SIZE)
        info->rx_attr->size = RXM_POOL_SIZE;
    if (!getenv(RXM_SENDS_SETTING) && info->tx_attr->size < RXM_POOL_SIZE)
        info->tx_attr->size = RXM_POOL_SIZE;
}

static int open_domain(struct ofi_fabric *fabric)
{
    if (fabric->quirks & FCX_QUIRK_RXM)
        widen_pools(fabric->info);
    int status = fcx_ofi_open_spill(fabric);
    if (status)
        return status;
    int result = fi_fabric(fabric->info->fabric_attr, &fabric->fabric, NULL);
    if (result)
        return fcx_ofi_fail(fabric, "fi_fabric", result);
    result = fi_domain(fabric->fabric, fabric->info, &fabric->domain, NULL);
    return result ? fcx_ofi_fail(fabric, "fi_domain", result) : 0;
}

static int open_fabric(const struct fcx_services *services, const struct fcx_fabric_config *config,
                       struct fcx_fabric **opened)
{
    struct fi_info *info;
    (void)services;
    int status = fcx_ofi_select(config, &info);
    if (status)
        return status;
    struct ofi_fabric *fabric = new_fabric(info);
    if (!fabric)
        return -ENOMEM;
    fabric->nic_named = config->nic != NULL;
    fcx_ofi_psm_describe_gpu(fabric, config->features);
    /* Every long message then fits its receive, and so none needs the spill area. */
    if (config->features & FABCTX_MATCH)
        fabric->quirks &= ~(unsigned)FCX_QUIRK_UNSAFE_TRUNCATION;
    struct ofi_opx_override job_key;
    status = fcx_ofi_opx_set_job(fabric, config->job, &job_key);
    if (!status)
        status = open_domain(fabric);
    fcx_ofi_opx_restore(&job_key);
    if (status)
        close_fabric(&fabric->base);
    else
        *opened = &fabric->base;
    return status;
}

int fcx_ofi_adopt(struct fid_domain *domain, const struct fi_info *info,
                  struct fcx_fabric **adopted)
{
    if (info->domain_attr->mr_mode & (FI_MR_RAW | FI_MR_RMA_EVENT))
        return fcx_services.fail(-EOPNOTSUPP,
                                 "the domain demands FI_MR_RAW or FI_MR_RMA_EVENT, which fabctx "
                                 "does not meet; leave them out of the hints");
    struct ofi_fabric *fabric = new_fabric(fi_dupinfo(info));
    if (!fabric)
        return -ENOMEM;
    fabric->domain = domain;
    *adopted = &fabric->base;
    return 0;
}

void fcx_ofi_bind(struct fcx_fabric *fabric, struct fid_ep *ep)
{
    ofi_fabric_of(fabric)->bound_ep = ep;
}

const struct fcx_backend fcx_ofi_backend = {.abi = FCX_PLUGIN_ABI,
                                            .open = open_fabric,
                                            .list = fcx_ofi_list,
                                            .next_default = fcx_ofi_next_default};
