/* The objects that stand between the program and the provider's. Address vectors, counters
 * and wait sets carry neither contexts nor buffers, so the program gets the real ones. */
#ifndef STRICT_OBJECTS_H
#define STRICT_OBJECTS_H

#include "checker.h"

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/queue.h>

struct object;

/* A NULL member passes the call straight to the provider. */
struct object_class {
    int (*bind)(struct object *object, struct fid *other, uint64_t flags);
    int (*control)(struct object *object, int command, void *argument);
    void (*closed)(struct object *object);
};

/* The start of each wrapper, which is one allocation that fi_close frees. */
struct object {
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
    const struct object_class *class;
    struct fi_info *lowered; /* what the provider opened it from, and may still point into */
    LIST_ENTRY(object) link;
};

/* Returns `size` zeroed bytes that begin with the object. Closes `real` if there is no memory. */
struct object *object_new(size_t size, const struct object_class *class, struct fid *real);
/* Frees `lowered` when the wrapper is closed, or now if there is none. */
void object_keep_info(struct fid *wrapper, struct fi_info *lowered);
bool is_wrapped(const struct fid *fid);
/* Each returns its argument if that has no counterpart. */
struct fid *unwrap(struct fid *fid);
struct fid *rewrap(struct fid *real);
/* For a pointer that may be stale or unset, since it is not followed. */
struct fid *unwrap_if_open(struct fid *fid);

struct domain {
    struct object object;
    uint32_t api_version;
    int mr_mode; /* as the program sees it */
    bool has_hmem;
    size_t context_size; /* for endpoints that are opened without an info */
};

LIST_HEAD(operation_list, operation);

struct direction {
    struct queue *queue;
    uint64_t default_flags;
    uint64_t counted; /* the kinds of operation that a counter counts */
    bool selective;
    bool provider_refused;  /* the last post */
    unsigned refusals_left; /* of this burst, plus one for the post that ends it */
};

struct endpoint {
    struct object object;
    struct domain *domain;
    uint64_t identity;         /* shared with its aliases and its transmit and receive contexts */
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
                  const struct site *site);
int shared_receiver_wrap(struct fid_ep **ep, struct domain *domain, const struct fi_rx_attr *attr);

static inline struct fid_ep *real_ep(struct fid_ep *ep)
{
    return ((struct object *)ep)->real.ep;
}

extern struct fi_ops_msg msg_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;
extern struct fi_ops_cm cm_ops;
extern struct fi_ops_collective collective_ops;

#endif
