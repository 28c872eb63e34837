/* Finding the back end for a provider's name. */
#ifndef FCX_BACKENDS_H
#define FCX_BACKENDS_H

#include "transport.h"

/* Stores the name, or else the variable, trimmed and in lower case. */
int fcx_provider_name(const char *given, const char *variable, char name[FCX_NAME_MAX]);
/* An empty name or NIC means the best. */
int fcx_open_fabric(const char *provider, const char *nic, uint64_t features,
                    struct fcx_fabric **fabric);

#endif
