#include "core/record.h"

#include "core/error.h"

void fabctx_req_init(struct fabctx_req *req, const struct fabctx_req_ops *ops)
{
    if (!req)
        return;
    req->ops = ops;
    fcx_record_init(fcx_record_of(req), ops && ops->complete);
}

int fcx_require_initialised(const char *call, struct fabctx_req *req)
{
    if (!req)
        return fcx_fail_null(call, "the request record");
    if (!fcx_initialised(fcx_record_of(req)))
        return fcx_fail(-EINVAL,
                        "%s: the request record is not initialised; "
                        "call fabctx_req_init with a vtable that has `complete`",
                        call);
    return 0;
}

int fcx_require_idle(const char *call, struct fabctx_req *req)
{
    int status = fcx_require_initialised(call, req);
    if (!status && fcx_phase(fcx_record_of(req)) != FCX_IDLE)
        return fcx_fail(
            -EBUSY, "%s: the request record is in flight; wait for its `complete`, or use another",
            call);
    return status;
}

int fabctx_req_in_flight(const struct fabctx_req *req)
{
    return req && fcx_in_flight((const struct fcx_record *)req);
}

int fabctx_req_timeout(struct fabctx_req *req, int timeout_ms)
{
    int status = fcx_require_idle("fabctx_req_timeout", req);
    if (!status)
        fcx_record_set_timeout(fcx_record_of(req), timeout_ms);
    return status;
}

const char *fcx_record_name(const struct fcx_record *record)
{
    return record->ops->name ? record->ops->name : "(unnamed)";
}

const char *fcx_kind_name(uint32_t state)
{
    static const char *const names[FCX_KIND_MASK + 1] = {
        [FCX_SEND] = "send",   [FCX_RECV] = "recv",   [FCX_MULTI] = "multi-recv",
        [FCX_PUT] = "put",     [FCX_GET] = "get",     [FCX_ATOMIC] = "atomic",
        [FCX_FLUSH] = "flush", [FCX_KIND_MASK] = "?",
    };
    return names[state & FCX_KIND_MASK];
}
