/* Where the provider demands registered buffers (FI_MR_LOCAL), a registration costs far more than
 * a small message does. So those travel in bounce buffers, which are registered once and reused. */
#ifndef FCX_BOUNCE_H
#define FCX_BOUNCE_H

#include "transport.h"

#define FCX_BOUNCE_CLASSES 2

struct fcx_bounce;

/* An endpoint's. All zeros is empty. */
struct fcx_bounce_pool {
    struct fcx_bounce *free[FCX_BOUNCE_CLASSES];
    struct fcx_bounce_slab *slabs;
    size_t slab_count;
};

/* Moves `op`, whose buffer is host memory, into a bounce buffer. Gives NULL and leaves it as it is,
 * if it is too long or there is no room. */
struct fcx_bounce *fcx_bounce_small(struct fcx_bounce_pool *pool, struct fabctx_domain *domain,
                                    struct fcx_op *op);
/* The same for a send or put of any length, whose buffer the provider would not register. */
struct fcx_bounce *fcx_bounce_read_only(struct fabctx_domain *domain, struct fcx_op *op);
/* Copies back the first `arrived` bytes, or all if that is more, unless the operation only sent.
 * Then it releases the bounce buffer. */
void fcx_bounce_end(struct fcx_bounce *bounce, size_t arrived);
void fcx_bounce_pool_destroy(struct fcx_bounce_pool *pool);

#endif
