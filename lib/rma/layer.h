/* What lib/open needs of the layer of one-sided operations. */
#ifndef FCX_RMA_LAYER_H
#define FCX_RMA_LAYER_H

#include "endpoint/layer.h"

extern const struct fcx_layer_class fcx_rma_class;

#endif
