#include "open/psm.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* With cma-get, libpsm2's default, a process aborts when the sender of a large local message dies.
 * With cma-put a sender writes into a buffer that a closed receiver has got back. But two
 * processes in different modes corrupt each other, so the variable must not outlast our own open:
 * an MPI library in this process would pick it up, and its peers might not. */
struct fcx_local_setting fcx_begin_local_setting(const struct fcx_fabric *fabric)
{
    struct fcx_local_setting setting = {0};
    if (strncmp(fabric->provider, "psm2", strlen("psm2")) != 0)
        return setting;
    setting.variable = "PSM2_KASSIST_MODE";
    const char *mode = getenv(setting.variable);
    setting.defaulted = !mode || !*mode;
    if (setting.defaulted)
        setenv(setting.variable, "none", 1);
    else
        setting.value = strcasecmp(mode, "cma-get") == 0   ? 1
                        : strcasecmp(mode, "cma-put") == 0 ? 2
                                                           : 0;
    return setting;
}

void fcx_end_local_setting(const struct fcx_local_setting *setting)
{
    if (setting->defaulted)
        unsetenv(setting->variable);
}
