/* The back end on libfabric. */
#ifndef FCX_OFI_H
#define FCX_OFI_H

#include "core/compiler.h"
#include "core/list.h"
#include "core/quirks.h"
#include "psm_host.h"
#include "transport.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <pthread.h>
#include <stdatomic.h>

/* The registration modes that this back end can meet. */
#define OFI_MR_MODES                                                                               \
    (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)

/* The first version of the interface that registers by dma-buf. */
#define OFI_DMABUF_VERSION FI_VERSION(1, 20)

#define RXM_RECEIVES_SETTING "FI_OFI_RXM_RX_SIZE"
#define RXM_SENDS_SETTING "FI_OFI_RXM_TX_SIZE"

struct ofi_mr {
    struct fcx_mr base;
    struct fcx_link link;
    struct fid_mr *fid; /* NULL once its endpoint has taken it along */
    void *addr;
    size_t len;
    unsigned access;
    bool leaves_tombstone;
    struct fid_mr *guarded; /* with that, once exported: the key for peers that read guards */
};

struct ofi_fabric {
    struct fcx_fabric base;
    const struct fcx_services *services;
    struct fi_info *info;
    struct fid_fabric *fabric; /* NULL if the domain is the caller's */
    struct fid_domain *domain;
    unsigned quirks;
    bool nic_named;
    struct iovec spill; /* empty where the provider truncates safely */

    pthread_mutex_t mutex; /* for the fields below */
    struct fcx_link registrations;
    uint64_t next_key;
    struct fid_ep *bound_ep; /* with FI_MR_ENDPOINT */
    struct ofi_mr *spill_mr; /* with FI_MR_LOCAL */
    /* Peers read the first word, to learn that their writes have landed. Ours land in the second.
     */
    struct ofi_mr *flush_mr;
    uint64_t flush_words[2];
    struct ofi_tombstones *tombstones;
    atomic_int parked; /* closed transports that keep it open; each of them closes it once more */
};

/* A text address that stays in the address vector for good. */
struct ofi_kept_address {
    struct ofi_kept_address *next;
    uint64_t handle;
    char text[];
};

struct ofi_av_entry {
    uint32_t adds;       /* an address that is added twice may get the same handle again */
    uint32_t socket_key; /* over the kernel's TCP; it outlasts a removal, as the connection may */
};

struct ofi_transport {
    struct fcx_transport base;
    struct fid_ep *ep;
    struct fid_cq *cq;
    size_t inject_limit; /* puts and untagged sends shorter than this are injected */
    size_t tagged_inject_limit;
    struct iovec pieces[2];     /* a receive's buffer, and then the spill area */
    size_t ordered_write_limit; /* writes shorter than this are never passed by a later read */
    /* Where tags cannot be masked, their envelope travels as CQ data, from this bit up. Else 0. */
    unsigned envelope_shift;
    struct fid_av *av;
    size_t addresses;             /* inserted so far */
    struct ofi_av_entry *entries; /* by handle */
    size_t entry_count;
    struct ofi_kept_address *kept;
    struct ofi_sibling *sibling; /* of shm_siblings.c */
    struct ofi_lanes *lanes;     /* of shm_lanes.c */
    struct ofi_fabric *fabric;
    struct fi_context2 probe;
    bool probing;
    const struct fabctx_req *peeking;
    struct fcx_psm_endpoint *psm; /* NULL on other providers */
};

static inline struct ofi_fabric *ofi_fabric_of(struct fcx_fabric *fabric)
{
    return (struct ofi_fabric *)fabric;
}

static inline struct ofi_transport *ofi_transport_of(struct fcx_transport *transport)
{
    return (struct ofi_transport *)transport;
}

/* select.c */
/* The best match for the configuration, in a list of its own; or a described error. */
int fcx_ofi_select(const struct fcx_services *services, const struct fcx_fabric_config *config,
                   struct fi_info **info);
int fcx_ofi_list(const struct fcx_services *services, const char *provider,
                 fabctx_provider_visitor *visit, void *arg);
const char *fcx_ofi_next_default(const struct fcx_services *services,
                                 const struct fcx_fabric_config *config, size_t *position);

/* fabric.c */
/* Fills in all that `info` tells, and opens nothing. */
void fcx_ofi_describe(struct ofi_fabric *fabric, const struct fcx_services *services,
                      struct fi_info *info);
