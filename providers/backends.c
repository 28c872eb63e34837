/* The list of back ends. A new one needs an entry here, and nothing in lib/. */
#include "ofi/backend.h"
#include "psm/psm.h"
#include "ucx/signals.h"

const struct fcx_backend_entry fcx_backends[] = {
    {.provider = FCX_OTHER_PROVIDERS,
     .variable_prefixes = (const char *const[]){"FI_", "PSM2_", "PSM3_", "HFI_", NULL},
     .built_in = &fcx_ofi_backend},
    {.provider = "psm2-native",
     .packages = "libpsm2-dev (Debian) or libpsm2-devel (RHEL)",
     .linked_part = &fcx_psm},
    {.provider = "ucx",
     .variable_prefixes = (const char *const[]){"UCX_", NULL},
     .packages = "libucx-dev (Debian) or ucx-devel (RHEL)",
     .may_take_signal = fcx_ucx_may_take_signal},
    {0},
};
