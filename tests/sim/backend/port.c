/* A transport's life, its peers and keys, and its poll. */
#include "backend/backend.h"

#include <stdlib.h>
#include <string.h>

/* Handles start here, so that a peer's number cannot pass for its handle. */
#define FIRST_HANDLE 1000

/* A port's address is its place in this array, and it listens at the number after that. */
static struct port **ports;
static size_t port_count;

struct port *port_enter(struct fcx_transport *transport)
{
    struct port *port = (struct port *)transport;
    sim_burn_fuel();
    SIM_CHECK(port->fabric, "a closed transport is called");
    SIM_CHECK(port->process == sim_self->process, "the transport is another process's");
    port->drained = false;
    return port;
}

struct connection *port_connection(const struct port *port, uint64_t handle)
{
    SIM_CHECK(handle - FIRST_HANDLE < port->handle_count && port->handles[handle - FIRST_HANDLE],
              "the transport has no peer with the handle %" PRIu64, handle);
    return port->handles[handle - FIRST_HANDLE];
}

static struct connection *enter_peer(struct fcx_transport *transport, uint64_t handle)
{
    return port_connection(port_enter(transport), handle);
}

static int peer_add(struct fcx_transport *transport, const void *address, size_t len,
                    uint64_t *handle)
{
    struct port *port = port_enter(transport);
    size_t target, slot = 0;
    SIM_CHECK(len == sizeof(target), "a native address has changed its length");
    memcpy(&target, address, len);
    SIM_CHECK(target < port_count, "a native address has changed");
    if (sim_inject(sim.faults.setup_error))
        return port->fabric->services->fail(-ENOMEM, "scripted: no room for a peer");

    while (slot < port->handle_count && port->handles[slot])
        slot++;
    if (slot == port->handle_count)
        port->handles = sim_grow(port->handles, port->handle_count++, sizeof(struct connection *));
    struct connection *connection = sim_new(sizeof(*connection));
    *connection = (struct connection){
        .from = port, .to = ports[target], .handle = FIRST_HANDLE + slot, .cut_at = FCX_NEVER};
    port->connections =
        sim_grow(port->connections, port->connection_count, sizeof(struct connection *));
    port->connections[port->connection_count++] = port->handles[slot] = connection;
    *handle = connection->handle;
    return 0;
}

static int peer_add_socket(struct fcx_transport *transport, const union fcx_socket_address *socket,
                           uint64_t *handle)
{
    size_t target = ntohs(socket->v4.sin_port) - 1u;
    int status = peer_add(transport, &target, sizeof(target), handle);
    /* Nothing says that it is on this host. */
    if (!status)
        enter_peer(transport, *handle)->probed = true;
    return status;
}

static void peer_remove(struct fcx_transport *transport, uint64_t handle)
{
    struct connection *connection = enter_peer(transport, handle);
    SIM_CHECK(!connection->works, "a peer is removed while an operation names it");
    SIM_CHECK(!connection->keys, "a peer is removed before its keys are released");
    SIM_REACHED("the transport gives a handle up");
    connection->removed = true;
    connection->from->handles[handle - FIRST_HANDLE] = NULL;
}

static bool peer_exists(struct fcx_transport *transport, uint64_t handle)
{
    struct connection *connection = enter_peer(transport, handle);
    connection->probed = true;
    return connection->to->fabric;
}

static void peer_failed(struct fcx_transport *transport, uint64_t handle)
{
    network_break(enter_peer(transport, handle));
}

static void peer_disconnect(struct fcx_transport *transport, uint64_t handle)
{
    SIM_REACHED("the library has the provider give up work for a peer that is gone");
    network_break(enter_peer(transport, handle));
}

static void peer_idle(struct fcx_transport *transport, uint64_t handle)
{
    SIM_CHECK(!enter_peer(transport, handle)->one_sided_works,
              "a peer is called idle while it has a one-sided operation");
}

static void peer_abandoned(struct fcx_transport *transport, uint64_t handle)
{
    enter_peer(transport, handle);
    SIM_REACHED("a peer is abandoned with one-sided operations");
}

static int key_import(struct fcx_transport *transport, uint64_t handle, const void *key, size_t len,
                      uint64_t offset, struct fcx_rkey *rkey)
{
    struct connection *connection = enter_peer(transport, handle);
    SIM_CHECK(len == sizeof(rkey->key), "a native key has changed its length");
    if (sim_inject(sim.faults.setup_error))
        return connection->from->fabric->services->fail(-ENOMEM, "scripted: no room for a key");
    *rkey = (struct fcx_rkey){.handle = handle, .base = offset};
    memcpy(&rkey->key, key, len);
    connection->keys++;
    return 0;
}

static void key_release(struct fcx_transport *transport, struct fcx_rkey *rkey)
{
    SIM_CHECK(enter_peer(transport, rkey->handle)->keys--, "a key is released twice");
    rkey->key = 0;
}

