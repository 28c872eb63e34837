#include "open/host.h"

#include "core/error.h"
#include "endpoint/spill.h"
#include "open/psm.h"

const struct fcx_host fcx_host = {
    .fail = fcx_describe,
    .spill_size = fcx_spill_size,
    .spill_acquire = fcx_spill_acquire,
    .spill_release = fcx_spill_release,
    .psm = &fcx_psm_host,
};
