#include "memory/domain.h"

#include "core/blob.h"
#include "core/clock.h"
#include "core/error.h"

#include <stdlib.h>
#include <unistd.h>

/* Never 0, which marks an adopted domain. */
static uint32_t fresh_id(const struct fabctx_domain *domain)
{
    int64_t seed[] = {fcx_read_clock(CLOCK_REALTIME), getpid(), (intptr_t)domain};
    return (uint32_t)(fcx_hash(seed, sizeof(seed)) >> 32) | 1;
}

int fcx_domain_create(struct fcx_fabric *fabric, uint64_t features, bool adopted,
                      struct fabctx_domain **created)
{
    struct fabctx_domain *domain = calloc(1, sizeof(*domain));
    int status = domain ? fcx_cache_init(&domain->cache, fabric, features & FABCTX_THREADS)
                        : fcx_fail_memory("a domain");
    if (status) {
        fabric->ops->close(fabric);
        free(domain);
        return status;
    }
    domain->cache.can_stage = !adopted;
    domain->fabric = fabric;
    domain->features = features;
    domain->id = adopted ? 0 : fresh_id(domain);
    *created = domain;
    return 0;
}

void fcx_domain_use_device(struct fabctx_domain *domain, const struct fcx_device *device)
{
    domain->cache.device = device;
    /* Providers need this setting before they register mapped segments. Making it waits for the
     * whole GPU, which is harmless now, and would hang later beside a resident kernel. */
    if (domain->fabric->device_memory && !domain->fabric->detects_device_memory)
        device->sync_all_memops();
}

void fcx_domain_retain(struct fabctx_domain *domain)
{
    fcx_cache_lock(&domain->cache);
    domain->cache.holders++;
    fcx_cache_unlock(&domain->cache);
}

void fcx_domain_drop(struct fabctx_domain *domain)
{
    fcx_cache_lock(&domain->cache);
    if (fcx_cache_leave(&domain->cache))
        fcx_domain_destroy(domain);
}

void fcx_domain_destroy(struct fabctx_domain *domain)
{
    fcx_cache_destroy(&domain->cache);
    domain->fabric->ops->close(domain->fabric);
    free(domain);
}

void fcx_domain_sweep(struct fabctx_domain *domain, int64_t now)
{
    fcx_cache_sweep(&domain->cache, now);
}
