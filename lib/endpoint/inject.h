/* Where a provider's inject may leave the data waiting inside it, close could not drain it and
 * errors would go unseen. There the library sends a copy, with a record of its own. */
#ifndef FCX_INJECT_H
#define FCX_INJECT_H

#include "endpoint/endpoint.h"

struct fcx_injection {
    struct fabctx_req req;
    struct fabctx_ep *ep;
    uint32_t peer;
    bool diverted;
    char bytes[]; /* `max_inject` of them */
};

/* Its `complete` runs no callback, and so need not wait for a round. */
extern const struct fabctx_req_ops fcx_injection_ops;

#endif
