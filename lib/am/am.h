/* Active messages, as the layers above see them. These expect the endpoint's lock to be held. */
#ifndef FCX_AM_H
#define FCX_AM_H

#include "endpoint/endpoint.h"

#include <fabctx/am.h>

/* The library's own handler ids follow the users'. */
#define FCX_AM_CONTROL_IDS 16

/* `memory` is the cap, or 0 for the setting or the default. */
int fcx_am_attach(struct fabctx_ep *ep, size_t memory);

/* Control handlers run under the lock and inside a round, and are not counted. `id` is below
 * FCX_AM_CONTROL_IDS. */
void fcx_am_handle_control(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler,
                           void *arg);
/* Never gives -EAGAIN, and works while the endpoint drains. The message leaves when this layer
 * next makes progress, which in each round is after the layers above it. */
int fcx_am_send_control(struct fabctx_ep *ep, uint32_t peer, unsigned id, const void *payload,
                        size_t len);
/* Lets the open packs leave now. */
void fcx_am_push(struct fabctx_ep *ep);

#endif
