/* The layer that matches tags, as lib/open sees it. */
#ifndef FCX_MATCH_LAYER_H
#define FCX_MATCH_LAYER_H

#include "endpoint/layer.h"

extern const struct fcx_layer_class fcx_match_class;

#endif
