/* The arguments of a transport's fast-path calls as a struct fcx_op, for a call that must fall back
 * on its back end's `post`. */
#ifndef FCX_COMMON_OP_H
#define FCX_COMMON_OP_H

#include "transport.h"

static inline struct fcx_op fcx_recv_op(uint64_t tag, uint64_t ignore, void *buf, size_t len)
{
    return (struct fcx_op){.code = FCX_OP_RECV,
                           .handle = FCX_ANY_HANDLE,
                           .tag = tag,
                           .ignore = ignore,
                           .buf = buf,
                           .len = len};
}

static inline struct fcx_op fcx_put_op(const struct fcx_rkey *rkey, uint64_t offset,
                                       const void *buf, size_t len)
{
    return (struct fcx_op){.code = FCX_OP_PUT,
                           .handle = rkey->handle,
                           .buf = (void *)buf,
                           .len = len,
                           .rkey = rkey,
                           .offset = offset};
}

#endif
