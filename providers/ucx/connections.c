/* UCP endpoints, of which there is one for each address in use. */
#include "emulation.h"

#include "common/sockets.h"
#include "core/clock.h"

#include <sched.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* How long close lets the transports send what they have buffered, and then tear down. */
#define LINGER (200 * FCX_MS)
/* This bounds the system calls of one tick. */
#define CHECKS_PER_TICK 256

#define CONNECTION_AT(at, field) fabctx_container_of(at, struct ucx_connection, field)

static int compare(const void *a, const void *b)
{
    const struct ucx_connection *one = a, *other = b;
    if (one->address_len != other->address_len)
        return one->address_len < other->address_len ? -1 : 1;
    return memcmp(one->address, other->address, one->address_len);
}

static void fail(struct ucx_connection *connection)
{
    struct ucx_transport *transport = connection->transport;
    if (connection->failed)
        return;
    connection->failed = true;
    tdelete(connection, &transport->by_address, compare);
    for (struct ucx_peer *peer = connection->peers; peer; peer = peer->next) {
        peer->failed = true;
        peer->ep = NULL;
        fcx_list_remove(&peer->link);
        fcx_list_append(&transport->lost_peers, &peer->link);
    }
}

static void abandon_accesses(struct ucx_connection *connection)
{
    for (struct ucx_peer *peer = connection->peers; peer; peer = peer->next)
        fcx_ucx_abandon_accesses(peer);
}

static void on_failure(void *connection, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep, (void)status;
    fail(connection);
    abandon_accesses(connection);
}

/* UCX finishes the close during later progress, and no longer calls `on_failure`. */
static void close_endpoint(struct ucx_connection *connection)
{
    /* UCX refuses force without error handling. */
    bool force = !connection->is_self && connection->transport->fabric->detects_failures;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = force ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    fail(connection);
    ucs_status_ptr_t request = connection->ep ? ucp_ep_close_nbx(connection->ep, &param) : NULL;
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    connection->ep = NULL;
}

void fcx_ucx_break(struct ucx_connection *connection)
{
    close_endpoint(connection);
    abandon_accesses(connection);
}

static void destroy(struct ucx_connection *connection)
{
    close_endpoint(connection);
    fcx_list_remove(&connection->link);
    fcx_list_remove(&connection->kept);
    free(connection);
}

static int create_endpoint(struct ucx_connection *connection)
{
    const struct ucx_fabric *fabric = connection->transport->fabric;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = connection->address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {on_failure, connection}};
    /* Error handling would rule out the "self" transport. */
    if (!connection->is_self && fabric->detects_failures)
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    ucp_ep_h ep;
    fcx_ucx_mute();
    ucs_status_t status = ucp_ep_create(connection->transport->worker, &params, &ep);
    int result = status == UCS_OK ? 0 : fcx_ucx_fail(fabric->services, "connecting", status);
    fcx_ucx_unmute();
    if (!result) {
        connection->ep = ep;
        return connection->failed ? -ECONNRESET : 0;
    }
    /* A lack of file descriptors here must not count as a failure of the peer. */
    int shortage = fcx_ucx_diagnose_fds(fabric->services);
    return shortage ? shortage : result == -EIO ? -ECONNRESET : result;
}

static int create(const struct ucx_connection *wanted, struct ucx_connection **made)
{
    struct ucx_transport *transport = wanted->transport;
    struct ucx_connection *connection = *made = malloc(sizeof(*connection) + wanted->address_len);
    if (connection) {
        *connection = *wanted;
        connection->address = memcpy(connection + 1, wanted->address, wanted->address_len);
    }
    if (!connection || !tsearch(connection, &transport->by_address, compare)) {
        free(connection);
        transport->fabric->services->fail(-ENOMEM, "out of memory for a connection");
        return -ENOMEM;
    }
    fcx_list_append(&transport->connections, &connection->link);
    fcx_list_init(&connection->kept);
    int status = create_endpoint(connection);
    if (status)
        destroy(connection);
    return status;
}

int fcx_ucx_connect(struct ucx_peer *peer, const void *address, size_t len)
{
    const struct fcx_transport *own = &peer->transport->base;
    struct ucx_connection wanted = {.transport = peer->transport,
                                    .address = address,
                                    .address_len = len,
                                    .is_self = len == own->address_len &&
                                               memcmp(address, own->address, len) == 0};
    struct ucx_connection **found = tfind(&wanted, &peer->transport->by_address, compare);
    struct ucx_connection *connection = found ? *found : NULL;
    int status = found ? 0 : create(&wanted, &connection);
    if (status)
        return status;
    fcx_list_detach(&connection->kept);
    peer->ep = connection->ep;
    peer->connection = connection;
    peer->next = connection->peers;
    connection->peers = peer;
    return 0;
}

static bool is_of_no_use(const struct ucx_connection *connection)
{
    return connection->failed ||
           connection->transport->fabric->services->presence(&connection->local) == FCX_ABSENT;
}

void fcx_ucx_leave(struct ucx_peer *peer)
{
    struct ucx_connection *connection = peer->connection;
    struct ucx_peer **at = &connection->peers;
    while (*at != peer)
        at = &(*at)->next;
    *at = peer->next;
    if (connection->peers)
        return;
    if (is_of_no_use(connection))
        destroy(connection);
    else
        fcx_list_append(&connection->transport->kept, &connection->kept);
}

void fcx_ucx_tick(struct fcx_transport *base)
{
    struct fcx_link *kept = &ucx_transport_of(base)->kept, *last = kept->prev;
    for (size_t checks = 0; checks < CHECKS_PER_TICK && !fcx_list_empty(kept); checks++) {
        struct fcx_link *link = kept->next;
        bool is_last = link == last;
        fcx_list_remove(link);
        fcx_list_append(kept, link);
        if (is_of_no_use(CONNECTION_AT(link, kept)))
            destroy(CONNECTION_AT(link, kept));
        if (is_last)
            return;
    }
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
    struct fcx_link *all = &transport->connections;
    for (;;) {
        if (transport->last_flush &&
            ucp_request_check_status(transport->last_flush) == UCS_INPROGRESS)
            return true;
        forget_flush(transport);
        if (fcx_list_empty(all) || CONNECTION_AT(all->next, link)->flushed)
            return false;
        struct ucx_connection *connection = CONNECTION_AT(all->next, link);
        connection->flushed = true;
        fcx_list_remove(&connection->link);
        fcx_list_append(all, &connection->link);
        ucs_status_ptr_t request =
            connection->failed ? NULL : ucp_ep_flush_nbx(connection->ep, &(ucp_request_param_t){0});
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
    FCX_FOR_EACH (link, &transport->connections)
        destroy(CONNECTION_AT(link, link));
    int64_t deadline = fcx_now() + LINGER;
    while (ucp_worker_progress(transport->worker) && fcx_now() < deadline)
        continue;
}
