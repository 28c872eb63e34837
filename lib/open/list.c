/* fabctx_providers: what each back end lists, and what the library adds to that. */
#include "core/error.h"
#include "endpoint/endpoint.h"
#include "endpoint/tags.h"
#include "open/backends.h"

#include <stdio.h>

struct visitor {
    fabctx_provider_visitor *visit;
    void *arg;
};

/* Adds what the library provides on every back end. */
static void complete_and_visit(void *arg, const struct fabctx_provider_info *partial)
{
    const struct visitor *visitor = arg;
    struct fabctx_provider_info info = *partial;
    char reason[FCX_ERROR_MAX];
    info.size = sizeof(info);
    if (info.missing) {
        snprintf(reason, sizeof(reason), "%s", fabctx_last_error());
        info.missing = reason;
    } else {
        info.features |= FABCTX_THREADS | FABCTX_SLEEP |
                         (info.features & FABCTX_AM ? FABCTX_MATCH | FABCTX_DEVICE : 0);
        if (fcx_tag_has_room_for_envelope(info.tag_mask))
            info.features |= FABCTX_SOURCE;
        if (!info.max_inject)
            info.max_inject = FCX_COPIED_INJECT_MAX;
    }
    visitor->visit(visitor->arg, &info);
}

static int list(const char *provider, struct visitor *visitor)
{
    const struct fcx_backend *backend;
    if (fcx_backend_for(provider, &backend) == 0)
        return backend->list(&fcx_services, *provider ? provider : NULL, complete_and_visit,
                             visitor);
    complete_and_visit(
        visitor, &(struct fabctx_provider_info){.name = provider, .missing = fabctx_last_error()});
    return 0;
}

int fabctx_providers(const char *given, fabctx_provider_visitor *visit, void *arg)
{
    char name[FCX_NAME_MAX];
    struct visitor visitor = {visit, arg};
    if (!visit)
        return fcx_fail_null(__func__, "the visitor");
    int status = fcx_provider_name(given, NULL, name);
    if (status || *name)
        return status ? status : list(name, &visitor);
    for (const struct fcx_backend_entry *entry = fcx_backends; entry->provider && !status; entry++)
        status = list(entry->provider, &visitor);
    return status;
}
