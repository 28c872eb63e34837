/* The services that back ends get from the library. */
#ifndef FCX_HOST_H
#define FCX_HOST_H

#include "endpoint/endpoint.h"

extern const struct fcx_host fcx_host;

/* These bracket the opening of a transport. */
struct fcx_local_setting fcx_begin_local_setting(const struct fcx_fabric *fabric);
void fcx_end_local_setting(const struct fcx_local_setting *setting);

#endif
