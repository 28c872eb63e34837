#include "core/blob.h"

#include "core/error.h"

#include <string.h>

enum {
    MAGIC_SIZE = 4,
    LENGTH_OFFSET = 6,
    HEADER_SIZE = 8,
    CHECKSUM_SIZE = 4
};

uint64_t fcx_hash(const void *bytes, size_t len)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < len; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

struct fcx_writer fcx_blob_begin_write(const struct fcx_blob_format *format, uint8_t *room)
{
    struct fcx_writer writer = {room, room + MAGIC_SIZE};
    memcpy(room, format->magic, MAGIC_SIZE);
    fcx_write_number(&writer, format->version, 2);
    fcx_write_number(&writer, 0, 2);
    return writer;
}

void fcx_write_number(struct fcx_writer *writer, uint64_t value, size_t width)
{
    for (size_t i = 0; i < width; i++)
        *writer->at++ = (uint8_t)(value >> 8 * i);
}

void fcx_write_bytes(struct fcx_writer *writer, const void *bytes, size_t len)
{
    fcx_write_number(writer, len, 2);
    memcpy(writer->at, bytes, len);
    writer->at += len;
}

size_t fcx_blob_end_write(struct fcx_writer *writer)
{
    size_t body = (size_t)(writer->at - writer->start);
    struct fcx_writer length = {writer->start, writer->start + LENGTH_OFFSET};
    fcx_write_number(&length, body + CHECKSUM_SIZE, 2);
    fcx_write_number(writer, fcx_hash(writer->start, body), CHECKSUM_SIZE);
    return body + CHECKSUM_SIZE;
}

static const uint8_t *take(struct fcx_reader *reader, size_t len)
{
    if (len > (size_t)(reader->end - reader->at)) {
        reader->overrun = true;
        return NULL;
    }
    reader->at += len;
    return reader->at - len;
}

uint64_t fcx_read_number(struct fcx_reader *reader, size_t width)
{
    const uint8_t *bytes = take(reader, width);
    uint64_t value = 0;
    for (size_t i = 0; bytes && i < width; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

const uint8_t *fcx_read_bytes(struct fcx_reader *reader, size_t *len)
{
    *len = fcx_read_number(reader, 2);
    const uint8_t *bytes = take(reader, *len);
    if (bytes)
        return bytes;
    *len = 0;
    return reader->at;
}

void fcx_read_text(struct fcx_reader *reader, char *text, size_t room)
{
    size_t len;
    const uint8_t *bytes = fcx_read_bytes(reader, &len);
    if (len >= room) {
        reader->overrun = true;
        len = 0;
    }
    memcpy(text, bytes, len);
    text[len] = '\0';
}

static int fail_damaged(const struct fcx_blob_format *format)
{
    return fcx_fail(-EINVAL, "the %s is damaged; pass the bytes that %s gave, unchanged",
                    format->what, format->maker);
}

static int fail_cut_off(const struct fcx_blob_format *format, size_t len)
{
    return fcx_fail(-EINVAL,
                    "the %s is cut off after %zu bytes; pass the whole length that %s gave",
                    format->what, len, format->maker);
}

int fcx_blob_begin_read(const struct fcx_blob_format *format, const void *blob, size_t len,
                        struct fcx_reader *reader)
{
    const uint8_t *bytes = blob;
    if (!bytes)
        return fcx_fail(-EINVAL, "the %s is NULL; pass what %s gave", format->what, format->maker);
    if (memcmp(bytes, format->magic, len < MAGIC_SIZE ? len : MAGIC_SIZE) != 0)
        return fcx_fail(-EINVAL, "this is not a fabctx %s; pass what %s gave", format->what,
                        format->maker);
    if (len < HEADER_SIZE)
        return fail_cut_off(format, len);

    *reader = (struct fcx_reader){bytes + MAGIC_SIZE, bytes + len, false};
    unsigned version = (unsigned)fcx_read_number(reader, 2);
    size_t total = fcx_read_number(reader, 2);
    if (version != format->version)
        return fcx_fail(-EPROTO,
                        "the %s has format version %u, and this library reads version %u; "
                        "use the same fabctx release on both sides",
                        format->what, version, format->version);
    if (total > len)
        return fail_cut_off(format, len);
    if (total < HEADER_SIZE + CHECKSUM_SIZE)
        return fail_damaged(format);

    reader->end = bytes + total - CHECKSUM_SIZE;
    struct fcx_reader checksum = {reader->end, bytes + total, false};
    if (fcx_read_number(&checksum, CHECKSUM_SIZE) !=
        (uint32_t)fcx_hash(bytes, total - CHECKSUM_SIZE))
        return fail_damaged(format);
    return 0;
}

size_t fcx_blob_size(const void *blob, const struct fcx_reader *reader)
{
    return (size_t)(reader->end - (const uint8_t *)blob) + CHECKSUM_SIZE;
}

int fcx_blob_end_read(const struct fcx_blob_format *format, const struct fcx_reader *reader)
{
    return reader->overrun ? fail_damaged(format) : 0;
}
