/* A libfabric endpoint with its queue and its address vector. */
#include "ofi.h"

#include "core/clock.h"
#include "opx.h"
#include "psm.h"

#include <rdma/fi_cm.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Some providers state no limit, and a queue of that size would be allocated. */
#define QUEUE_SIZE_LIMIT 4096

static int check_address(const struct ofi_transport *transport, const char *address, size_t len)
{
    const struct ofi_fabric *fabric = transport->fabric;
    bool text = fabric->quirks & FCX_QUIRK_TEXT_ADDRESS || fabric->info->addr_format == FI_ADDR_STR;
    if (text ? len > 1 && *address && memchr(address, '\0', len)
             : len == transport->base.address_len)
        return 0;
    return fabric->host->fail(
        -EINVAL, "these %zu bytes are no address of %s; pass the whole of what fi_getname gave",
        len, fabric->base.provider);
}

static int insert(struct ofi_transport *transport, const void *address, size_t len,
                  uint64_t *handle)
{
    const struct ofi_fabric *fabric = transport->fabric;
    /* Providers read it as a struct, so it must be aligned. */
    uint64_t aligned[FCX_NATIVE_ADDRESS_MAX / sizeof(uint64_t)];
    memcpy(aligned, address, len < sizeof(aligned) ? len : sizeof(aligned));
    ((char *)aligned)[sizeof(aligned) - 1] = '\0';
    *handle = FI_ADDR_NOTAVAIL;
    if (fi_av_insert(transport->av, aligned, 1, handle, 0, NULL) == 1 &&
        *handle != FI_ADDR_NOTAVAIL) {
        transport->addresses++;
        return 0;
    }
    if (transport->addresses >= fabric->info->domain_attr->ep_cnt)
        return fabric->host->fail(-ENOSPC,
                                  "%s takes no more than %zu peers%s, or use another provider",
                                  fabric->base.provider, transport->addresses,
                                  fabric->quirks & FCX_QUIRK_KEEP_ADDRESSES
                                      ? ", removed ones included; open another endpoint"
                                      : "; remove some");
    return fabric->host->fail(-EINVAL, "%s refused the address; FI_LOG_LEVEL=warn may say why",
                              fabric->base.provider);
}

/* shm crashes on a large message from an address that was removed, and counts every insert against
 * its limit. So an address stays, and is inserted only once. */
static int insert_once(struct ofi_transport *transport, const char *text, uint64_t *handle)
{
    struct ofi_kept_address *kept;
    for (kept = transport->kept; kept; kept = kept->next) {
        if (strcmp(kept->text, text) == 0) {
            *handle = kept->handle;
            return 0;
        }
    }
    size_t len = strlen(text) + 1;
    if (!(kept = malloc(sizeof(*kept) + len)))
        return transport->fabric->host->fail(-ENOMEM, "out of memory for an address");
    int status = insert(transport, text, len, handle);
    if (status) {
        free(kept);
        return status;
    }
    kept->next = transport->kept;
    kept->handle = *handle;
    memcpy(kept->text, text, len);
    transport->kept = kept;
    return 0;
}

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    const unsigned kept_text = FCX_QUIRK_KEEP_ADDRESSES | FCX_QUIRK_TEXT_ADDRESS;
    struct ofi_transport *transport = ofi_transport_of(base);
    int status = check_address(transport, address, len);
    if (status)
        return status;
    return (transport->fabric->quirks & kept_text) == kept_text
               ? insert_once(transport, address, handle)
               : insert(transport, address, len, handle);
}

static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    if (!(transport->fabric->quirks & FCX_QUIRK_KEEP_ADDRESSES) &&
        fi_av_remove(transport->av, &handle, 1, 0) == 0)
        transport->addresses--;
}

static void key_release(struct fcx_transport *base, struct fcx_rkey *rkey)
{
    (void)base;
    (void)rkey;
}

static void close_transport(struct fcx_transport *base)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    struct ofi_fabric *fabric = transport->fabric;
    /* Some providers close no endpoint that has registrations, but operations in flight may still
     * use those, so they go first only if they must. */
    bool busy = transport->ep && fi_close(&transport->ep->fid) == -FI_EBUSY;
    if (fabric->base.mr_on_endpoint)
        fcx_ofi_revoke_all(fabric);
    if (busy)
        fi_close(&transport->ep->fid);
    if (transport->av)
        fi_close(&transport->av->fid);
    if (transport->cq)
        fi_close(&transport->cq->fid);
    fcx_ofi_psm_closed(transport);
    while (transport->kept) {
        struct ofi_kept_address *kept = transport->kept;
        transport->kept = kept->next;
        free(kept);
    }
    free(transport);
}

static size_t limited(size_t size)
{
    return size < QUEUE_SIZE_LIMIT ? size : QUEUE_SIZE_LIMIT;
}

static int open_queue(struct ofi_transport *transport, uint64_t features)
{
    const struct ofi_fabric *fabric = transport->fabric;
    struct fi_cq_attr attr = {
        .size = limited(fabric->info->tx_attr->size) + limited(fabric->info->rx_attr->size),
        .format = FI_CQ_FORMAT_TAGGED,
        .wait_obj = FI_WAIT_FD,
    };
    if (features & FABCTX_SLEEP && !(fabric->quirks & FCX_QUIRK_NO_DESCRIPTOR) &&
        fi_cq_open(fabric->domain, &attr, &transport->cq, NULL) == 0) {
        if (fi_control(&transport->cq->fid, FI_GETWAIT, &transport->base.fd) != 0)
            transport->base.fd = -1;
        return 0;
    }
    attr.wait_obj = FI_WAIT_NONE;
    int result = fi_cq_open(fabric->domain, &attr, &transport->cq, NULL);
    return result ? fcx_ofi_fail(fabric, "fi_cq_open", result) : 0;
}

