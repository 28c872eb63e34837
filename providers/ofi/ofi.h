/* The back end on libfabric. A fabric owns one fid_fabric and fid_domain with their registrations.
 * A transport owns one fid_ep with its completion queue and its address vector.
 *
 * Code asks for a quirk (quirks.h), and not for a provider's name, wherever it can. What only one
 * provider needs is in the files of its name: psm.c, opx.c, tcp*.c and shm*.c. All choices are made
 * at open, by filling the transport's `ops` with the right variants. */
#ifndef FCX_OFI_H
#define FCX_OFI_H

#include "core/compiler.h"
#include "core/list.h"
#include "ofi/quirks.h"
#include "psm/psm.h"
#include "spill_area.h"
#include "transport.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <pthread.h>
#include <stdatomic.h>

/* The registration modes that this back end can meet. */
#define OFI_MR_MODES                                                                               \
    (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)

/* The first version of libfabric's interface that registers by dma-buf. */
#define OFI_DMABUF_VERSION FI_VERSION(1, 20)

#define RXM_RECEIVES_SETTING "FI_OFI_RXM_RX_SIZE"
#define RXM_SENDS_SETTING "FI_OFI_RXM_TX_SIZE"

/* The running libfabric may be later than our headers, and append to the entry. */
struct ofi_error_entry {
    struct fi_cq_err_entry entry;
    char room[64];
};

struct ofi_mr {
    struct fcx_mr base;
    struct fcx_link link;
    /* NULL once it has been closed together with the endpoint that it was bound to */
    struct fid_mr *fid;
    void *addr;
    size_t len;
    size_t offset; /* of `addr` in what the provider has registered */
    unsigned access;
    bool leaves_tombstone; /* its key outlives it; see tombstone.c */
    /* With `leaves_tombstone`, and from the first export on: a second registration of the range,
     * whose key the tombstone takes over. Only peers that check the registration's guard use it. */
    struct fid_mr *guarded;
};

struct ofi_fabric {
    struct fcx_fabric base;
    struct fi_info *info;
    struct fid_fabric *fabric; /* NULL if the domain is the caller's */
    struct fid_domain *domain;
    unsigned quirks;
    bool nic_named;     /* by the user */
    struct iovec spill; /* the last piece of each receive; empty if the provider truncates safely */

    pthread_mutex_t mutex; /* for the fields below */
    struct fcx_link registrations;
    uint64_t next_key;
    struct fid_ep *bound_ep; /* with FI_MR_ENDPOINT */
    struct ofi_mr *spill_mr; /* with FI_MR_LOCAL */
    /* Covers `flush_words`. A flush reads the peer's first word into our second; see rma.c. */
    struct ofi_mr *flush_mr;
    uint64_t flush_words[2];
    struct ofi_tombstones *tombstones;
    /* One for each transport whose close is deferred (shm_siblings.c). The fabric's `close` drops
     * one if there is any, and else frees the fabric. */
    atomic_int extra_refs;
};

struct ofi_av_entry {
    uint32_t adds; /* not yet removed; an address that is added twice may get the same handle */
    /* Over the kernel's TCP, fcx_ofi_socket_key of the address. It stays after a removal, since the
     * connection may. */
    uint32_t socket_key;
    uint16_t source_port; /* of the connection that the peer has opened to us, if it has told us */
};

