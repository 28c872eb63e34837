#include "open/host.h"

#include "core/error.h"
#include "endpoint/spill.h"
#include "open/psm.h"

const struct fcx_host fcx_host = {
    .fail = fcx_describe,
    .spill = fcx_spill,
    .psm = &fcx_psm_host,
};
