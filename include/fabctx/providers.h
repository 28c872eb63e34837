/* This header lists the providers and NICs of this host. */
#ifndef FABCTX_PROVIDERS_H
#define FABCTX_PROVIDERS_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A description of one provider on one NIC, or of a provider that is missing.
 *
 * The struct and its strings last until the fabctx_provider_visitor returns.
 */
struct fabctx_provider_info {
    /** The size of the struct in the running library, in bytes. Do not read past it. */
    size_t size;
    /** The name to give as `provider` in struct fabctx_ep_opts, such as "tcp". */
    const char *name;
    /**
     * NULL if the provider is usable. Otherwise it says why not, and the later fields are not set.
     */
    const char *missing;
    /** The provider that the name opens, with any utility provider, such as "tcp;ofi_rxm". */
    const char *stack;
    /** The name to give as `nic` in struct fabctx_ep_opts. */
    const char *nic;
    /** The name and version of the underlying library. */
    const char *version;
    /** What carries the bytes, such as shared memory, in words that are meant for people. */
    const char *medium;
    /** The context and registration modes that the provider demands, in words. */
    const char *modes;
    /** The features that an endpoint on this provider can have. */
    uint64_t features;
    /** The bits that a tag may use on an endpoint that has no features. */
    uint64_t tag_mask;
    /** The length of the longest message, in bytes. */
    size_t max_message;
    /** The length of the longest message of fabctx_inject, in bytes. */
    size_t max_inject;
};

/**
 * The callback to which fabctx_providers describes each provider and NIC.
 *
 * `arg` is the argument that was given to that call.
 */
typedef void fabctx_provider_visitor(void *arg, const struct fabctx_provider_info *info);

/**
 * Call `visit` for each NIC of the provider `name`, or of every provider if `name` is NULL.
 *
 * Each visit receives a struct fabctx_provider_info. No endpoint is opened. A missing provider is
 * not an error: it is visited once, with the reason. Listing every provider loads the plug-ins, and
 * therefore UCX, which installs its memory hooks.
 *
 * Threads: Any thread may call it, while no other thread uses the environment.
 * Errors: It returns -EINVAL if `visit` is NULL or `name` is too long.
 */
FABCTX_API int fabctx_providers(const char *name, fabctx_provider_visitor *visit, void *arg);

#ifdef __cplusplus
}
#endif

#endif
