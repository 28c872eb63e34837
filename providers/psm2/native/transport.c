/* A PSM2 endpoint with its matched queue, and its connections. */
#include "native.h"

#include "core/clock.h"

#include <stdlib.h>
#include <string.h>

/* The key of a job that has no name. Those with one have an odd hash. */
#define NAMELESS_JOB UINT64_C(0x6661626374780000)
#define EPID_FORMAT 7
/* libpsm2 raises this to its shortest time-outs: 2 s to connect, and 1 s to close. */
#define SHORTEST 1
/* After an unanswered connect, the other peers have the endpoint to themselves for this long. */
#define CONNECT_PAUSE (500 * FCX_MS)

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct native_transport *transport = native_transport_of(base);
    psm2_epid_t epid = 0;
    if (len == sizeof(epid))
        memcpy(&epid, address, len);
    /* libpsm2 aborts on an id of a later format than its own. */
    if (!epid || (epid & EPID_FORMAT) > (transport->epid & EPID_FORMAT))
        return transport->host->fail(
            -EINVAL, "these %zu bytes are no address of psm2-native; pass a psm2_epid_t", len);
    struct native_peer *peer = calloc(1, sizeof(*peer));
    if (!peer)
        return transport->host->fail(-ENOMEM, "out of memory for a peer");
    peer->epid = epid;
    fcx_list_append(&transport->peers, &peer->link);
    *handle = (uintptr_t)peer;
    return 0;
}

/* The connection stays until close: disconnecting would wait for the peer. */
static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct native_peer *peer = native_peer_of(handle);
    (void)base;
    fcx_list_remove(&peer->link);
    free(peer);
}

static bool peer_exists(struct fcx_transport *base, uint64_t handle)
{
    const struct native_transport *transport = native_transport_of(base);
    return transport->host->psm->exists(transport->epid, native_peer_of(handle)->epid);
}

/* libpsm2 can only connect by blocking. It does so in the shortest stretches that it allows, and
 * the library ends them when connect_timeout_ms has passed. */
int fcx_native_connect(struct native_transport *transport, struct native_peer *peer)
{
    if (fcx_now_coarse() < peer->next_attempt)
        return -EAGAIN;
    psm2_epaddr_t epaddr;
    psm2_error_t of_peer,
        error = psm2_ep_connect(transport->ep, 1, &peer->epid, NULL, &of_peer, &epaddr, SHORTEST);
    if (error == PSM2_OK) {
        peer->epaddr = epaddr;
        return 0;
    }
    if (error != PSM2_TIMEOUT)
        return fcx_native_fail(transport->host, "psm2_ep_connect", error) == -ENOMEM ? -ENOMEM
                                                                                     : -ECONNRESET;
    peer->next_attempt = fcx_now_coarse() + CONNECT_PAUSE;
    return -EAGAIN;
}

static void close_transport(struct fcx_transport *base)
{
    struct native_transport *transport = native_transport_of(base);
    if (transport->mq)
        psm2_mq_finalize(transport->mq);
    if (transport->ep)
        psm2_ep_close(transport->ep, PSM2_EP_CLOSE_GRACEFUL, SHORTEST);
    FCX_FOR_EACH (link, &transport->peers)
        free(fabctx_container_of(link, struct native_peer, link));
    transport->host->psm->unclaim();
    free(transport);
}

static int start(struct native_transport *transport, int unit, uint64_t job)
{
    struct psm2_ep_open_opts opts;
    psm2_uuid_t key;
    psm2_ep_t ep;
    psm2_mq_t mq;
    fcx_job_key(job ? job : NAMELESS_JOB, key);
    psm2_ep_open_opts_get_defaults(&opts);
    opts.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    if (unit >= 0)
        opts.unit = unit;
    psm2_error_t error = psm2_ep_open(key, &opts, &ep, &transport->epid);
    if (error != PSM2_OK)
        return fcx_native_fail(transport->host, "psm2_ep_open", error);
    transport->ep = ep;
    psm2_error_register_handler(ep, PSM2_ERRHANDLER_NO_HANDLER);
    if ((error = psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq)) != PSM2_OK)
        return fcx_native_fail(transport->host, "psm2_mq_init", error);
    transport->mq = mq;
    transport->base.address_len = sizeof(transport->epid);
    memcpy(transport->base.address, &transport->epid, sizeof(transport->epid));
    return 0;
}

int fcx_native_open_transport(struct fcx_fabric *base, const struct fcx_transport_config *config,
                              struct fcx_transport **opened)
{
    const struct native_fabric *fabric = (struct native_fabric *)base;
    int status = fabric->host->psm->claim();
    if (status)
        return status;
    struct native_transport *transport = calloc(1, sizeof(*transport));
    if (!transport) {
        fabric->host->psm->unclaim();
        return fabric->host->fail(-ENOMEM, "out of memory for an endpoint");
    }
    /* The one-sided slots stay empty, since no fabric has the feature. */
    transport->base = (struct fcx_transport){.ops = {.peer_add = peer_add,
                                                     .peer_remove = peer_remove,
                                                     .close = close_transport,
                                                     .peer_exists = peer_exists},
                                             .max_inject = NATIVE_MAX_INJECT,
                                             .max_send_iov = 1,
                                             .max_recv_iov = 1,
                                             .fd = -1};
    fcx_native_choose_message_ops(&transport->base.ops);
    transport->host = fabric->host;
    fcx_list_init(&transport->peers);
    if ((status = start(transport, fabric->unit, config->job)))
        close_transport(&transport->base);
    else
        *opened = &transport->base;
    return status;
}
