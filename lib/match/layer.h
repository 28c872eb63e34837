/* The layer that matches tags, as lib/open sees it. */
#ifndef FCX_MATCH_LAYER_H
#define FCX_MATCH_LAYER_H

#include "endpoint/layer.h"

extern const struct fcx_layer_class fcx_match_class;

/* For an endpoint that has not asked for FABCTX_MATCH, and so keeps unmatched messages as a
 * provider does: with no limit unless one is set. */
int fcx_match_lift_default_limits(struct fabctx_ep_opts *opts);

#endif
