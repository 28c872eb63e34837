/* Where a provider's inject may leave the data waiting inside it, close could not drain it and
 * errors would go unseen. There the library sends a copy, with a record of its own. */
#ifndef FCX_INJECT_H
#define FCX_INJECT_H

#include "endpoint/endpoint.h"

struct fcx_injection {
    struct fabctx_req req;
    struct fabctx_ep *ep;
    char bytes[FCX_COPIED_INJECT_MAX];
};

#endif
