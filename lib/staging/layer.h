/* What fabctx_ep_open needs of the layer that carries GPU memory. */
#ifndef FCX_STAGING_LAYER_H
#define FCX_STAGING_LAYER_H

#include <fabctx/ep.h>

/* Checks the options of GPU transfers, and fills those that are zero from the environment. */
int fcx_staging_settle_options(struct fabctx_ep_opts *opts);
/* Needs the layer of active messages below it. It makes no call that creates a GPU context. */
int fcx_staging_attach(struct fabctx_ep *ep, const struct fabctx_ep_opts *opts);

#endif