static struct work *work_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct work, link);
}

static int report(struct work *work, struct fcx_completion *out)
{
    int status = work->status;
    memset(out, 0xc5, sizeof(*out));
    out->req = work->req;
    if (work->req) {
        SIM_CHECK(work->req->context.internal[0] == work, "a posted request's context was written");
        SIM_CHECK(work->fingerprint == work_fingerprint(work), "a posted buffer was written");
        memset(&work->req->context, 0xc5, sizeof(work->req->context));
    }
    if (is_receive(&work->op))
        out->len = work->len;
    if ((work->op.code == FCX_OP_RECV || !work->req) ||
        (work->op.code == FCX_OP_RECV_UNTAGGED && sim_provider.injects_with_word))
        out->tag = work->tag;
    if (status == -EIO)
        work->port->fabric->services->fail(status, "scripted: an operation failed");
    SIM_LOG("  provider reports code %d, status %d", work->op.code, status);
    work_free(work);
    return status;
}

int port_poll(struct fcx_transport *transport, struct fcx_completion *out, int max)
{
    struct port *port = port_enter(transport);
    network_advance(port);
    int count = 0;
    if (!sim_provider.full_batches && !fcx_list_empty(&port->reportable) && sim_one_in(4))
        max = 1;
    FCX_FOR_EACH (link, &port->reportable) {
        struct work *work = (struct work *)link;
        if (count == max || (count && work->status))
            break;
        /* The handle may be another peer's by now. */
        if (!work->req && work->connection && work->connection->removed) {
            work_free(work);
            continue;
        }
        bool transport_failed = !work->req && work->status == -EIO;
        int status = report(work, &out[count++]);
        /* A transport that has failed might say so for ever, so nobody polls it until it gives 0.
         */
        port->drained = transport_failed;
        if (status)
            return status;
    }
    port->drained = !count;
    return count;
}

static void cancel(struct fcx_transport *transport, struct fabctx_req *req)
{
    SIM_CHECK(((struct port *)transport)->drained, "a cancel does not follow an empty poll");
    struct port *port = port_enter(transport);
    if (sim_provider.offloads)
        network_advance(port);
    FCX_FOR_EACH (link, &port->works) {
        struct work *work = work_at(link);
        if (work->req != req)
            continue;
        SIM_CHECK(is_receive(&work->op), "something other than a receive is cancelled");
        SIM_CHECK(!work->cancelled, "a receive is cancelled twice");
        work->cancelled = true;
        if (work->matched)
            SIM_REACHED("a cancel comes after the match");
        else
            work_finish(work, -ECANCELED);
        return;
    }
    SIM_FAIL("a request is cancelled that the provider does not have");
}

static int64_t readable_at(const void *arg)
{
    const struct port *port = arg;
    if (!fcx_list_empty(&port->reportable))
        return 0;
    return fcx_list_empty(&port->agenda) ? FCX_NEVER : ((struct event *)port->agenda.next)->due;
}

static int trywait(struct fcx_transport *transport)
{
    SIM_CHECK(transport->fd >= 0, "trywait is called without a file descriptor");
    return readable_at(port_enter(transport)) <= sim.now ? -EAGAIN : 0;
}

static int peek(struct fcx_transport *transport, struct fabctx_req *req)
{
    struct port *port = port_enter(transport);
    SIM_REACHED("the library peeks during a stall");
    work_finish(work_create(port, NULL, &(struct fcx_op){.code = FCX_OP_FLUSH}, req),
                fcx_list_empty(&port->unexpected[TAGGED]) ? -ENOMSG : 0);
    return FCX_POSTED;
}

static void overflowed(struct fcx_transport *transport, size_t excess)
{
    /* It may come between the empty poll and a cancel, so it does not count as a call. */
    SIM_CHECK(((struct port *)transport)->process == sim_self->process && excess,
              "an overflow is of no bytes");
    SIM_REACHED("a receive overflows into the spill area");
}

static bool has_unsent(struct fcx_transport *transport)
{
    return port_enter(transport)->unsent;
}

static void shut(struct port *port)
{
    network_leave(port);
    port->fabric = NULL;
    port->process->port = NULL;
}

static void close_port(struct fcx_transport *transport)
{
    struct port *port = port_enter(transport);
    for (size_t i = 0; i < port->connection_count; i++)
        SIM_CHECK(!port->connections[i]->keys, "leak: an imported key outlasts its transport");
    FCX_FOR_EACH (link, &port->works)
        SIM_CHECK(transport->receiving_at_close || !is_receive(&work_at(link)->op) ||
                      work_at(link)->finished,
                  "`receiving_at_close` is not set, though a receive is open");
    if (transport->fd >= 0)
        sim_libc_close(transport->fd);
    shut(port);
}

