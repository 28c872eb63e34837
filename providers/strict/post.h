/* One posting call on its way to the provider. The function that the program called describes it
 * with a POST macro, passes each buffer and remote range through the checks, and ends with FORWARD.
 * A struct post lives on that function's stack. */
#ifndef STRICT_POST_H
#define STRICT_POST_H

#include "info.h"
#include "operation.h"

#include <rdma/fi_rma.h>

struct post {
    struct endpoint *endpoint;
    struct direction *direction;
    struct fid_ep *real;
    struct call_site site;
    uint64_t kind;  /* the flags of its completion, such as FI_TAGGED | FI_RECV */
    uint64_t flags; /* given with the call, or the endpoint's defaults */
    bool is_inject; /* a call like fi_inject, with neither context nor desc */
    void *context;  /* the program's; from post_begin() on, the one for the provider */
    bool buffer_is_in_context;
    ssize_t result; /* for the program, if the provider is not called */
    struct operation *operation;
    void *descs[WATCHED_REGIONS];
    size_t desc_count;
};

struct post post_with_flags(struct fid_ep *ep, struct call_site site, uint64_t kind, void *context,
                            uint64_t flags);
struct post post_with_defaults(struct fid_ep *ep, struct call_site site, uint64_t kind,
                               void *context);
struct post post_injected(struct fid_ep *ep, struct call_site site, uint64_t kind);

/* Macros, because the return address must be taken in the function that the program called. */
#define POST(ep, call, kind, context)                                                              \
    post_with_defaults(ep, call_site_capture(call, CALLER), kind, context)
#define POST_MSG(ep, call, kind, context, flags)                                                   \
    post_with_flags(ep, call_site_capture(call, CALLER), kind, context, flags)
#define POST_INJECT(ep, call, kind) post_injected(ep, call_site_capture(call, CALLER), kind)

/* Checks that a local buffer has any one of the `access` bits. Returns the address for the
 * provider, and replaces our memory descriptor by the provider's. `desc` is NULL if the call has
 * none. */
void *post_buffer(struct post *post, const void *buffer, size_t length, void **desc,
                  uint64_t access);

struct vector {
    struct iovec iov[VECTOR_LIMIT];
    void *descs[VECTOR_LIMIT];
    void **desc; /* NULL if the program gave none */
    size_t bytes;
};

/* Refuses the post, and returns false, if a vector is longer than we advertise. */
bool post_fits(struct post *post, size_t count);
void post_vector(struct post *post, struct vector *translated, const struct iovec *iov, void **desc,
                 size_t count, uint64_t access);

/* Checks a remote range for all of the `access` bits. Returns the address for the provider. */
uint64_t post_remote_range(struct post *post, uint64_t address, size_t length, uint64_t key,
                           uint64_t access);

/* Starts the operation and injects faults. False means that the provider must not be called, and
 * that `result` is set. */
bool post_begin(struct post *post);
/* Takes the provider's result, and returns it. */
ssize_t post_end(struct post *post, ssize_t result);

/* The result for the program. `call` is evaluated after post_begin, and only if that allows it. */
#define FORWARD(post, call) (post_begin(post) ? post_end(post, call) : (post)->result)

#endif
