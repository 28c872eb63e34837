#include "memory/key.h"

#include "core/blob.h"

#include <string.h>

static const struct fcx_blob_format format = {{'F', 'C', 'X', 'K'}, 1, "key", "fabctx_mem_export"};

_Static_assert(FCX_NATIVE_KEY_MAX <= FCX_KEY_NATIVE_ROOM, "it must fit");

size_t fcx_key_encode(const struct fcx_key *key, uint8_t out[FABCTX_KEY_MAX])
{
    struct fcx_writer writer = fcx_blob_begin_write(&format, out);
    fcx_write_number(&writer, key->domain_id, 4);
    fcx_write_number(&writer, key->access, 4);
    fcx_write_number(&writer, key->addr, 8);
    fcx_write_number(&writer, key->len, 8);
    fcx_write_number(&writer, key->offset, 8);
    fcx_write_bytes(&writer, key->wire, strlen(key->wire));
    fcx_write_bytes(&writer, key->native, key->native_len);
    if (key->access & FABCTX_MEM_UNCACHED || key->region_id || key->staging_id)
        fcx_write_number(&writer, key->region_id, 8);
    if (key->access & FABCTX_MEM_UNCACHED) {
        fcx_write_number(&writer, key->guard_value, 8);
        fcx_write_number(&writer, key->guard_offset, 8);
        fcx_write_bytes(&writer, key->guard_native, key->guard_native_len);
    }
    if (key->staging_id)
        fcx_write_number(&writer, key->staging_id, 8);
    return fcx_blob_end_write(&writer);
}

int fcx_key_decode(const void *bytes, size_t len, struct fcx_key *key)
{
    struct fcx_reader reader;
    int status = fcx_blob_begin_read(&format, bytes, len, &reader);
    if (status)
        return status;
    *key = (struct fcx_key){0};
    key->domain_id = (uint32_t)fcx_read_number(&reader, 4);
    key->access = (uint32_t)fcx_read_number(&reader, 4);
    key->addr = fcx_read_number(&reader, 8);
    key->len = fcx_read_number(&reader, 8);
    key->offset = fcx_read_number(&reader, 8);
    fcx_read_text(&reader, key->wire, sizeof(key->wire));
    key->native = fcx_read_bytes(&reader, &key->native_len);
    if (key->access & FABCTX_MEM_UNCACHED || reader.end - reader.at >= 8)
        key->region_id = fcx_read_number(&reader, 8);
    if (key->access & FABCTX_MEM_UNCACHED) {
        key->guard_value = fcx_read_number(&reader, 8);
        key->guard_offset = fcx_read_number(&reader, 8);
        key->guard_native = fcx_read_bytes(&reader, &key->guard_native_len);
    }
    if (reader.end - reader.at >= 8)
        key->staging_id = fcx_read_number(&reader, 8);
    reader.overrun |= key->len > UINT64_MAX - key->addr || key->offset > key->addr ||
                      key->native_len > FCX_NATIVE_KEY_MAX ||
                      key->native_len + key->guard_native_len > FCX_KEY_NATIVE_ROOM;
    return fcx_blob_end_read(&format, &reader);
}
