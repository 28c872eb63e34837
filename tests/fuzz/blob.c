/* libFuzzer: the decoders of addresses and keys. Whatever one accepts must encode to something
 * that it reads alike. */
#include "core/blob.h"
#include "endpoint/address.h"
#include "memory/key.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void decode_both(const uint8_t *blob, size_t len)
{
    uint8_t first[FABCTX_ADDRESS_MAX], second[FABCTX_ADDRESS_MAX];
    struct fcx_address address;
    struct fcx_key key;
    if (fcx_address_decode(blob, len, &address) == 0) {
        /* Without it the later fields are left out, as by release 1.0.0. */
        address.max_message |= 1;
        size_t size = fcx_address_encode(&address, first);
        require(size <= FABCTX_ADDRESS_MAX && fcx_address_decode(first, size, &address) == 0);
        require(fcx_address_encode(&address, second) == size && memcmp(first, second, size) == 0);
    }
    if (fcx_key_decode(blob, len, &key) == 0) {
        size_t size = fcx_key_encode(&key, first);
        require(size <= len && size <= FABCTX_KEY_MAX && fcx_key_decode(first, size, &key) == 0);
        require(fcx_key_encode(&key, second) == size && memcmp(first, second, size) == 0);
    }
}

/* No fuzzer guesses a checksum, so the input is also tried as the fields of a sound blob. */
static void decode_blob(const struct fcx_blob_format *format, const uint8_t *fields, size_t len)
{
    uint8_t *blob = malloc(len + 12);
    struct fcx_writer writer = fcx_blob_begin_write(format, blob);
    memcpy(writer.at, fields, len);
    writer.at += len;
    decode_both(blob, fcx_blob_end_write(&writer));
    free(blob);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    decode_both(data, size);
    decode_blob(&(struct fcx_blob_format){.magic = {'F', 'C', 'X', 'A'}, .version = 1}, data, size);
    decode_blob(&(struct fcx_blob_format){.magic = {'F', 'C', 'X', 'K'}, .version = 1}, data, size);
    return 0;
}
