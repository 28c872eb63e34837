/* Peers. Each is only its address until the first operation needs a UCP endpoint. */
#include "emulation.h"

#include "common/sockets.h"
#include "core/clock.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* How long close lets the transports send what they have buffered, and then tear down. */
#define LINGER (200 * FCX_MS)
/* The bytes of a header, a worker's id and one device. */
#define SHORTEST_ADDRESS 12
/* The low bits of an address's first byte are the version of its format. */
#define ADDRESS_VERSION_MASK 0xf
#define NEWEST_ADDRESS_VERSION 1

static struct ucx_peer *peer_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct ucx_peer, link);
}

int fcx_ucx_peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    /* UCX has no call that checks an address, and can crash on a bad one. */
    if (len < SHORTEST_ADDRESS ||
        (*(const uint8_t *)address & ADDRESS_VERSION_MASK) > NEWEST_ADDRESS_VERSION)
        return transport->fabric->services->fail(
            -EINVAL, "these %zu bytes are no address of ucx; pass what ucp_worker_get_address gave",
            len);
    struct ucx_peer *peer = malloc(sizeof(*peer) + len);
    if (!peer)
        return transport->fabric->services->fail(-ENOMEM, "out of memory for a peer");
    *peer = (struct ucx_peer){.transport = transport,
                              .is_self = len == base->address_len &&
                                         memcmp(address, base->address, len) == 0};
    memcpy(peer->address, address, len);
    fcx_list_append(&transport->idle_peers, &peer->link);
    *handle = (uintptr_t)peer;
    return 0;
}

static void move_to(struct fcx_link *list, struct ucx_peer *peer)
{
    fcx_list_remove(&peer->link);
    fcx_list_append(list, &peer->link);
}

static void on_failure(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    struct ucx_peer *peer = arg;
    (void)ep, (void)status;
    peer->failed = true;
    peer->ep = NULL;
    move_to(&peer->transport->lost_peers, peer);
    fcx_ucx_abandon_accesses(peer);
}

uint64_t fcx_ucx_take_lost_peer(struct ucx_transport *transport)
{
    struct ucx_peer *peer = peer_at(transport->lost_peers.next);
    move_to(&transport->connected_peers, peer);
    return (uintptr_t)peer;
}

static ucs_status_t create_endpoint(struct ucx_transport *transport, struct ucx_peer *peer)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = (const ucp_address_t *)peer->address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {on_failure, peer}};
    /* Error handling would rule out the "self" transport. */
    if (!peer->is_self && transport->fabric->detects_failures)
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    ucp_ep_h ep;
    ucs_status_t status = ucp_ep_create(transport->worker, &params, &ep);
    if (status == UCS_OK)
        peer->opened = ep;
    if (status == UCS_OK && !peer->failed) {
        peer->ep = ep;
        move_to(&transport->connected_peers, peer);
    }
    return status;
}

static int connect_to(struct ucx_transport *transport, struct ucx_peer *peer)
{
    fcx_ucx_mute();
    ucs_status_t status = create_endpoint(transport, peer);
    int result =
        status == UCS_OK ? 0 : fcx_ucx_fail(transport->fabric->services, "connecting", status);
    fcx_ucx_unmute();
    /* A lack of file descriptors here must not count as a failure of the peer. */
    int shortage = result ? fcx_ucx_diagnose_fds(transport->fabric->services) : 0;
    if (shortage)
        return shortage;
    return result == -EIO ? -ECONNRESET : result;
}

int fcx_ucx_prepare(struct ucx_transport *transport, struct ucx_peer *peer)
{
    int status = peer->ep || peer->failed ? 0 : connect_to(transport, peer);
    if (status)
        return status;
    return peer->ep ? fcx_ucx_reserve(transport) : -ECONNRESET;
}

/* UCX finishes the close during later progress, and no longer calls `on_failure`. */
static void disconnect(struct ucx_peer *peer, bool force)
{
    ucp_ep_h ep = peer->opened;
    /* UCX refuses force without error handling. */
    force &= !peer->is_self && peer->transport->fabric->detects_failures;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = force ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    ucs_status_ptr_t request = ep ? ucp_ep_close_nbx(ep, &param) : NULL;
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    peer->ep = peer->opened = NULL;
}

/* UCX itself never notices a peer that died before it had answered the connection. */
void fcx_ucx_peer_failed(struct fcx_transport *base, uint64_t handle)
{
    struct ucx_peer *peer = ucx_peer_of(handle);
    (void)base;
    peer->failed = true;
    disconnect(peer, true);
    fcx_ucx_abandon_accesses(peer);
}

void fcx_ucx_peer_remove(struct fcx_transport *base, uint64_t handle)
{
    struct ucx_peer *peer = ucx_peer_of(handle);
    (void)base;
    disconnect(peer, peer->failed);
    fcx_list_remove(&peer->link);
    free(peer);
}

static void forget_flush(struct ucx_transport *transport)
{
    if (transport->last_flush)
        ucp_request_free(transport->last_flush);
    transport->last_flush = NULL;
}

/* Flushes one peer after another, and tells whether one has yet to acknowledge all its bytes. */
static bool awaits_peer(struct ucx_transport *transport)
{
    struct fcx_link *peers = &transport->connected_peers;
    for (;;) {
        if (transport->last_flush &&
            ucp_request_check_status(transport->last_flush) == UCS_INPROGRESS)
            return true;
        forget_flush(transport);
        if (fcx_list_empty(peers) || peer_at(peers->next)->flushed)
            return false;
        struct ucx_peer *peer = peer_at(peers->next);
        peer->flushed = true;
        move_to(peers, peer);
        ucs_status_ptr_t request =
            peer->ep ? ucp_ep_flush_nbx(peer->ep, &(ucp_request_param_t){0}) : NULL;
        transport->last_flush = UCS_PTR_IS_PTR(request) ? request : NULL;
    }
}

/* UCX does not say which sockets are its own, so unsent bytes in any socket of the process only
 * raise the question, and a flush answers it. A flush alone would also wait for a peer that has all
 * the bytes, and merely does not poll. */
bool fcx_ucx_has_unsent(struct fcx_transport *base)
{
    return fcx_sockets_have_unsent(fcx_sockets_find(NULL, NULL)) &&
           awaits_peer(ucx_transport_of(base));
}

static void flush_worker(struct ucx_transport *transport)
{
    int64_t deadline = fcx_now() + LINGER;
    ucs_status_ptr_t request = ucp_worker_flush_nbx(transport->worker, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(request))
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && fcx_now() < deadline)
        if (!ucp_worker_progress(transport->worker))
            sched_yield();
    ucp_request_free(request);
}

void fcx_ucx_disconnect_all(struct ucx_transport *transport)
{
    forget_flush(transport);
    flush_worker(transport);
    fcx_ucx_release_keys(transport);
    while (!fcx_list_empty(&transport->lost_peers))
        fcx_ucx_take_lost_peer(transport);
    FCX_FOR_EACH (link, &transport->connected_peers)
        disconnect(peer_at(link), true);
    int64_t deadline = fcx_now() + LINGER;
    while (ucp_worker_progress(transport->worker) && fcx_now() < deadline)
        continue;
}

void fcx_ucx_free_peers(struct ucx_transport *transport)
{
    FCX_FOR_EACH (link, &transport->idle_peers)
        free(peer_at(link));
    FCX_FOR_EACH (link, &transport->connected_peers)
        free(peer_at(link));
}
