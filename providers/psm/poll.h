/* Polling PSM for packs. */
#ifndef FCX_PSM_POLL_H
#define FCX_PSM_POLL_H

#include "core/compiler.h"
#include "transport.h"

/* Until it has `max` completions, PSM looks at its devices again after each one. That delays a lone
 * message by a tenth of its latency, so after an idle poll this asks for only one. */
FCX_INLINE int fcx_psm_poll(struct fcx_transport *transport,
                            int (*poll)(struct fcx_transport *, struct fcx_completion *, int),
                            bool *was_idle, struct fcx_completion *out, int max)
{
    int count = poll(transport, out, *was_idle ? 1 : max);
    *was_idle = !count;
    return count;
}

#endif
