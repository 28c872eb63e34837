#include "memory/domain.h"

#include "core/clock.h"
#include "core/error.h"
#include "core/sealed.h"

#include <stdlib.h>
#include <unistd.h>

static uint32_t fresh_id(const struct fabctx_domain *domain)
{
    int64_t seed[] = {fcx_read_clock(CLOCK_REALTIME), getpid(), (intptr_t)domain};
    return (uint32_t)(fcx_hash(seed, sizeof(seed)) >> 32) | 1;
}

int fcx_domain_create(struct fcx_fabric *fabric, uint64_t features, bool adopted,
                      struct fabctx_domain **created)
{
    struct fabctx_domain *domain = calloc(1, sizeof(*domain));
    if (!domain) {
        fabric->ops->close(fabric);
        return fcx_fail_memory("a domain");
    }
    domain->fabric = fabric;
    domain->features = features;
    domain->id = adopted ? 0 : fresh_id(domain);
    atomic_init(&domain->references, 1);
    *created = domain;
    return 0;
}

void fcx_domain_retain(struct fabctx_domain *domain)
{
    atomic_fetch_add(&domain->references, 1);
}

void fcx_domain_drop(struct fabctx_domain *domain)
{
    if (atomic_fetch_sub(&domain->references, 1) > 1)
        return;
    domain->fabric->ops->close(domain->fabric);
    free(domain);
}

void fcx_domain_sweep(struct fabctx_domain *domain, int64_t now)
{
    (void)domain;
    (void)now;
}
