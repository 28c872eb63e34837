/* Finding the back end for a provider's name. */
#ifndef FCX_BACKENDS_H
#define FCX_BACKENDS_H

#include "transport.h"

/* Stores the name, or else the variable, trimmed and in lower case. */
int fcx_provider_name(const char *given, const char *variable, char name[FCX_NAME_MAX]);
/* Takes the fabric over, also on failure. */
typedef int fcx_fabric_user(void *arg, struct fcx_fabric *fabric);
/* Opens a fabric, and gives it to `use`. With no provider named, a failure of either leads on to
 * the next provider, and the fabric that works has the reasons in `skipped`. */
int fcx_open_fabric(const struct fcx_fabric_config *config, fcx_fabric_user *use, void *arg);

/* The services `resident` and `name_plugins`. */
const void *fcx_resident_part(const char *provider);
void fcx_name_plugins(char *names, size_t size);

#endif
