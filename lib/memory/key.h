/* The form of a key, version 1: a blob (core/blob.h) whose fields are those below, in order. */
#ifndef FCX_KEY_H
#define FCX_KEY_H

#include "transport.h"

#include <fabctx/mem.h>

struct fcx_key {
    uint32_t domain_id;
    uint32_t access;
    uint64_t addr; /* in the owner's process; it tells which offsets are aligned */
    uint64_t len;
    uint64_t offset; /* of `addr` in the provider's registration */
    char wire[FCX_NAME_MAX];
    const void *native;
    size_t native_len;

    uint64_t region_id; /* of struct fcx_mr; left out if it is 0 and nothing follows */
    /* These follow only if `access` has FABCTX_MEM_UNCACHED. */
    uint64_t guard_value; /* 0 if it has no guard */
    uint64_t guard_offset;
    const void *guard_native;
    size_t guard_native_len;

    uint64_t staging_id; /* see staged.h; left out if it is 0 */
};

/* In `access`: the provider does not have the memory, so there is no native key. */
#define FCX_KEY_STAGED_ONLY (1u << 16)

/* A bound on the bytes of all other fields, with the blob's head and checksum. */
#define FCX_KEY_FIXED_MAX 96
/* The most that the two native keys may take together. */
#define FCX_KEY_NATIVE_ROOM (FABCTX_KEY_MAX - FCX_NAME_MAX - FCX_KEY_FIXED_MAX)

size_t fcx_key_encode(const struct fcx_key *key, uint8_t out[FABCTX_KEY_MAX]);
/* The native keys point into `bytes`. */
int fcx_key_decode(const void *bytes, size_t len, struct fcx_key *key);

#endif
