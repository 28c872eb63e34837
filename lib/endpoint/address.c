#include "endpoint/address.h"

#include "core/blob.h"

#include <limits.h>
#include <string.h>

static const struct fcx_blob_format format = {
    {'F', 'C', 'X', 'A'}, 1, "address", "fabctx_ep_address"};

/* The bytes of the fields that release 1.0.0 lacks. */
#define APPENDED_SIZE 12
/* A bound on all but the two strings, with the blob's head and checksum. */
#define FIXED_MAX 64

_Static_assert(FIXED_MAX + FCX_NAME_MAX + FCX_NATIVE_ADDRESS_MAX <= FABCTX_ADDRESS_MAX,
               "it must fit");

size_t fcx_address_encode(const struct fcx_address *address, uint8_t out[FABCTX_ADDRESS_MAX])
{
    struct fcx_writer writer = fcx_blob_begin_write(&format, out);
    fcx_write_number(&writer, address->features, 2);
    fcx_write_number(&writer, address->local_setting, 2);
    fcx_write_number(&writer, address->rank, 4);
    fcx_write_number(&writer, address->job, 8);
    fcx_write_number(&writer, address->host, 8);
    fcx_write_number(&writer, address->pid, 4);
    fcx_write_number(&writer, address->domain_id, 4);
    fcx_write_bytes(&writer, address->wire, strlen(address->wire));
    fcx_write_bytes(&writer, address->native, address->native_len);
    if (address->max_message) {
        fcx_write_number(&writer, address->max_message, 8);
        fcx_write_number(&writer, address->token.fd, 2);
        fcx_write_number(&writer, address->token.serial, 1);
        fcx_write_number(&writer, address->lost_tag_bits, 1);
    }
    return fcx_blob_end_write(&writer);
}

int fcx_address_decode(const void *bytes, size_t len, struct fcx_address *address)
{
    struct fcx_reader reader;
    int status = fcx_blob_begin_read(&format, bytes, len, &reader);
    if (status)
        return status;
    address->features = (uint16_t)fcx_read_number(&reader, 2);
    address->local_setting = (uint16_t)fcx_read_number(&reader, 2);
    address->rank = (uint32_t)fcx_read_number(&reader, 4);
    address->job = fcx_read_number(&reader, 8);
    address->host = fcx_read_number(&reader, 8);
    address->pid = (uint32_t)fcx_read_number(&reader, 4);
    address->domain_id = (uint32_t)fcx_read_number(&reader, 4);
    fcx_read_text(&reader, address->wire, sizeof(address->wire));
    address->native = fcx_read_bytes(&reader, &address->native_len);
    bool appended = reader.end - reader.at >= APPENDED_SIZE;
    address->max_message = appended ? fcx_read_number(&reader, 8) : 0;
    address->token.fd = appended ? (uint16_t)fcx_read_number(&reader, 2) : 0;
    address->token.serial = appended ? (uint8_t)fcx_read_number(&reader, 1) : 0;
    address->lost_tag_bits = appended ? (uint8_t)fcx_read_number(&reader, 1) : 0;
    reader.overrun |= address->pid > INT_MAX || address->native_len > FCX_NATIVE_ADDRESS_MAX;
    return fcx_blob_end_read(&format, &reader);
}
