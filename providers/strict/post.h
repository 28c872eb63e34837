/* One posting call on its way to the provider. A wrapper describes the call, passes each buffer and
 * remote range through the checks, and calls the provider if post_begin() says so. */
#ifndef STRICT_POST_H
#define STRICT_POST_H

#include "info.h"
#include "operation.h"

#include <rdma/fi_rma.h>

struct post {
    struct endpoint *endpoint;
    struct direction *direction;
    struct fid_ep *real;
    struct site site;
    uint64_t kind;  /* the flags of its completion */
    uint64_t flags; /* given with the call, or the endpoint's defaults */
    bool is_inject; /* fi_inject and its kin, which have neither context nor descriptor */
    void *context;  /* the program's; from post_begin() on, the one for the provider */
    bool buffer_is_in_context;
    ssize_t result; /* for the program, if the provider is not called */
    struct operation *operation;
    void *descriptors[WATCHED_REGIONS];
    size_t descriptor_count;
};

struct post post_with_flags(struct fid_ep *ep, struct site site, uint64_t kind, void *context,
                            uint64_t flags);
struct post post_with_defaults(struct fid_ep *ep, struct site site, uint64_t kind, void *context);
struct post post_injected(struct fid_ep *ep, struct site site, uint64_t kind);

/* Macros, because the return address must be taken in the wrapper itself. */
#define POST(ep, call, kind, context) post_with_defaults(ep, site_take(call, CALLER), kind, context)
#define POST_MSG(ep, call, kind, context, flags)                                                   \
    post_with_flags(ep, site_take(call, CALLER), kind, context, flags)
#define POST_INJECT(ep, call, kind) post_injected(ep, site_take(call, CALLER), kind)

/* Checks a local buffer for any one of the `access` bits. Returns the address for the provider, and
 * puts the provider's descriptor in place of ours. `descriptor` is NULL if the call has none. */
void *post_buffer(struct post *post, const void *buffer, size_t length, void **descriptor,
                  uint64_t access);

struct vector {
    struct iovec iov[VECTOR_LIMIT];
    void *descriptors[VECTOR_LIMIT];
    void **desc; /* NULL if the program gave none */
    size_t bytes;
};

/* Refuses the post, and returns false, if a vector is longer than we advertise. */
bool post_fits(struct post *post, size_t count);
void post_vector(struct post *post, struct vector *lowered, const struct iovec *iov, void **desc,
                 size_t count, uint64_t access);

/* Checks a remote range for all of the `access` bits. Returns the address for the provider. */
uint64_t post_target(struct post *post, uint64_t address, size_t length, uint64_t key,
                     uint64_t access);

bool post_begin(struct post *post);
ssize_t post_end(struct post *post, ssize_t result);

#endif
