/* Blobs, the outer form of addresses and keys. All numbers are little-endian:
 *
 *     magic (4)  version (2)  total length (2)  fields...  checksum (4)
 */
#ifndef FCX_BLOB_H
#define FCX_BLOB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct fcx_blob_format {
    char magic[4];
    unsigned version;
    const char *what;  /* its name in error texts, such as "address" */
    const char *maker; /* the public call that makes one, for error texts */
};

/* It checks no bounds: the buffer must have room for all that is written. */
struct fcx_writer {
    uint8_t *start, *at;
};

struct fcx_writer fcx_blob_begin_write(const struct fcx_blob_format *format, uint8_t *room);
void fcx_write_number(struct fcx_writer *writer, uint64_t value, size_t width);
/* Two bytes of length, then the bytes. */
void fcx_write_bytes(struct fcx_writer *writer, const void *bytes, size_t len);
size_t fcx_blob_end_write(struct fcx_writer *writer);

/* Reads past the end give zeros, and are reported by fcx_blob_end_read. */
struct fcx_reader {
    const uint8_t *at, *end;
    bool overrun;
};

int fcx_blob_begin_read(const struct fcx_blob_format *format, const void *blob, size_t len,
                        struct fcx_reader *reader);
/* The total length of a blob that `reader` has begun to read. */
size_t fcx_blob_size(const void *blob, const struct fcx_reader *reader);
uint64_t fcx_read_number(struct fcx_reader *reader, size_t width);
const uint8_t *fcx_read_bytes(struct fcx_reader *reader, size_t *len);
/* Bytes read as a string; what does not fit counts as an overrun. */
void fcx_read_text(struct fcx_reader *reader, char *text, size_t room);
/* Fields that a later release appended are ignored. */
int fcx_blob_end_read(const struct fcx_blob_format *format, const struct fcx_reader *reader);

/* FNV-1a. */
uint64_t fcx_hash(const void *bytes, size_t len);

#endif
