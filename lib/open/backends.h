/* From a provider's name to its back end, and to an open fabric. All that it knows of back ends
 * comes from the list `fcx_backends`. */
#ifndef FCX_BACKENDS_H
#define FCX_BACKENDS_H

#include "transport.h"

/* Stores `given`, or else the variable, trimmed and in lower case. */
int fcx_provider_name(const char *given, const char *variable, char name[FCX_NAME_MAX]);
/* Loads the back end if it is a plug-in. -ENODEV, described, if there is none. */
int fcx_backend_for(const char *provider, const struct fcx_backend **backend);
/* The service `linked_part`. */
const void *fcx_linked_part(const char *provider);

/* Takes the fabric over, also on failure. */
typedef int fcx_fabric_user(void *arg, struct fcx_fabric *fabric);
/* Opens a fabric, and gives it to `use`. With no provider named, a failure of either leads on to
 * the next default, and the fabric that works has the reasons in `skipped`. */
int fcx_open_fabric(const struct fcx_fabric_config *config, fcx_fabric_user *use, void *arg);

#endif
