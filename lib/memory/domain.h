/* A domain: one provider on one NIC. It owns the back end's fabric, and the registrations that its
 * endpoints share. It lasts until the last endpoint is closed and the last handle released. */
#ifndef FCX_DOMAIN_H
#define FCX_DOMAIN_H

#include "memory/cache.h"

struct fabctx_domain {
    struct fcx_fabric *fabric;
    uint64_t features;
    uint32_t id; /* in its addresses and keys; 0 if the caller opened the provider's domain */
    struct fcx_cache cache; /* it counts the references to the domain too */
};

/* Takes the fabric over, also on failure. The caller has the one reference. */
int fcx_domain_create(struct fcx_fabric *fabric, uint64_t features, bool adopted,
                      struct fabctx_domain **created);
/* Before the first registration. It may wait for running kernels. */
void fcx_domain_use_device(struct fabctx_domain *domain, const struct fcx_device *device);
void fcx_domain_retain(struct fabctx_domain *domain);
void fcx_domain_drop(struct fabctx_domain *domain);
/* For the caller that dropped the last reference. */
void fcx_domain_destroy(struct fabctx_domain *domain);
/* Called from progress, a few times a second. */
void fcx_domain_sweep(struct fabctx_domain *domain, int64_t now);

#endif
