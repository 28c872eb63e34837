/* A libfabric endpoint with its queue and its address vector. */
#include "ofi.h"

#include "opx.h"
#include "psm.h"
#include "tcp.h"

#include <rdma/fi_cm.h>

#include <stdlib.h>

/* Some providers state a huge size to mean no limit, and a queue of that size would be
 * allocated. */
#define QUEUE_SIZE_LIMIT 4096

static void key_release(struct fcx_transport *base, struct fcx_rkey *rkey)
{
    (void)base;
    (void)rkey;
}

static int close_endpoint(struct ofi_transport *transport)
{
    return transport->fabric->quirks & FCX_QUIRK_KERNEL_TCP ? fcx_ofi_tcp_close_endpoint(transport)
                                                            : fi_close(&transport->ep->fid);
}

static void close_transport(struct fcx_transport *base)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    struct ofi_fabric *fabric = transport->fabric;
    fcx_ofi_psm_closing(transport);
    /* Some providers refuse to close an endpoint that has registrations. Operations in flight may
     * still use those, so they are closed before the endpoint only after such a refusal. */
    bool busy = transport->ep && close_endpoint(transport) == -FI_EBUSY;
    if (fabric->base.mr_on_endpoint)
        fcx_ofi_revoke_all(fabric);
    if (busy)
        fi_close(&transport->ep->fid);
    fcx_ofi_close_av(transport);
    if (transport->cq)
        fi_close(&transport->cq->fid);
    fcx_ofi_psm_closed(transport);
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
    if (features & FABCTX_SLEEP && !(fabric->quirks & FCX_QUIRK_NO_WAIT_FD) &&
        fi_cq_open(fabric->domain, &attr, &transport->cq, NULL) == 0) {
        if (fi_control(&transport->cq->fid, FI_GETWAIT, &transport->base.fd) != 0)
            transport->base.fd = -1;
        return 0;
    }
    attr.wait_obj = FI_WAIT_NONE;
    int result = fi_cq_open(fabric->domain, &attr, &transport->cq, NULL);
    return result ? fcx_ofi_fail(fabric, "fi_cq_open", result) : 0;
}

static int open_endpoint(struct ofi_transport *transport, const struct fcx_transport_config *config)
{
    const struct ofi_fabric *fabric = transport->fabric;
    if (fabric->quirks & FCX_QUIRK_PSM)
        return fcx_ofi_psm_open_endpoint(transport, config->features, config->job);
    if (fabric->quirks & FCX_QUIRK_SHM)
        return fcx_ofi_shm_open_endpoint(transport);
    int result = fi_endpoint(fabric->domain, fabric->info, &transport->ep, NULL);
    return result ? fcx_ofi_fail(fabric, "fi_endpoint", result) : 0;
}

static int enable(struct ofi_transport *transport)
{
    const struct ofi_fabric *fabric = transport->fabric;
    int result = fcx_ofi_open_av(transport);
    if (result)
        return result;
    result = fi_ep_bind(transport->ep, &transport->av->fid, 0);
    if (!result)
        result = fi_ep_bind(transport->ep, &transport->cq->fid, FI_TRANSMIT | FI_RECV);
    if (result)
        return fcx_ofi_fail(fabric, "fi_ep_bind", result);
    struct ofi_opx_override unit;
    int status = fcx_ofi_opx_set_unit(fabric, &unit);
    if (status)
        return status;
    result = fi_enable(transport->ep);
    fcx_ofi_opx_restore(&unit);
    if (result)
        return fcx_ofi_fail(fabric, "fi_enable", result);
    transport->base.address_len = sizeof(transport->base.address);
    result = fi_getname(&transport->ep->fid, transport->base.address, &transport->base.address_len);
    return result ? fcx_ofi_fail(fabric, "fi_getname", result) : 0;
}

static int open_enabled(struct ofi_transport *transport, const struct fcx_transport_config *config)
{
    if (transport->fabric->quirks & FCX_QUIRK_KERNEL_TCP)
        return fcx_ofi_tcp_open_endpoint(transport, &config->listen, enable);
    int status = open_endpoint(transport, config);
    return status ? status : enable(transport);
}

static int start(struct ofi_transport *transport, const struct fcx_transport_config *config)
{
    struct ofi_fabric *fabric = transport->fabric;
    int status = open_queue(transport, config->features);
    if (!status)
        status = open_enabled(transport, config);
    if (!status)
        status = fcx_ofi_psm_measure_tags(transport);
    if (!status && config->features & FABCTX_ATOMIC)
        status = fcx_ofi_check_atomics(transport);
    if (status)
        return status;
    fcx_ofi_choose_message_ops(transport, config->features);
    if (fabric->base.mr_on_endpoint)
        fabric->bound_ep = transport->ep;
    return fcx_ofi_register_own(fabric);
}

