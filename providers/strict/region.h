/* Registered memory. The provider beneath is asked for none of the mr_mode bits that we demand. */
#ifndef STRICT_REGION_H
#define STRICT_REGION_H

#include "objects.h"

/* FI_MR_VIRT_ADDR over a provider that counts in offsets: every region is registered from this
 * address on, and initiators subtract it. No peer need then know where a region starts. */
enum {
    VIRTUAL_ORIGIN = 4096
};

struct region {
    struct object object;
    const struct domain *domain;
    uintptr_t start;
    size_t length;
    uint64_t access;
    uint64_t endpoint; /* the identity of the one that it is bound to, or 0 */
    bool enabled;
    struct target *target;
    struct site site;
    LIST_ENTRY(region) in_bucket;
};

extern struct fi_ops_mr region_ops;

/* The bits that the program was told of, and that we must make true. */
int region_emulated_mode(const struct domain *domain);
/* Returns NULL unless this is the descriptor of an open region. Needs the lock held. */
struct region *region_of(const void *descriptor);
/* The provider's descriptor for one of ours. Any other value stays as it is. */
void *region_real_desc(void *descriptor);

#endif
