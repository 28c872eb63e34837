/* The form of an address, version 1: a blob (core/blob.h) of the fields below, in order. */
#ifndef FCX_ADDRESS_H
#define FCX_ADDRESS_H

#include "core/process.h"
#include "transport.h"

#include <fabctx/peer.h>

struct fcx_address {
    uint16_t features;
    uint16_t local_setting;
    uint32_t rank;
    uint64_t job;
    uint64_t host;
    uint32_t pid;
    uint32_t domain_id;
    char wire[FCX_NAME_MAX];
    const void *native;
    size_t native_len;
    /* Release 1.0.0 ends here. Where these are missing they are 0. */
    uint64_t max_message;
    struct fcx_token token;
    uint8_t lost_tag_bits;
};

size_t fcx_address_encode(const struct fcx_address *address, uint8_t out[FABCTX_ADDRESS_MAX]);
/* `native` points into `bytes`. */
int fcx_address_decode(const void *bytes, size_t len, struct fcx_address *address);

#endif
