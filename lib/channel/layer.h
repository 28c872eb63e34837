/* The channel, as lib/open and the layers above see it. It carries short messages to handlers, in
 * order and with no hole: if one is lost, the peer fails. These expect the lock to be held. */
#ifndef FCX_CHANNEL_LAYER_H
#define FCX_CHANNEL_LAYER_H

#include "endpoint/layer.h"

#include <fabctx/am.h>

#define FCX_CHANNEL_SLOT 1
/* Control messages are those of other layers. Their handler ids follow the users'. */
#define FCX_CONTROL_IDS 16

extern const struct fcx_layer_class fcx_channel_class;

/* Control handlers run under the lock and inside a round, and are not counted as callbacks. `id` is
 * below FCX_CONTROL_IDS. */
void fcx_channel_handle_control(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler,
                                void *arg);
/* Never gives -EAGAIN, and works while the endpoint drains. The message leaves when this layer
 * next makes progress, which in each round is after the layers above it. */
int fcx_channel_send_control(struct fabctx_ep *ep, uint32_t peer, unsigned id, const void *payload,
                             size_t len);
/* Sends the open packs now, as far as credit allows. */
void fcx_channel_push(struct fabctx_ep *ep);

#endif