struct ofi_transport {
    struct fcx_transport base;
    struct fid_ep *ep;
    struct fid_cq *cq;
    size_t inject_limit; /* puts and untagged sends shorter than this are injected */
    size_t tagged_inject_limit;
    struct iovec pieces[2];     /* a receive's buffer, and then the spill area */
    size_t ordered_write_limit; /* writes shorter than this are never passed by a later read */
    /* Where receives cannot ignore tag bits, a tag's envelope travels as CQ data instead. This is
     * the envelope's lowest bit then, and else 0. */
    unsigned envelope_shift;
    struct fid_av *av;
    struct ofi_av_entry *entries; /* by handle */
    size_t entry_count;
    uint32_t *socket_keys;           /* those of `entries`, sorted; NULL until close needs them */
    struct ofi_tcp_peers *tcp_peers; /* of tcp_peers.c */
    struct ofi_shm_peers *shm_peers; /* of shm_peers.c */
    struct ofi_sibling *sibling;     /* of shm_siblings.c */
    struct ofi_auxiliaries *auxiliaries; /* of shm_auxiliary.c */
    struct ofi_fabric *fabric;
    struct fi_context2 probe; /* of the receive that tests whether shm's pool is full */
    bool probing;
    bool polls_packs, was_idle;       /* see fcx_psm_poll */
    const struct fabctx_req *peeking; /* the last `peek`, which alone may end with FI_ENOMSG */
    struct fcx_psm_endpoint *psm;     /* NULL on other providers */
};

static inline struct ofi_fabric *ofi_fabric_of(struct fcx_fabric *fabric)
{
    return (struct ofi_fabric *)fabric;
}

static inline struct ofi_transport *ofi_transport_of(struct fcx_transport *transport)
{
    return (struct ofi_transport *)transport;
}

/* fabric.c */
/* Fills in all that `info` tells, and opens nothing. */
void fcx_ofi_describe(struct ofi_fabric *fabric, struct fi_info *info);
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
/* Closes `mr->guarded`, and registers its key again over scratch memory. The caller holds the
 * fabric's mutex. */
void fcx_ofi_leave_tombstone(struct ofi_fabric *fabric, const struct ofi_mr *mr, uint64_t access);
void fcx_ofi_free_tombstones(struct ofi_fabric *fabric);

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
/* The longest message that cannot hang a receive that is too short for it. */
size_t fcx_ofi_max_arrival(const struct ofi_fabric *fabric);
int fcx_ofi_open_spill(struct ofi_fabric *fabric);
void fcx_ofi_close_spill(struct ofi_fabric *fabric);
void fcx_ofi_overflowed(struct fcx_transport *base, size_t excess);

/* av.c */
int fcx_ofi_open_av(struct ofi_transport *transport);
void fcx_ofi_close_av(struct ofi_transport *transport);
/* -EINVAL, described, unless the bytes have the form of this provider's addresses. */
int fcx_ofi_check_address(const struct ofi_transport *transport, const char *address, size_t len);

/* shm.c */
/* For when shm is not listed: -ENOSPC, described, if /dev/shm is the reason. */
int fcx_ofi_shm_check_room(void);
int fcx_ofi_shm_open_endpoint(struct ofi_transport *transport);
/* Replaces or wraps those of an open transport's ops that deal with peers. */
int fcx_ofi_shm_choose_ops(struct ofi_transport *transport, uint64_t features);

/* message.c */
void fcx_ofi_choose_message_ops(struct ofi_transport *transport, uint64_t features);
/* A post's result when the libfabric call `call` has failed with `result`. */
int fcx_ofi_refusal(const struct ofi_transport *transport, const char *call, ssize_t result);

static inline int ofi_outcome(const struct ofi_transport *transport, const char *call,
                              ssize_t result, int success)
{
    return fcx_likely(!result) ? success : fcx_ofi_refusal(transport, call, result);
}

/* completion.c */
void fcx_ofi_choose_completion_ops(struct ofi_transport *transport, uint64_t features);

/* rma.c */
int fcx_ofi_put(struct fcx_transport *base, const struct fcx_rkey *rkey, uint64_t offset,
                const void *buf, size_t len, struct fabctx_req *req);
int fcx_ofi_post_one_sided(struct ofi_transport *transport, const struct fcx_op *op,
                           struct fabctx_req *req);
size_t fcx_ofi_ordered_write_limit(const struct ofi_fabric *fabric);
/* -EOPNOTSUPP, described, unless the provider has every atomic that fabctx offers. */
int fcx_ofi_check_atomics(const struct ofi_transport *transport);

#endif
