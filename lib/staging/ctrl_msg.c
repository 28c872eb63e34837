#include "staging/ctrl_msg.h"

#include <endian.h>
#include <string.h>

#define FLAGS_SHIFT 8
#define FIELDS_SHIFT 16

union fields {
    struct fcx_ctrl_fields named;
    uint64_t words[FCX_CTRL_FIELDS];
};

size_t fcx_ctrl_encode(const struct fcx_ctrl_msg *msg, uint64_t words[FCX_CTRL_WORDS])
{
    const union fields fields = {msg->fields};
    uint64_t head = msg->kind | msg->flags << FLAGS_SHIFT;
    size_t count = 1;
    for (size_t i = 0; i < FCX_CTRL_FIELDS; i++) {
        if (!fields.words[i])
            continue;
        head |= UINT64_C(1) << (FIELDS_SHIFT + i);
        words[count++] = htole64(fields.words[i]);
    }
    words[0] = htole64(head);
    return count;
}

bool fcx_ctrl_decode(const void *bytes, size_t len, struct fcx_ctrl_msg *msg)
{
    uint64_t words[FCX_CTRL_WORDS];
    if (len < sizeof(*words) || len > sizeof(words))
        return false;
    memcpy(words, bytes, len);
    uint64_t head = le64toh(words[0]), present = head >> FIELDS_SHIFT;
    if ((uint8_t)head >= FCX_CTRL_KINDS || present >> FCX_CTRL_FIELDS ||
        len != (1 + (size_t)__builtin_popcountll(present)) * sizeof(*words))
        return false;
    union fields fields = {0};
    for (size_t next = 1; present; present &= present - 1)
        fields.words[__builtin_ctzll(present)] = le64toh(words[next++]);
    *msg = (struct fcx_ctrl_msg){(uint8_t)head, (uint8_t)(head >> FLAGS_SHIFT), fields.named};
    return true;
}