/* The transport's `max_inject`. */
size_t fcx_ofi_max_inject(const struct ofi_fabric *fabric);
/* Our status for a libfabric error of either sign. */
int fcx_ofi_status_of(const struct ofi_fabric *fabric, int error);
/* Describes the failure of the libfabric call `call`, and returns our status for it. */
int fcx_ofi_fail(const struct ofi_fabric *fabric, const char *call, ssize_t result);

/* mr.c */
int fcx_ofi_register(struct fcx_fabric *base, const struct fcx_region *region,
                     struct fcx_mr **registered);
void fcx_ofi_deregister(struct fcx_fabric *base, struct fcx_mr *registered);
int fcx_ofi_key_export(struct fcx_fabric *base, const struct fcx_mr *registered, void *out);
int fcx_ofi_key_import(struct fcx_transport *transport, uint64_t handle, const void *bytes,
                       size_t len, uint64_t offset, struct fcx_rkey *rkey);
/* Registers the back end's own memory, once there is an endpoint. */
int fcx_ofi_register_own(struct ofi_fabric *fabric);
/* Closes every provider registration, leaving the handles to be deregistered later. */
void fcx_ofi_revoke_all(struct ofi_fabric *fabric);

/* tombstone.c */
/* Closes `guarded`. It expects the fabric's mutex. */
void fcx_ofi_leave_tombstone(struct ofi_fabric *fabric, const struct ofi_mr *mr, uint64_t access);
void fcx_ofi_free_tombstones(struct ofi_fabric *fabric);

/* shm_siblings.c and shm_lanes.c: each wraps some of an open transport's ops where it is needed. */
int fcx_ofi_watch_siblings(struct ofi_transport *transport);
int fcx_ofi_use_lanes(struct ofi_transport *transport, uint64_t features);

/* What `extra` of a key holds. A peer with no flush word has OFI_NO_FLUSH_WORD for its address. */
enum {
    OFI_FLUSH_ADDRESS,
    OFI_FLUSH_KEY
};
#define OFI_NO_FLUSH_WORD UINT64_MAX

/* transport.c */
int fcx_ofi_open_transport(struct fcx_fabric *base, const struct fcx_transport_config *config,
                           struct fcx_transport **opened);

/* spill.c */
/* Whether each receive gets a second piece. */
bool fcx_ofi_spills(const struct ofi_fabric *fabric);
size_t fcx_ofi_max_arrival(const struct ofi_fabric *fabric);
int fcx_ofi_open_spill(struct ofi_fabric *fabric);
void fcx_ofi_close_spill(struct ofi_fabric *fabric);

/* av.c */
int fcx_ofi_open_av(struct ofi_transport *transport);
void fcx_ofi_close_av(struct ofi_transport *transport);
int fcx_ofi_check_address(const struct ofi_transport *transport, const char *address, size_t len);

/* shm.c */
/* For when shm is not listed: -ENOSPC, described, if /dev/shm is the reason. */
int fcx_ofi_shm_check_room(const struct fcx_services *services);
int fcx_ofi_shm_open_endpoint(struct ofi_transport *transport);

/* tcp.c */
struct sockaddr;
/* A hash of an IP address and its port; never 0. */
uint32_t fcx_ofi_socket_key(const struct sockaddr *address);
/* Once the transport has an endpoint. */
void fcx_ofi_tcp_opened(struct ofi_transport *transport);
/* Gives the result of fi_close. */
int fcx_ofi_tcp_close_endpoint(struct ofi_transport *transport);

/* message.c */
void fcx_ofi_choose_message_ops(struct ofi_transport *transport);
/* Our result for a post that libfabric refused. */
int fcx_ofi_refusal(const struct ofi_transport *transport, const char *call, ssize_t result);

static inline int ofi_outcome(const struct ofi_transport *transport, const char *call,
                              ssize_t result, int success)
{
    return fcx_likely(!result) ? success : fcx_ofi_refusal(transport, call, result);
}

/* completion.c */
void fcx_ofi_choose_completion_ops(struct ofi_transport *transport);

/* rma.c */
int fcx_ofi_put(struct fcx_transport *base, const struct fcx_rkey *rkey, uint64_t offset,
                const void *buf, size_t len, struct fabctx_req *req);
int fcx_ofi_post_one_sided(struct ofi_transport *transport, const struct fcx_op *op,
                           struct fabctx_req *req);
size_t fcx_ofi_ordered_write_limit(const struct ofi_fabric *fabric);
/* -EOPNOTSUPP, described, unless the provider has every atomic that fabctx offers. */
int fcx_ofi_check_atomics(const struct ofi_transport *transport);

#endif
