/* The "ucx" plug-in, on UCP. It uses only what UCX 1.13 has, and runs on later releases. A fabric
 * owns a UCP context, and a transport owns a worker.
 *
 * Each operation lives in a slot, which holds UCX's request too:
 *
 *   free -> [waiting, a receive that UCX has not been given] -> in UCX -> done -> free
 *
 * UCX's callbacks only move a slot to `done`, and only poll reports it. A post offers UCX the first
 * free slot, and takes it off that list only if UCX did not finish at once.
 *
 * A peer is connected by its first operation. When UCX reports a failure, it is on `lost_peers`
 * until poll has reported that. `failed` stays set, and the peer is never connected again.
 *
 * UCX pairs an endpoint with one at the other side, which then sends its replies there for good. So
 * all peers with one address share a connection, and that is kept after the last of them has been
 * removed, until the other side is gone. */
#ifndef FCX_UCX_H
#define FCX_UCX_H

#include "common/names.h"
#include "core/compiler.h"
#include "core/list.h"
#include "transport.h"

#include <ucp/api/ucp.h>

#include <errno.h>
#include <pthread.h>

/* With FABCTX_AM this bit is kept from the user, and marks untagged messages. */
#define UCX_UNTAGGED (UINT64_C(1) << 63)

/* Stands for UCS_OK in the slot of a flush. UCX also calls a flush a success when it gives the
 * connection up, perhaps before it reports that. So the slot's `tag` holds the peer, and poll
 * checks whether it has failed. */
#define UCX_FLUSHED UCS_INPROGRESS

/* The bytes of a header, a worker's id and one device. */
#define UCX_SHORTEST_ADDRESS 12
/* The low bits of an address's first byte are the version of its format. */
#define UCX_ADDRESS_VERSION_MASK 0xf
#define UCX_NEWEST_ADDRESS_VERSION 1

struct ucx_fabric {
    struct fcx_fabric base;
    const struct fcx_services *services;
    ucp_context_h context;
    size_t request_size;
    bool can_sleep, detects_failures, has_rma;

    pthread_mutex_t mutex; /* for the fields below */
    void *regions;         /* a tsearch tree of those that emulated operations may reach, by id */
    uint64_t last_region_id;
};

struct ucx_mr {
    struct fcx_mr base; /* `desc` is the ucp_mem_h */
    uint64_t address, len;
};

/* A handle is the address of one of these. */
struct ucx_peer {
    ucp_ep_h ep; /* NULL before the first use, and after a failure */
    struct ucx_connection *connection;
    struct ucx_peer *next; /* on its connection */
    struct ucx_transport *transport;
    struct fcx_link link;
    bool failed;
    bool by_port; /* `address` holds a struct ucx_port */
    /* Messages shorter than this are known to leave inside the call, if there is room. */
    uint16_t inject_limit;
    uint16_t address_len;
    uint64_t address[];
};

struct ucx_connection {
    ucp_ep_h ep; /* NULL once it is closed */
    struct ucx_transport *transport;
    struct ucx_peer *peers;
    struct fcx_link link, kept;      /* the second while it has no peers */
    struct fcx_local_endpoint local; /* known once a peer leaves */
    bool is_self, failed;
    bool flushed; /* close has begun its flush */
    size_t address_len;
    const void *address; /* it follows the struct */
};

/* A receive, as it was posted. */
struct ucx_receive {
    void *buf;
    size_t len;
    const struct iovec *iov; /* in place of `buf`, unless NULL */
    uint64_t tag, mask;
    const struct fcx_mr *mr;
    bool on_device;
};

/* One operation. UCX's request lies just before it in memory, and UCX's callbacks get this
 * address. */
struct ucx_slot {
    struct ucx_slot *next_free, *next_done;
    struct ucx_transport *transport;
    struct fabctx_req *req;
    size_t len; /* these three are the outcome */
    uint64_t tag;
    ucs_status_t status;
    struct ucx_receive receive;
    struct fcx_link waiting; /* `next` is NULL unless the receive waits for its message's length */
};

struct ucx_transport {
    struct fcx_transport base;
    ucp_worker_h worker;
    struct ucx_slot *free_slots;
    struct ucx_slot *done, **done_end;
    /* Filled in at open. The fast paths change only `request`. */
    ucp_request_param_t send_param, receive_param;
    uint64_t reserved_bit;   /* UCX_UNTAGGED or 0 */
    struct fcx_link waiting; /* receives that UCX has not been given, oldest first */
    bool may_match;          /* a message may have arrived since those were last probed */

