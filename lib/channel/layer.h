/* The channel, as lib/open and the layers above see it. It carries short messages to handlers, in
 * order and with no hole: if one is lost, the peer fails. These expect the lock to be held. */
#ifndef FCX_CHANNEL_LAYER_H
#define FCX_CHANNEL_LAYER_H

#include "endpoint/layer.h"

#include <fabctx/am.h>

#define FCX_CHANNEL_SLOT 1

extern const struct fcx_layer_class fcx_channel_class;

#endif
