/* The wrapper of a registered region. The real provider is asked for none of the mr_mode bits that
 * we demand: they are emulated here.
 *
 * A region is open from its registration to fi_close, and usable once it is `enabled`. That is at
 * once, or under FI_MR_ENDPOINT after fi_mr_bind and fi_mr_enable. Under --mr-mode the program
 * holds a memory descriptor of ours, whose value is never reused. */
#ifndef STRICT_REGION_H
#define STRICT_REGION_H

#include "wrapper.h"

/* Emulates FI_MR_VIRT_ADDR on a provider that takes offsets. A remote region is registered with the
 * provider from this address to its end, and initiators subtract this address. So no peer needs to
 * know where a region starts. */
enum {
    VIRTUAL_ORIGIN = 4096
};

struct region {
    struct wrapper wrapper;
    const struct domain *domain;
    uintptr_t start;
    size_t length;
    uint64_t access;
    uint64_t endpoint; /* the id of the one that it is bound to, or 0 */
    bool enabled;
    struct remote_region *remote; /* NULL unless it is listed for peers */
    struct call_site site;
    LIST_ENTRY(region) in_bucket;
};

extern struct fi_ops_mr region_ops;

/* The mr_mode bits that the program was given and the provider was not. */
int region_emulated_mode(const struct domain *domain);
/* Returns NULL unless this is the descriptor of an open region. Needs the lock held. */
struct region *region_of(const void *desc);
/* The provider's descriptor for one of ours. Any other value stays as it is. */
void *region_real_desc(void *desc);

#endif
