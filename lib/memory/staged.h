/* The registrations that peers can reach by asking this domain's endpoints, because the provider
 * cannot take the GPU memory at one end. Each has an id, which its key carries. These functions
 * expect no lock. */
#ifndef FCX_STAGED_H
#define FCX_STAGED_H

#include "memory/cache.h"

/* Gives the handle its `staging_id`, unless it has one. */
int fcx_staged_add(struct fabctx_mem *mem);
/* For a handle that has one, before it is released. */
void fcx_staged_remove(struct fabctx_mem *mem);
/* A reference to the handle, or NULL if it has been released. */
struct fabctx_mem *fcx_staged_find(struct fcx_cache *cache, uint64_t id);

#endif