    struct ucx_fabric *fabric;
    ucp_datatype_t scatter_datatype;
    struct fcx_link peers, connections, kept, keys;
    void *by_address;              /* a tsearch tree of the connections that have not failed */
    struct fcx_link lost_peers;    /* those whose failure poll has yet to report */
    struct ucx_listener *listener; /* NULL without a port */
    struct ucx_chunk *chunks;
    struct fcx_link bounces;
    struct ucx_peer *self; /* this endpoint as a peer, for bounces; NULL until the first */
    struct fcx_link accesses, replies; /* of emulation.h */
    uint64_t last_serial;              /* of an emulated request */
    ucs_status_ptr_t last_flush;       /* the one flush that close waits for, or NULL */
};

static inline struct ucx_fabric *ucx_fabric_of(struct fcx_fabric *base)
{
    return (struct ucx_fabric *)base;
}

static inline struct ucx_transport *ucx_transport_of(struct fcx_transport *base)
{
    return (struct ucx_transport *)base;
}

static inline struct ucx_peer *ucx_peer_of(uint64_t handle)
{
    return (struct ucx_peer *)(uintptr_t)handle;
}

static inline void ucx_recycle(struct ucx_transport *transport, struct ucx_slot *slot)
{
    slot->next_free = transport->free_slots;
    transport->free_slots = slot;
}

/* UCX has no call that checks an address, and can crash on a bad one. */
static inline bool ucx_may_be_address(const uint8_t *address, size_t len)
{
    return len >= UCX_SHORTEST_ADDRESS &&
           (*address & UCX_ADDRESS_VERSION_MASK) <= UCX_NEWEST_ADDRESS_VERSION;
}

/* UCX calls back inside posts and cancels too, so outcomes wait in a queue for poll. */
static inline void ucx_finish(struct ucx_slot *slot, ucs_status_t status)
{
    struct ucx_transport *transport = slot->transport;
    slot->status = status;
    slot->next_done = NULL;
    *transport->done_end = slot;
    transport->done_end = &slot->next_done;
}

/* Gives UCX the memory type and the registration, which it would otherwise look up or guess. */
static inline void ucx_describe_buffer(ucp_request_param_t *param, const struct fcx_mr *mr,
                                       bool on_device)
{
    param->op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE | (mr ? UCP_OP_ATTR_FIELD_MEMH : 0);
    param->memory_type = on_device ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    param->memh = mr ? mr->desc : NULL;
}

/* ---- log.c ---- */

/* Between these two, this thread's warnings and errors from UCX are not printed. The first one goes
 * into the text of fcx_ucx_fail. */
void fcx_ucx_mute(void);
void fcx_ucx_unmute(void);
/* From now on, drops the warnings that UCX logs in the course of normal use. */
void fcx_ucx_filter_log(void);
/* Describes a failed call, and gives -ECONNRESET, -ENOMEM or -EIO. */
int fcx_ucx_fail(const struct fcx_services *services, const char *call, ucs_status_t status);

/* ---- nics.c ---- */

/* Writes the network devices that UCX can use, as "a, b". */
void fcx_ucx_name_nics(char names[FCX_NAMES_MAX]);
/* -ENODEV, described, for an unknown name. `nic` may be a list with commas, and is rewritten in
 * UCX's letter case. */
int fcx_ucx_check_nic(const struct fcx_services *services, char *nic);

/* ---- resources.c: each gives 0, or a described error that names the resource ---- */

/* Before a context or a worker is made on these NICs. */
int fcx_ucx_check_fds(const struct fcx_services *services, const char *nic);
/* After a failure, these two tell whether a shortage explains it. `what` names the failure. */
int fcx_ucx_diagnose_fds(const struct fcx_services *services);
int fcx_ucx_diagnose_shm(const struct fcx_services *services, const char *what);

/* ---- transport.c ---- */

int fcx_ucx_open_transport(struct fcx_fabric *base, const struct fcx_transport_config *config,
                           struct fcx_transport **opened);

/* ---- peers.c ---- */

int fcx_ucx_peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle);
int fcx_ucx_peer_add_socket(struct fcx_transport *base, const union fcx_socket_address *socket,
                            uint64_t *handle);
void fcx_ucx_peer_remove(struct fcx_transport *base, uint64_t handle);
void fcx_ucx_peer_leaving(struct fcx_transport *base, uint64_t handle,
                          const struct fcx_local_endpoint *local);
void fcx_ucx_peer_failed(struct fcx_transport *base, uint64_t handle);
void fcx_ucx_peer_disconnect(struct fcx_transport *base, uint64_t handle);
/* Makes sure that the peer has its `ep`, and the transport a free slot. */
int fcx_ucx_prepare(struct ucx_transport *transport, struct ucx_peer *peer);

