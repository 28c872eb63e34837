/* The services that back ends get from the library. */
#include "core/error.h"
#include "core/options.h"
#include "core/process.h"
#include "core/record.h"
#include "open/backends.h"
#include "open/plugins.h"

static bool is_request(const struct fabctx_req *req)
{
    return fcx_initialised((const struct fcx_record *)req);
}

static bool is_cancelling(const struct fabctx_req *req)
{
    const struct fcx_record *record = (const struct fcx_record *)req;
    return fcx_kind(record) == FCX_RECV && record->state & FCX_CANCELLING;
}

const struct fcx_services fcx_services = {
    .fail = fcx_describe,
    .setting_size = fcx_setting_size,
    .is_request = is_request,
    .is_cancelling = is_cancelling,
    .host_id = fcx_host_id,
    .process_ended = fcx_process_ended,
    .linked_part = fcx_linked_part,
    .name_plugins = fcx_name_plugins,
};
