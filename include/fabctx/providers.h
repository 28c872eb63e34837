/* Listing the providers and NICs of this host. */
#ifndef FABCTX_PROVIDERS_H
#define FABCTX_PROVIDERS_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One provider on one NIC, or a provider that is missing. It lasts for the visit. */
struct fabctx_provider_info {
    size_t size;         /* sizeof this struct in the running library */
    const char *name;    /* what to ask for, such as "tcp" */
    const char *missing; /* NULL if it can be opened; else why not, and the rest is unset */
    const char *stack;   /* what that opens, such as "tcp;ofi_rxm" */
    const char *nic;
    const char *version; /* of the library underneath */
    const char *medium;  /* what carries the bytes */
    const char *modes;   /* the context and registration modes that it demands */
    uint64_t features;   /* the FABCTX_* features that it can grant */
    uint64_t tag_mask;   /* with no feature asked for */
    size_t max_message, max_inject;
};

typedef void fabctx_provider_visitor(void *arg, const struct fabctx_provider_info *info);

/**
 * Call `visit` for each NIC of the provider `name`, or of every provider if it is NULL.
 *
 * Listing every provider loads the plug-ins, and so UCX with its signal handlers and memory hooks.
 * No endpoint is opened.
 *
 * Ownership: the strings last until `visit` returns.
 * Threads: any.
 * Errors: -EINVAL; -ENOMEM. A missing provider is no error: it is visited with the reason.
 */
FABCTX_API int fabctx_providers(const char *name, fabctx_provider_visitor *visit, void *arg);

#ifdef __cplusplus
}
#endif

#endif
