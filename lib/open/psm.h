/* The state that all PSM endpoints of a process share. */
#ifndef FCX_OPEN_PSM_H
#define FCX_OPEN_PSM_H

#include "endpoint/endpoint.h"

/* These bracket the opening of a transport. */
struct fcx_local_setting fcx_begin_local_setting(const struct fcx_fabric *fabric);
void fcx_end_local_setting(const struct fcx_local_setting *setting);

#endif
