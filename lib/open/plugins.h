/* Finding and loading plug-ins. A plug-in is looked for in FABCTX_PLUGIN_DIR if that is set, and
 * else in the folder `fabctx` beside the library, and then in the installed one. It is never
 * unloaded, since the libraries that it needs may not survive that. */
#ifndef FCX_PLUGINS_H
#define FCX_PLUGINS_H

#include "transport.h"

int fcx_load_plugin(const struct fcx_backend_entry *plugin, const struct fcx_backend **backend);
/* The service `name_plugins`. It loads none. */
void fcx_name_plugins(char *names, size_t size);

#endif
