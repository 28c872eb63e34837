/* A PSM2 endpoint with its matched queue, and its connections. */
#include "native.h"

#include "core/clock.h"

#include <stdlib.h>
#include <string.h>

/* Stands in for the hash of a job with no name. It is even, and every real hash is odd. */
#define NAMELESS_JOB UINT64_C(0x6661626374780000)
#define EPID_FORMAT_MASK 7 /* the low bits of an endpoint's id give its format */
/* libpsm2 raises this to its shortest time-outs: 2 s to connect, and 1 s to close. */
#define SHORTEST_TIMEOUT 1
/* After a connect has timed out, the endpoint serves its other peers for this long. */
#define CONNECT_PAUSE (500 * FCX_MS)

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct native_transport *transport = native_transport_of(base);
    psm2_epid_t epid = 0;
    if (len == sizeof(epid))
        memcpy(&epid, address, len);
    /* libpsm2 aborts on an id of a later format than its own. */
    if (!epid || (epid & EPID_FORMAT_MASK) > (transport->epid & EPID_FORMAT_MASK))
        return transport->services->fail(
            -EINVAL, "these %zu bytes are no address of psm2-native; pass a psm2_epid_t", len);
    struct native_peer *peer = calloc(1, sizeof(*peer));
    if (!peer)
        return transport->services->fail(-ENOMEM, "out of memory for a peer");
    peer->epid = epid;
    fcx_list_append(&transport->peers, &peer->link);
    *handle = (uintptr_t)peer;
    return 0;
}

/* The connection stays until close: disconnecting would wait for the peer. */
static void peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct native_peer *peer = native_peer_of(handle);
    struct native_transport *transport = native_transport_of(base);
    transport->psm->peer_remove(transport->psm_endpoint);
    if (peer->next_attempt == FCX_NEVER)
        return;
    fcx_list_remove(&peer->link);
    free(peer);
}

static bool peer_exists(struct fcx_transport *base, uint64_t handle)
{
    const struct native_transport *transport = native_transport_of(base);
    return transport->psm->peer_exists(transport->psm_endpoint, &native_peer_of(handle)->epid);
}

static void peer_connected(struct fcx_transport *base)
{
    const struct native_transport *transport = native_transport_of(base);
    transport->psm->peer_connected(transport->psm_endpoint);
}

static void tick(struct fcx_transport *base)
{
    const struct native_transport *transport = native_transport_of(base);
    transport->psm->tick(transport->psm_endpoint);
}

static int peer_isolated(struct fcx_transport *base, const void *address, size_t len)
{
    const struct native_transport *transport = native_transport_of(base);
    /* peer_add will refuse an address of another length. */
    return len == sizeof(psm2_epid_t)
               ? transport->psm->peer_isolated(transport->psm_endpoint, address)
               : 0;
}

static psm2_error_t try_to_connect(struct native_transport *transport, struct native_peer *peer,
                                   int64_t timeout)
{
    psm2_epaddr_t epaddr = NULL;
    psm2_error_t of_peer = PSM2_OK;
    psm2_error_t error =
        psm2_ep_connect(transport->ep, 1, &peer->epid, NULL, &of_peer, &epaddr, timeout);
    /* Over an adapter, this is the answer for a peer that was added twice. */
    if (error == PSM2_EPID_ALREADY_CONNECTED)
        error = PSM2_OK;
    if (error == PSM2_OK)
        peer->epaddr = epaddr;
    return error;
}

static int unreachable(const struct native_transport *transport, psm2_error_t error)
{
    int status = fcx_native_fail(transport->services, "psm2_ep_connect", error);
    return status == -ENOMEM ? status : -ECONNRESET;
}

/* libpsm2 can only connect by blocking. Each attempt is as short as it allows, and the library
 * stops trying again when connect_timeout_ms has passed. */
static int connect_in_shared_memory(struct native_transport *transport, struct native_peer *peer)
{
    if (fcx_now_coarse() < peer->next_attempt)
        return -EAGAIN;
    int status = transport->psm->check_free_fd();
    if (status)
        return status;
    psm2_error_t error = try_to_connect(transport, peer, SHORTEST_TIMEOUT);
    if (error != PSM2_TIMEOUT)
        return error == PSM2_OK ? 0 : unreachable(transport, error);
    peer->next_attempt = fcx_now_coarse() + CONNECT_PAUSE;
    return -EAGAIN;
}

/* After an attempt has timed out, another to the same id fails an assertion in libpsm2. So one
 * attempt gets the whole time-out, and the id is then remembered until close. */