static int open_endpoint(struct ofi_transport *transport, uint64_t job)
{
    const struct ofi_fabric *fabric = transport->fabric;
    if (fabric->quirks & FCX_QUIRK_PSM2)
        return fcx_ofi_psm_open_endpoint(transport, job);
    int result = fi_endpoint(fabric->domain, fabric->info, &transport->ep, NULL);
    return result ? fcx_ofi_fail(fabric, "fi_endpoint", result) : 0;
}

/* shm names its file after the process id, and refuses to start if a killed process with the same
 * id has left one. A peer that still maps that file would also take it for ours. */
static void make_name_unique(struct ofi_transport *transport)
{
    char name[192];
    size_t len = sizeof(name) - 24;
    if (!(transport->fabric->quirks & FCX_QUIRK_TEXT_ADDRESS) ||
        fi_getname(&transport->ep->fid, name, &len) != 0)
        return;
    len = strlen(name);
    len += (size_t)snprintf(name + len, sizeof(name) - len, ".%" PRIx64, (uint64_t)fcx_now());
    fi_setname(&transport->ep->fid, name, len + 1);
}

static int enable(struct ofi_transport *transport)
{
    const struct ofi_fabric *fabric = transport->fabric;
    struct fi_av_attr attr = {.type = FI_AV_TABLE};
    int result = fi_av_open(fabric->domain, &attr, &transport->av, NULL);
    if (result)
        return fcx_ofi_fail(fabric, "fi_av_open", result);
    if ((result = fi_ep_bind(transport->ep, &transport->av->fid, 0)) ||
        (result = fi_ep_bind(transport->ep, &transport->cq->fid, FI_TRANSMIT | FI_RECV)))
        return fcx_ofi_fail(fabric, "fi_ep_bind", result);
    make_name_unique(transport);
    struct ofi_opx_override card;
    int status = fcx_ofi_opx_set_card(fabric, &card);
    if (status)
        return status;
    result = fi_enable(transport->ep);
    fcx_ofi_opx_restore(&card);
    if (result)
        return fcx_ofi_fail(fabric, "fi_enable", result);
    transport->base.address_len = sizeof(transport->base.address);
    result = fi_getname(&transport->ep->fid, transport->base.address, &transport->base.address_len);
    return result ? fcx_ofi_fail(fabric, "fi_getname", result) : 0;
}

static int start(struct ofi_transport *transport, const struct fcx_transport_config *config)
{
    struct ofi_fabric *fabric = transport->fabric;
    int status;
    if ((status = open_queue(transport, config->features)) ||
        (status = open_endpoint(transport, config->job)) || (status = enable(transport)) ||
        (config->features & FABCTX_ATOMIC && (status = fcx_ofi_check_atomics(transport))))
        return status;
    fcx_ofi_choose_message_ops(transport);
    if (fabric->base.mr_on_endpoint)
        fabric->bound_ep = transport->ep;
    return fcx_ofi_register_own(fabric);
}

int fcx_ofi_open_transport(struct fcx_fabric *base, const struct fcx_transport_config *config,
                           struct fcx_transport **opened)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    const struct fi_info *info = fabric->info;
    struct ofi_transport *transport = calloc(1, sizeof(*transport));
    if (!transport)
        return fabric->host->fail(-ENOMEM, "out of memory for an endpoint");
    transport->fabric = fabric;
    transport->pieces[1] = fabric->spill;
    transport->base = (struct fcx_transport){
        .ops = {.put = fcx_ofi_put,
                .peer_add = peer_add,
                .peer_remove = peer_remove,
                .key_import = fcx_ofi_key_import,
                .key_release = key_release,
                .close = close_transport},
        .max_inject = fcx_ofi_max_inject(fabric),
        .max_send_iov = info->tx_attr->iov_limit,
        .max_recv_iov = info->rx_attr->iov_limit - (fabric->spill.iov_len != 0),
        .max_receives = fabric->quirks & FCX_QUIRK_PSM2 ? 0 : info->rx_attr->size,
        .max_unmatched =
            fabric->quirks & FCX_QUIRK_SENDS_END_IN_ORDER ? fcx_ofi_max_inject(fabric) : 0,
        .no_wildcards = fabric->quirks & FCX_QUIRK_NO_WILDCARDS,
        .fd = -1,
    };
    if (fabric->quirks & FCX_QUIRK_INJECT_PAYS && transport->base.max_inject)
        transport->inject_limit = transport->base.max_inject + 1;
    if (!(fabric->quirks & FCX_QUIRK_INJECT_CROWDS))
        transport->tagged_inject_limit = transport->inject_limit;
    if (info->tx_attr->msg_order & FI_ORDER_RAW)
        transport->ordered_write_limit = info->ep_attr->max_order_raw_size;
    if (transport->base.no_wildcards && config->features & (FABCTX_SOURCE | FABCTX_DEVICE))
        transport->envelope_shift = base->tag_bits - FCX_ENVELOPE_BITS;
    fcx_ofi_choose_completion_ops(transport);

    int status = start(transport, config);
    if (status)
        close_transport(&transport->base);
    else
        *opened = &transport->base;
    return status;
}
