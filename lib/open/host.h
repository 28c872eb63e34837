/* The services that back ends get from the library. */
#ifndef FCX_HOST_H
#define FCX_HOST_H

#include "transport.h"

extern const struct fcx_host fcx_host;

#endif
