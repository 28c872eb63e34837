/* What lib/open needs of the layer that carries GPU memory. */
#ifndef FCX_STAGING_LAYER_H
#define FCX_STAGING_LAYER_H

#include "endpoint/layer.h"

/* It needs the matcher below it. Creating it creates no GPU context. */
extern const struct fcx_layer_class fcx_staging_class;

/* Checks the options of GPU transfers, and fills those that are zero from the environment. */
int fcx_staging_resolve_options(struct fabctx_ep_opts *opts);

#endif
