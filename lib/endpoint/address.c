#include "endpoint/address.h"

#include "core/blob.h"
#include "core/error.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

static const struct fcx_blob_format format = {
    {'F', 'C', 'X', 'A'}, 1, "address", "fabctx_ep_address"};

/* A bound on all but the two strings, with the blob's head and checksum. */
#define FIXED_MAX 128
#define VERSION_SUFFIX " with channel version "
#define NAME_PREFIX "fabctx-"
#define DIGIT_BITS 6

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

_Static_assert(FIXED_MAX + FCX_NAME_MAX + FCX_NATIVE_ADDRESS_MAX <= FABCTX_ADDRESS_MAX &&
                   sizeof(NAME_PREFIX) + FABCTX_ADDRESS_MAX * CHAR_BIT / DIGIT_BITS <
                       FABCTX_NAME_MAX,
               "they must fit");

static void write_wire(struct fcx_writer *writer, const struct fcx_address *address)
{
    char wire[FCX_NAME_MAX + sizeof(VERSION_SUFFIX "255")];
    if (address->channel_version > 1)
        snprintf(wire, sizeof(wire), "%s" VERSION_SUFFIX "%u", address->wire,
                 address->channel_version);
    else
        snprintf(wire, sizeof(wire), "%s", address->wire);
    fcx_write_bytes(writer, wire, strlen(wire));
}

static void read_wire(struct fcx_reader *reader, struct fcx_address *address)
{
    fcx_read_text(reader, address->wire, sizeof(address->wire));
    char *suffix = strstr(address->wire, VERSION_SUFFIX);
    if (suffix)
        *suffix = '\0';
}

/* For a field that earlier releases lack. */
static uint64_t read_appended(struct fcx_reader *reader, size_t width)
{
    return reader->at == reader->end ? 0 : fcx_read_number(reader, width);
}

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
    write_wire(&writer, address);
    fcx_write_bytes(&writer, address->native, address->native_len);
    if (address->max_message) {
        fcx_write_number(&writer, address->max_message, 8);
        fcx_write_number(&writer, address->token.fd, 2);
        fcx_write_number(&writer, address->token.serial, 1);
        fcx_write_number(&writer, address->lost_tag_bits, 1);
        fcx_write_number(&writer, address->incarnation, 8);
        fcx_write_number(&writer, address->socket_hash, 8);
        fcx_write_number(&writer, address->window, 4);
        fcx_write_number(&writer, address->channel_version, 1);
        if (address->setting_in_effect)
            fcx_write_number(&writer, address->setting_in_effect, 1);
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
    read_wire(&reader, address);
    address->native = fcx_read_bytes(&reader, &address->native_len);
    uint64_t hash = fcx_hash(bytes, (size_t)(reader.at - (const uint8_t *)bytes));
    address->max_message = read_appended(&reader, 8);
    address->token.fd = (uint16_t)read_appended(&reader, 2);
    address->token.serial = (uint8_t)read_appended(&reader, 1);
    address->lost_tag_bits = (uint8_t)read_appended(&reader, 1);
    address->incarnation = read_appended(&reader, 8);
    address->socket_hash = read_appended(&reader, 8);
    address->window = (uint32_t)read_appended(&reader, 4);
    address->channel_version = (uint8_t)read_appended(&reader, 1);
    address->setting_in_effect = (uint8_t)read_appended(&reader, 1);
    if (!address->incarnation)
        address->incarnation = hash | 1;
    if (!address->channel_version && address->features & (FABCTX_AM | FABCTX_DEVICE))
        address->channel_version = 1;
    reader.overrun |= address->pid > INT_MAX || address->native_len > FCX_NATIVE_ADDRESS_MAX;
    return fcx_blob_end_read(&format, &reader);
}

size_t fcx_name_encode(const uint8_t *address, size_t len, char name[FABCTX_NAME_MAX])
{
    char *at = stpcpy(name, NAME_PREFIX);
    for (size_t bit = 0; bit < len * CHAR_BIT; bit += DIGIT_BITS) {
        size_t byte = bit / CHAR_BIT;
        unsigned two_bytes =
            (unsigned)address[byte] << CHAR_BIT | (byte + 1 < len ? address[byte + 1] : 0);
        *at++ = digits[(two_bytes >> (2 * CHAR_BIT - DIGIT_BITS - bit % CHAR_BIT)) %
                       (1u << DIGIT_BITS)];
    }
    *at++ = '\0';
    return (size_t)(at - name);
}

static int refuse_name(const char *fault)
{
    return fcx_fail(-EINVAL, "the name %s; pass the whole word that fabctx_ep_name gave, unchanged",
                    fault);
}

int fcx_name_decode(const char *name, uint8_t address[FABCTX_ADDRESS_MAX], size_t *len)
{
    if (strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0)
        return fcx_fail(-EINVAL,
                        "\"%.40s\" is no name from fabctx_ep_name, which begins with " NAME_PREFIX
                        ", and no host:port",
                        name);
    unsigned pending = 0, bits = 0;
    *len = 0;
    for (const char *at = name + strlen(NAME_PREFIX); *at; at++) {
        const char *digit = strchr(digits, *at);
        if (!digit)
            return refuse_name("has a blank, or another character that no name has");
        pending = pending << DIGIT_BITS | (unsigned)(digit - digits);
        bits += DIGIT_BITS;
        if (bits < CHAR_BIT)
            continue;
        if (*len == FABCTX_ADDRESS_MAX)
            return refuse_name("is too long");
        bits -= CHAR_BIT;
        address[(*len)++] = (uint8_t)(pending >> bits);
    }
    /* An address may be followed by padding, but a name is exactly one address. */
    struct fcx_reader reader;
    int status = fcx_blob_begin_read(&format, address, *len, &reader);
    if (status == -EPROTO)
        return status;
    if (status || fcx_blob_size(address, &reader) != *len || bits == DIGIT_BITS ||
        pending % (1u << bits))
        return refuse_name("is cut off or damaged");
    return 0;
}
