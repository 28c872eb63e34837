/* A wrapper is the libfabric object that the program holds in place of the provider's real one. It
 * owns the real object, and fi_close closes and frees both. Every open wrapper is on one list, so
 * that it can be found from its real object.
 *
 * Address vectors, counters and wait sets carry neither contexts nor buffers, so the program gets
 * the real ones. */
#ifndef STRICT_WRAPPER_H
#define STRICT_WRAPPER_H

#include "report.h"

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/queue.h>

struct wrapper;

/* A NULL member passes the call straight to the provider. */
struct wrapper_class {
    int (*bind)(struct wrapper *wrapper, struct fid *other, uint64_t flags);
    int (*control)(struct wrapper *wrapper, int command, void *argument);
    void (*closed)(struct wrapper *wrapper); /* after the real close, with the lock held */
};

/* The first member of each kind of wrapper. The first union is what the program sees. */
struct wrapper {
    union {
        struct fid fid;
        struct fid_fabric fabric;
        struct fid_domain domain;
        struct fid_ep ep;
        struct fid_cq cq;
        struct fid_mr mr;
        struct fid_poll poll;
    };
    union {
        struct fid *fid;
        struct fid_fabric *fabric;
        struct fid_domain *domain;
        struct fid_ep *ep;
        struct fid_cq *cq;
        struct fid_mr *mr;
        struct fid_poll *poll;
    } real;
    const struct wrapper_class *class;
    struct fi_info *translated; /* the provider may keep pointers into it */
    LIST_ENTRY(wrapper) link;
};

/* Returns `size` zeroed bytes that begin with the wrapper. For lack of memory, it closes `real` and
 * returns NULL. */
struct wrapper *wrapper_new(size_t size, const struct wrapper_class *class, struct fid *real);
/* Frees `translated` when the wrapper `fid` is closed, or now if that is NULL. */
void wrapper_keep_info(struct fid *fid, struct fi_info *translated);
bool is_wrapped(const struct fid *fid);
/* From a wrapper to its real object, and back. Any other argument is returned as it is. */
struct fid *unwrap(struct fid *fid);
struct fid *wrapper_of(struct fid *real);
/* unwrap for a pointer that may be stale or unset: it is compared, and never followed. */
struct fid *unwrap_if_open(struct fid *fid);

struct domain {
    struct wrapper wrapper;
    uint32_t api_version;
    int mr_mode; /* as the program sees it */
    bool has_hmem;
    size_t context_size; /* for endpoints that are opened without an info */
};

LIST_HEAD(operation_list, operation);

/* The transmit or the receive side of an endpoint. */
struct direction {
    struct queue *queue;
    uint64_t default_flags;
    uint64_t counted;       /* the kinds of operation that a counter counts */
    bool selective;         /* bound with FI_SELECTIVE_COMPLETION */
    bool provider_refused;  /* the provider returned -FI_EAGAIN for the last post */
    unsigned refusals_left; /* of an injected burst, plus one for the post that ends it */
};

struct endpoint {
    struct wrapper wrapper;
    struct domain *domain;
    uint64_t id;               /* shared with its aliases and its transmit and receive contexts */
    struct endpoint *original; /* itself, unless this is an alias */
    struct endpoint *shared_receiver;
    size_t context_size;
    bool has_buffered_receives;
    struct direction transmit, receive;
    struct operation_list in_flight;
};

/* Each replaces a provider's new object by its wrapper, and returns 0 or -FI_ENOMEM. */
int fabric_wrap(struct fid_fabric **fabric);
int domain_wrap(struct fid_domain **domain, uint32_t api_version, const struct fi_info *info);
int endpoint_wrap(struct fid_ep **ep, struct domain *domain, const struct fi_info *info,
                  const struct call_site *site);
int shared_receiver_wrap(struct fid_ep **ep, struct domain *domain, const struct fi_rx_attr *attr);

static inline struct fid_ep *real_ep(struct fid_ep *ep)
{
    return ((struct wrapper *)ep)->real.ep;
}

extern struct fi_ops_msg msg_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;
extern struct fi_ops_cm cm_ops;
extern struct fi_ops_collective collective_ops;

#endif
