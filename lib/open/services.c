/* The services that back ends get from the library. */
#include "core/error.h"
#include "endpoint/process.h"
#include "endpoint/spill.h"
#include "open/backends.h"

const struct fcx_services fcx_services = {
    .fail = fcx_describe,
    .spill_size = fcx_spill_size,
    .spill_acquire = fcx_spill_acquire,
    .spill_release = fcx_spill_release,
    .host_id = fcx_host_id,
    .process_ended = fcx_process_ended,
    .resident = fcx_resident_part,
    .name_plugins = fcx_name_plugins,
};