static int connect_through_adapter(struct native_transport *transport, struct native_peer *peer)
{
    FCX_FOR_EACH (link, &transport->timed_out)
        if (fabctx_container_of(link, struct native_peer, link)->epid == peer->epid)
            return unreachable(transport, PSM2_TIMEOUT);
    psm2_error_t error = try_to_connect(transport, peer, transport->connect_timeout);
    if (error == PSM2_TIMEOUT) {
        peer->next_attempt = FCX_NEVER;
        fcx_list_remove(&peer->link);
        fcx_list_append(&transport->timed_out, &peer->link);
    }
    return error == PSM2_OK ? 0 : unreachable(transport, error);
}

int fcx_native_connect(struct native_transport *transport, struct native_peer *peer)
{
    int same_host = 0;
    psm2_ep_epid_share_memory(transport->ep, peer->epid, &same_host);
    return same_host && transport->psm->uses_shared_memory(FCX_PSM2)
               ? connect_in_shared_memory(transport, peer)
               : connect_through_adapter(transport, peer);
}

static void free_peers(struct fcx_link *list)
{
    FCX_FOR_EACH (link, list)
        free(fabctx_container_of(link, struct native_peer, link));
}

static void close_transport(struct fcx_transport *base)
{
    struct native_transport *transport = native_transport_of(base);
    if (transport->mq)
        psm2_mq_finalize(transport->mq);
    if (transport->ep) {
        transport->psm->begin_close(transport->psm_endpoint);
        psm2_ep_close(transport->ep, PSM2_EP_CLOSE_GRACEFUL, SHORTEST_TIMEOUT);
        transport->psm->end_close(transport->psm_endpoint);
    }
    free_peers(&transport->peers);
    free_peers(&transport->timed_out);
    free(transport);
}

static int explain_failure(const struct fcx_services *services, psm2_error_t error)
{
    if (error == PSM2_TOO_MANY_ENDPOINTS)
        return services->fail(-EBUSY, "this process has a PSM2 endpoint already, perhaps its MPI "
                                      "library's, and PSM2 was started to allow only one; set "
                                      "PSM2_MULTI_EP=1 in the launch environment");
    return fcx_native_fail(services, "psm2_ep_open", error);
}

static int start(struct native_transport *transport, int unit, uint64_t job)
{
    const struct fcx_services *services = transport->services;
    struct psm2_ep_open_opts opts;
    psm2_uuid_t key;
    psm2_ep_t ep;
    psm2_mq_t mq;
    fcx_psm_job_key(job ? job : NAMELESS_JOB, key);
    psm2_ep_open_opts_get_defaults(&opts);
    opts.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    if (unit >= 0)
        opts.unit = unit;
    int status =
        transport->psm->begin_open(FCX_PSM2, 0, &transport->base, &transport->psm_endpoint);
    if (status)
        return status;
    psm2_error_t error = psm2_ep_open(key, &opts, &ep, &transport->epid);
    transport->psm->end_open(transport->psm_endpoint, error == PSM2_OK ? &transport->epid : NULL);
    if (error != PSM2_OK)
        return explain_failure(services, error);
    transport->ep = ep;
    psm2_error_register_handler(ep, PSM2_ERRHANDLER_NO_HANDLER);
    error = psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq);
    if (error != PSM2_OK)
        return fcx_native_fail(services, "psm2_mq_init", error);
    transport->mq = mq;
    transport->base.address_len = sizeof(transport->epid);
    memcpy(transport->base.address, &transport->epid, sizeof(transport->epid));
    return 0;
}

int fcx_native_open_transport(struct fcx_fabric *base, const struct fcx_transport_config *config,
                              struct fcx_transport **opened)
{
    const struct native_fabric *fabric = (struct native_fabric *)base;
    struct native_transport *transport = calloc(1, sizeof(*transport));
    if (!transport)
        return fabric->services->fail(-ENOMEM, "out of memory for an endpoint");
    /* The one-sided slots stay empty, since the fabric refuses FABCTX_RMA. */
    transport->base = (struct fcx_transport){.ops = {.peer_add = peer_add,
                                                     .peer_remove = peer_remove,
                                                     .close = close_transport,
                                                     .peer_exists = peer_exists,
                                                     .peer_connected = peer_connected,
                                                     .tick = tick,
                                                     .peer_isolated = peer_isolated},
                                             .max_inject = NATIVE_MAX_INJECT,
                                             .max_send_iov = 1,
                                             .max_recv_iov = 1,
                                             .fd = -1};
    fcx_native_choose_message_ops(&transport->base.ops, config->features);
    transport->services = fabric->services;
    transport->psm = fabric->psm;
    if (config->connect_timeout_ms > 0)
        transport->connect_timeout = config->connect_timeout_ms * FCX_MS;
    fcx_list_init(&transport->peers);
    fcx_list_init(&transport->timed_out);
    int status = start(transport, fabric->unit, config->job);
    if (status)
        close_transport(&transport->base);
    else
        *opened = &transport->base;
    return status;
}
