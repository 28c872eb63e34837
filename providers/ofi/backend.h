/* The back end on libfabric, as the list of back ends sees it. */
#ifndef FCX_OFI_BACKEND_H
#define FCX_OFI_BACKEND_H

#include "transport.h"

extern const struct fcx_backend fcx_ofi_backend;

#endif
