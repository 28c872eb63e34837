/* Closing an endpoint that one-sided operations may still reach. */
#ifndef FCX_PSM_CLOSE_H
#define FCX_PSM_CLOSE_H

#include "psm/segment.h"

/* Afterwards PSM sees no one-sided request or reply from this host. Completions are discarded. */
void fcx_psm_quiesce(enum fcx_psm_library psm, struct fcx_segment *own,
                     struct fcx_transport *transport);

#endif
