/* Registrations, as operations use them. */
#ifndef FCX_MEM_H
#define FCX_MEM_H

#include "memory/domain.h"

#include <fabctx/mem.h>

struct fabctx_mem {
    struct fabctx_domain *domain;
    struct fcx_mr *mr;
    char *addr;
    size_t len;
    unsigned access;
    atomic_uint references; /* the caller's, and one for each operation in flight */
};

/* Sets `op->mr` for `op->buf`: from `given`, or by registering if the provider demands it. On
 * success `*held` is a reference for the operation to drop, or NULL. */
int fcx_mem_cover(struct fabctx_domain *domain, struct fabctx_mem *given, struct fcx_op *op,
                  struct fabctx_mem **held);
void fcx_mem_drop(struct fabctx_mem *mem);

#endif