/* Takes the first of `lost_peers`, and gives its handle. */
uint64_t fcx_ucx_take_lost_peer(struct ucx_transport *transport);
/* After the worker is destroyed. */
void fcx_ucx_free_peers(struct ucx_transport *transport);

/* ---- connections.c ---- */

/* Gives the peer the connection to this address, which it makes if there is none. */
int fcx_ucx_connect(struct ucx_peer *peer, const void *address, size_t len);
/* Takes the peer off its connection. */
void fcx_ucx_leave(struct ucx_peer *peer);
/* Closes it by force, which fails its peers and cancels what UCX holds for them. */
void fcx_ucx_break(struct ucx_connection *connection);
void fcx_ucx_tick(struct fcx_transport *base);
bool fcx_ucx_has_unsent(struct fcx_transport *base);
void fcx_ucx_disconnect_all(struct ucx_transport *transport);

/* ---- completion.c ---- */

/* Makes sure of a free slot. */
int fcx_ucx_reserve(struct ucx_transport *transport);
void fcx_ucx_free_slots(struct ucx_transport *transport);
void fcx_ucx_on_sent(void *request, ucs_status_t status, void *unused);
int fcx_ucx_poll(struct fcx_transport *base, struct fcx_completion *out, int max);
int fcx_ucx_trywait(struct fcx_transport *base);

/* The outcome of any post but a receive, which was offered the first free slot. */
FCX_INLINE int ucx_outcome(struct ucx_transport *transport, const char *call,
                           ucs_status_ptr_t result, struct fabctx_req *req)
{
    if (fcx_likely(!result))
        return FCX_DONE;
    if (fcx_unlikely(UCS_PTR_IS_ERR(result)))
        return fcx_ucx_fail(transport->fabric->services, call, UCS_PTR_STATUS(result));
    struct ucx_slot *slot = transport->free_slots;
    transport->free_slots = slot->next_free;
    slot->req = req;
    return FCX_POSTED;
}

/* ---- send.c ---- */

int fcx_ucx_send(struct fcx_transport *base, uint64_t handle, uint64_t tag, const void *buf,
                 size_t len, struct fabctx_req *req);
int fcx_ucx_inject(struct fcx_transport *base, uint64_t handle, uint64_t tag, const void *buf,
                   size_t len);
bool fcx_ucx_inject_untagged(struct fcx_transport *base, uint64_t handle, const void *buf,
                             size_t len);
int fcx_ucx_post_send(struct ucx_transport *transport, const struct fcx_op *op,
                      struct fabctx_req *req);

/* ---- receive.c ---- */

int fcx_ucx_start_receiving(struct ucx_transport *transport);
void fcx_ucx_stop_receiving(struct ucx_transport *transport);
int fcx_ucx_recv(struct fcx_transport *base, uint64_t tag, uint64_t ignore, void *buf, size_t len,
                 struct fabctx_req *req);
int fcx_ucx_post_receive(struct ucx_transport *transport, const struct fcx_op *op,
                         struct fabctx_req *req);
/* Gives the waiting receives the messages that have arrived for them. */
void fcx_ucx_match_waiting(struct ucx_transport *transport);
void fcx_ucx_cancel(struct fcx_transport *base, struct fabctx_req *req);

/* ---- bounce.c ---- */

/* Receives a message that the slot's GPU buffer is too short for. Gives false, having done
 * nothing, if it lacks the means. */
bool fcx_ucx_bounce(struct ucx_transport *transport, struct ucx_slot *slot,
                    ucp_tag_message_h message, const ucp_tag_recv_info_t *info);
/* After the worker is destroyed. */
void fcx_ucx_free_bounces(struct ucx_transport *transport);

/* ---- memory.c ---- */

int fcx_ucx_register(struct fcx_fabric *base, const struct fcx_region *region,
                     struct fcx_mr **made);
void fcx_ucx_deregister(struct fcx_fabric *base, struct fcx_mr *mr);
int fcx_ucx_key_export(struct fcx_fabric *base, const struct fcx_mr *mr, void *key);

/* ---- rma.c ---- */

int fcx_ucx_key_import(struct fcx_transport *base, uint64_t handle, const void *bytes, size_t len,
                       uint64_t offset, struct fcx_rkey *rkey);
void fcx_ucx_key_release(struct fcx_transport *base, struct fcx_rkey *rkey);
void fcx_ucx_release_keys(struct ucx_transport *transport);
int fcx_ucx_put(struct fcx_transport *base, const struct fcx_rkey *rkey, uint64_t offset,
                const void *buf, size_t len, struct fabctx_req *req);
int fcx_ucx_post_one_sided(struct ucx_transport *transport, const struct fcx_op *op,
                           struct fabctx_req *req);

#endif