/* rxm's default. A longer send keeps its place in the pool until it is matched. */
#define RXM_EAGER_MAX 16384

/* rxm fails what a lost connection holds, but not a long send that waits for its receiver to read
 * it. */
static bool reclaim(struct fcx_transport *base, struct fabctx_req *req)
{
    (void)base, (void)req;
    return true;
}

static void set_limits(struct ofi_transport *transport)
{
    const struct ofi_fabric *fabric = transport->fabric;
    struct fcx_transport *base = &transport->base;
    unsigned quirks = fabric->quirks;
    /* PSM and plain tcp allocate as they go, whatever size they state. */
    if (quirks & FCX_QUIRK_PSM || (quirks & FCX_QUIRK_KERNEL_TCP && !(quirks & FCX_QUIRK_RXM)))
        return;
    /* So do the later releases of rxm and shm, for receives. */
    if (!(quirks & (FCX_QUIRK_RXM | FCX_QUIRK_SHM)) ||
        quirks & (FCX_QUIRK_FIXED_RECEIVE_POOL | FCX_QUIRK_SHARED_RECEIVE_POOL))
        base->max_receives = fabric->info->rx_attr->size;
    base->max_sends = fabric->info->tx_attr->size;
    if (quirks & FCX_QUIRK_RXM) {
        base->advice.receives_setting = RXM_RECEIVES_SETTING;
        base->advice.sends_setting = RXM_SENDS_SETTING;
        base->max_eager = RXM_EAGER_MAX;
        /* rxm's rendezvous never ends unless the receive, with its spill piece, takes some bytes of
         * every piece of the send. */
        base->max_last_piece_offset = fabric->spill.iov_len / 2;
    }
}

/* A round trip costs most on tcp. shm copies a message that it cannot inject by a system call, and
 * then answers it. */
static void set_packing(struct ofi_transport *transport)
{
    unsigned quirks = transport->fabric->quirks;
    transport->base.max_packed = quirks & FCX_QUIRK_KERNEL_TCP ? 64 << 10 : 0;
    if (quirks & FCX_QUIRK_SHM)
        transport->base.best_pack = transport->base.max_inject;
}

int fcx_ofi_open_transport(struct fcx_fabric *base, const struct fcx_transport_config *config,
                           struct fcx_transport **opened)
{
    struct ofi_fabric *fabric = ofi_fabric_of(base);
    const struct fi_info *info = fabric->info;
    struct ofi_transport *transport = calloc(1, sizeof(*transport));
    if (!transport)
        return fcx_services.fail(-ENOMEM, "out of memory for an endpoint");
    transport->fabric = fabric;
    transport->pieces[1] = fabric->spill;
    transport->base = (struct fcx_transport){
        .ops = {.put = fcx_ofi_put,
                .key_import = fcx_ofi_key_import,
                .key_release = key_release,
                .close = close_transport,
                .overflowed = fcx_ofi_overflowed},
        .max_inject = fcx_ofi_max_inject(fabric),
        .max_send_iov = info->tx_attr->iov_limit,
        .max_recv_iov = info->rx_attr->iov_limit - (fabric->spill.iov_len != 0),
        .truncation_copies_nothing = fabric->quirks & FCX_QUIRK_TRUNCATION_COPIES_NOTHING,
        .no_wildcards = fabric->quirks & FCX_QUIRK_NO_WILDCARDS,
        .fd = -1,
        .advice = {.too_long = ", or raise its " FCX_SPILL_SETTING " or its `ulimit -v`",
                   .no_wildcards = ", or use tcp, or libfabric 1.19 or later"},
    };
    if (fabric->quirks & FCX_QUIRK_INJECT_PAYS && transport->base.max_inject)
        transport->inject_limit = transport->base.max_inject + 1;
    if (!(fabric->quirks & FCX_QUIRK_INJECT_CONTENDS))
        transport->tagged_inject_limit = transport->inject_limit;
    transport->ordered_write_limit = fcx_ofi_ordered_write_limit(fabric);
    if (transport->base.no_wildcards && config->features & FABCTX_SOURCE)
        transport->envelope_shift = base->tag_bits - FCX_ENVELOPE_BITS;
    set_limits(transport);
    set_packing(transport);
    if (fabric->quirks & FCX_QUIRK_RXM && fabric->quirks & FCX_QUIRK_KERNEL_TCP)
        transport->base.ops.reclaim = reclaim;
    fcx_ofi_choose_completion_ops(transport, config->features);

    int status = start(transport, config);
    if (!status && fabric->quirks & FCX_QUIRK_SHM)
        status = fcx_ofi_shm_choose_ops(transport, config->features);
    if (!status && fabric->quirks & FCX_QUIRK_KERNEL_TCP)
        status = fcx_ofi_tcp_choose_ops(transport);
    if (status)
        transport->base.ops.close(&transport->base);
    else
        *opened = &transport->base;
    return status;
}
