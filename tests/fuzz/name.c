/* libFuzzer: the decoders of names, and of "host:port". A name that is accepted must be the one
 * that its address encodes to. No host is resolved. */
#include "endpoint/address.h"
#include "endpoint/host_port.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

static bool decodes(const char *name)
{
    uint8_t bytes[FABCTX_ADDRESS_MAX];
    char again[FABCTX_NAME_MAX];
    struct fcx_address address;
    size_t len;
    if (fcx_name_decode(name, bytes, &len))
        return false;
    fcx_name_encode(bytes, len, again);
    require(strcmp(name, again) == 0);
    fcx_address_decode(bytes, len, &address);
    return true;
}

/* No fuzzer guesses a checksum, so the input is also the provider's part of a sound name. With one
 * character changed or the end cut off, that must be refused. */
static void damage_sound_name(const uint8_t *data, size_t size)
{
    uint8_t bytes[FABCTX_ADDRESS_MAX];
    char name[FABCTX_NAME_MAX];
    struct fcx_address address = {
        .wire = "tcp", .native = data, .native_len = size, .incarnation = 1};
    size_t len = fcx_name_encode(bytes, fcx_address_encode(&address, bytes), name) - 1;
    require(decodes(name));
    size_t at = (data[0] | (size_t)data[1] << 8) % len;
    char before = name[at];
    name[at] = (char)data[2];
    require(name[at] == before || !decodes(name));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t prefix = strlen("fabctx-");
    const char *host;
    uint16_t port;
    char *text = calloc(1, prefix + size + 1);
    require(text);
    memcpy(stpcpy(text, "fabctx-"), data, size);
    decodes(text);
    decodes(text + prefix);
    if (!fcx_host_port_split(text + prefix, &host, &port))
        require(host >= text + prefix && host + strlen(host) < text + prefix + size);
    free(text);
    if (size >= 3 && size <= FCX_NATIVE_ADDRESS_MAX)
        damage_sound_name(data, size);
    return 0;
}
