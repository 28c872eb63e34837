/* The bytes of version 1 of each format, which every later release must still read. */
#include "endpoint/address.h"
#include "memory/key.h"

#include <fabctx.h>

#include <criterion/criterion.h>

#include <errno.h>
#include <string.h>

TestSuite(formats, .timeout = 60);

static const char address_v1[] = "FCXA\1\0\67\0"
                                 "\4\0\0\0\7\0\0\0"
                                 "\1\2\3\4\5\6\7\10\11\0\0\0\0\0\0\0"
                                 "\20\47\0\0\3\0\0\0"
                                 "\3\0tcp\4\0here"
                                 "\xed\x9c\x59\x08";

static const char key_v1[] = "FCXK\1\0\67\0"
                             "\3\0\0\0\2\0\0\0"
                             "\0\20\0\0\0\0\0\0\100\0\0\0\0\0\0\0\10\0\0\0\0\0\0\0"
                             "\3\0tcp\4\0here"
                             "\x70\xaf\xef\x9e";

Test(formats, an_address)
{
    struct fcx_address address;
    uint8_t bytes[FABCTX_ADDRESS_MAX];
    cr_assert_eq(fcx_address_decode(address_v1, sizeof(address_v1), &address), 0, "%s",
                 fabctx_last_error());
    cr_assert(address.features == FABCTX_SOURCE && address.rank == 7 &&
              address.job == 0x0807060504030201 && address.host == 9 && address.pid == 10000 &&
              address.domain_id == 3);
    cr_assert(strcmp(address.wire, "tcp") == 0 && address.native_len == 4);
    cr_assert_eq(fcx_address_encode(&address, bytes), sizeof(address_v1) - 1);
    cr_assert_arr_eq(bytes, address_v1, sizeof(address_v1) - 1);
}

/* Adds an endpoint to itself, by its address without the fields that came after release 1.0.0. */
static int add_as_of_1_0_0(uint64_t features)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = "shm", .features = features};
    uint8_t own[FABCTX_ADDRESS_MAX], old[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(own);
    struct fcx_address now;
    struct fabctx_ep *ep;
    fabctx_peer peer;
    cr_assert(fabctx_ep_open(&opts, &ep) == 0 && fabctx_ep_address(ep, own, &len) == 0 &&
              fcx_address_decode(own, len, &now) == 0);
    struct fcx_address then = {.features = now.features,
                               .job = now.job,
                               .host = now.host,
                               .pid = now.pid,
                               .domain_id = now.domain_id,
                               .native = now.native,
                               .native_len = now.native_len};
    memcpy(then.wire, now.wire, sizeof(then.wire));
    int status = fabctx_peer_add(ep, old, fcx_address_encode(&then, old), &peer);
    if (status)
        cr_assert(strstr(fabctx_last_error(), "channel version 1"), "%s", fabctx_last_error());
    fabctx_ep_close(ep, 0);
    return status;
}

Test(formats, an_address_of_1_0_0_is_added_unless_it_has_the_old_channel)
{
    cr_assert_eq(add_as_of_1_0_0(FABCTX_SOURCE), 0);
    cr_assert_eq(add_as_of_1_0_0(FABCTX_AM), -EPROTO);
}

Test(formats, a_name)
{
    static const char name[] =
        "fabctx-RkNYQQEANwAEAAAABwAAAAECAwQFBgcICQAAAAAAAAAQJwAAAwAAAAMAdGNwBABoZXJl7ZxZCA";
    uint8_t bytes[FABCTX_ADDRESS_MAX];
    size_t len;
    cr_assert_eq(fcx_name_decode(name, bytes, &len), 0, "%s", fabctx_last_error());
    cr_assert_eq(len, sizeof(address_v1) - 1);
    cr_assert_arr_eq(bytes, address_v1, len);
}

Test(formats, a_key)
{
    struct fcx_key key;
    uint8_t bytes[FABCTX_KEY_MAX];
    cr_assert_eq(fcx_key_decode(key_v1, sizeof(key_v1), &key), 0, "%s", fabctx_last_error());
    cr_assert(key.domain_id == 3 && key.access == FABCTX_MEM_REMOTE_WRITE && key.addr == 4096 &&
              key.len == 64 && key.offset == 8);
    cr_assert_eq(fcx_key_encode(&key, bytes), sizeof(key_v1) - 1);
    cr_assert_arr_eq(bytes, key_v1, sizeof(key_v1) - 1);
}
