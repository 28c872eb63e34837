/* Creating an endpoint, as lib/open does it. Layers use layer.h, and the endpoint's own files
 * private.h. */
#ifndef FCX_ENDPOINT_H
#define FCX_ENDPOINT_H

#include "transport.h"

#include <fabctx/ep.h>

/* The most that fabctx_inject copies, where the transport has no inject of its own. */
#define FCX_COPIED_INJECT_MAX 256

struct fcx_ep_config {
    struct fcx_transport_config transport;
    const struct fabctx_ep_opts *opts;
    /* The layers that exist, lowest first and ending with NULL. The features pick among them. */
    const struct fcx_layer_class *const *layers;
};

/* Takes a reference to the domain. */
int fcx_ep_create(struct fabctx_domain *domain, const struct fcx_ep_config *config,
                  struct fabctx_ep **created);

#endif
