/* The bytes of version 1 of each format, which every later release must still read. */
#include "endpoint/address.h"
#include "memory/key.h"

#include <criterion/criterion.h>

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