int port_open(struct fcx_fabric *base, const struct fcx_transport_config *config,
              struct fcx_transport **opened)
{
    const struct sim_provider *provider = &sim_provider;
    struct fabric *fabric = (struct fabric *)base;
    if (sim_inject(sim.faults.setup_error))
        return fabric->services->fail(-EIO, "scripted: no transport");
    struct port *port = sim_new(sizeof(*port));
    port->base = (struct fcx_transport){
        .ops = {.poll = port_poll,
                .cancel = cancel,
                .trywait = trywait,
                .peer_add = peer_add,
                .peer_remove = peer_remove,
                .key_import = key_import,
                .key_release = key_release,
                .close = close_port,
                .peer_idle = peer_idle,
                .peer_abandoned = peer_abandoned,
                .peer_failed = provider->has_peer_failed ? peer_failed : NULL,
                .peer_disconnect = provider->has_disconnect ? peer_disconnect : NULL,
                .peer_add_socket = provider->has_ports ? peer_add_socket : NULL,
                .peer_exists = provider->check_before_connect ? peer_exists : NULL,
                .overflowed = provider->spills ? overflowed : NULL,
                .peek = provider->has_peek ? peek : NULL,
                .has_unsent = provider->lingers ? has_unsent : NULL},
        .max_inject = provider->max_inject,
        .max_send_iov = provider->max_iov,
        .max_recv_iov = provider->max_iov,
        .max_receives = provider->max_receives,
        .max_sends = provider->max_sends,
        .max_packed = provider->max_packed,
        .best_pack = provider->best_pack,
        .max_last_piece_offset = provider->max_last_piece_offset,
        .advice = {.receives_setting = "the script's limit",
                   .sends_setting = provider->max_sends ? "the script's limit" : NULL},
        .check_before_connect = provider->check_before_connect,
        .truncation_copies_nothing = provider->truncation_copies_nothing,
        .no_wildcards = provider->no_wildcards,
        .lost_tag_bits = (uint8_t)provider->lost_tag_bits,
        .fd = -1,
        .address_len = sizeof(port_count),
    };
    memcpy(port->base.address, &port_count, sizeof(port_count));
    if (config->listen.any.sa_family) {
        SIM_CHECK(port_count < UINT16_MAX, "the run has used up all port numbers");
        port->base.listening = config->listen;
        port->base.listening.v4.sin_port = htons((uint16_t)(port_count + 1));
    }
    post_fill_ops(port);
    if (provider->has_inline_calls)
        inline_calls_offer(port);
    if (provider->has_fd && config->features & FABCTX_SLEEP)
        port->base.fd = sim_file_open(&(struct sim_file){.readable_at = readable_at, .arg = port});

    port->fabric = fabric;
    port->process = fabric->process;
    port->features = config->features;
    port->cut_at = FCX_NEVER;
    fcx_list_init(&port->agenda);
    fcx_list_init(&port->reportable);
    fcx_list_init(&port->works);
    for (int queue = 0; queue < QUEUES; queue++) {
        fcx_list_init(&port->unmatched[queue]);
        fcx_list_init(&port->unexpected[queue]);
    }
    SIM_CHECK(!port->process->port, "a simulated process has only one transport");
    port->process->port = port;
    ports = sim_grow(ports, port_count, sizeof(struct port *));
    ports[port_count++] = port;
    *opened = &port->base;
    return 0;
}

void port_kill(struct port *port)
{
    port->cut_at = sim.now + (int64_t)sim_below((size_t)sim_provider.latency + 1);
    shut(port);
}

void sim_network_offload(struct sim_process *process)
{
    if (sim_provider.offloads && process->port)
        network_advance(process->port);
}

int64_t sim_network_next(void)
{
    int64_t next = FCX_NEVER;
    for (size_t i = 0; i < port_count; i++)
        next = fcx_earlier(next, readable_at(ports[i]));
    return next;
}

size_t sim_network_sends(const struct sim_process *from, const struct sim_process *to)
{
    size_t count = 0;
    FCX_FOR_EACH (link, &from->port->works) {
        const struct work *work = work_at(link);
        count += work->req && work->op.code == FCX_OP_SEND && work->connection->to->process == to;
    }
    return count;
}

bool sim_network_spoiled(const struct sim_process *from, const struct sim_process *to)
{
    for (size_t i = 0; i < port_count; i++) {
        const struct port *port = ports[i];
        for (size_t j = 0; port->process == from && j < port->connection_count; j++)
            if (port->connections[j]->to->process == to && port->connections[j]->spoiled)
                return true;
    }
    return false;
}

void sim_network_free(void)
{
    while (port_count) {
        struct port *port = ports[--port_count];
        SIM_CHECK(!port->fabric, "a transport outlasts the run");
        while (port->connection_count)
            free(port->connections[--port->connection_count]);
        free(port->connections);
        free(port->handles);
        free(port);
    }
    free(ports);
    ports = NULL;
}
