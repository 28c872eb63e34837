/* The form of an address, version 1: a blob (core/blob.h) of the fields below, in order. A name is
 * "fabctx-" and then the same bytes in the URL-safe base64 of RFC 4648, without padding. */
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
    /* Drawn at open. Where it is missing, a hash of the address stands in for it. */
    uint64_t incarnation;
    uint64_t socket_hash; /* fcx_host_port_hash of where it listens */
    uint32_t window;      /* the most that its channel lets one peer send unacknowledged */
    /* 0 without a channel. It also follows `wire` as text, so that release 1.0.0, whose channel is
     * version 1, refuses the address. */
    uint8_t channel_version;
    uint8_t setting_in_effect; /* of struct fcx_local_setting */
};

size_t fcx_address_encode(const struct fcx_address *address, uint8_t out[FABCTX_ADDRESS_MAX]);
/* `native` points into `bytes`. */
int fcx_address_decode(const void *bytes, size_t len, struct fcx_address *address);

/* Returns the length with the terminating null. */
size_t fcx_name_encode(const uint8_t *address, size_t len, char name[FABCTX_NAME_MAX]);
/* Gives the bytes of an address, or a described error. */
int fcx_name_decode(const char *name, uint8_t address[FABCTX_ADDRESS_MAX], size_t *len);

#endif
