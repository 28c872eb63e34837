/* The services that back ends get from the library. */
#include "core/error.h"
#include "core/log.h"
#include "core/options.h"
#include "core/process.h"
#include "core/record.h"
#include "open/backends.h"
#include "open/plugins.h"

#include <stdlib.h>

static int set_variable(const char *variable, const char *value, bool overwrite)
{
    if (!overwrite && getenv(variable))
        return 0;
    fcx_log(FABCTX_LOG_INFO, "setting %s=%s", variable, value);
    return setenv(variable, value, overwrite);
}

static bool is_request(const struct fabctx_req *req)
{
    return fcx_initialised((const struct fcx_record *)req);
}

static bool is_cancelling(const struct fabctx_req *req)
{
    const struct fcx_record *record = (const struct fcx_record *)req;
    return fcx_kind(record) == FCX_RECV && record->state & FCX_CANCELLING;
}

static enum fcx_presence presence(const struct fcx_local_endpoint *local)
{
    if (!local->pid)
        return FCX_PRESENCE_UNKNOWN;
    if (fcx_process_ended(local->pid))
        return FCX_ABSENT;
    struct fcx_token token = {local->token_fd, (uint8_t)local->token_serial};
    enum fcx_token_state state = fcx_token_find(local->pid, local->domain_id, token);
    return state == FCX_TOKEN_HELD   ? FCX_PRESENT
           : state == FCX_TOKEN_GONE ? FCX_ABSENT
                                     : FCX_PRESENCE_UNKNOWN;
}

const struct fcx_services fcx_services = {
    .fail = fcx_describe,
    .log = fcx_log,
    .set_variable = set_variable,
    .setting_size = fcx_setting_size,
    .is_request = is_request,
    .is_cancelling = is_cancelling,

    .host_id = fcx_host_id,
    .process_ended = fcx_process_ended,
    .presence = presence,
    .linked_part = fcx_linked_part,
    .name_plugins = fcx_name_plugins,
};
