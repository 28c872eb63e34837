/* The matcher's messages in a pack. Each is some little-endian 64-bit words, and then perhaps
 * bytes.
 *
 *     kind        words                  bytes
 *     EAGER       tag                    the whole message
 *     FIRST       tag, length            its first part
 *     NEXT                               its next part
 *     ANNOUNCE    tag, length, id        none, or all of a short synchronous message
 *     GRANT       id, length, data tag
 *     WITHDRAW    id
 *     WITHDRAWN   id
 *     INDIRECT    tag, length, id
 *     MOVER                              the mover's own
 *
 * Each ANNOUNCE gets one answer. GRANT says that it has matched, and asks for that many bytes,
 * which may be none, as one provider message with the data tag. WITHDRAWN says that it will never
 * be received, as after a WITHDRAW that came before it matched. A later WITHDRAW is ignored.
 *
 * INDIRECT is the ANNOUNCE of a buffer that only the mover can read. If either buffer is such, and
 * bytes are to move, the receiver's mover answers in place of the GRANT. */
#ifndef FCX_MATCH_WIRE_H
#define FCX_MATCH_WIRE_H

#include <endian.h>
#include <stdint.h>

enum fcx_match_kind {
    FCX_EAGER,
    FCX_FIRST,
    FCX_NEXT,
    FCX_ANNOUNCE,
    FCX_GRANT,
    FCX_WITHDRAW,
    FCX_WITHDRAWN,
    FCX_ANNOUNCE_INDIRECT,
    FCX_FOR_MOVER,
    FCX_MATCH_KINDS
};

#define FCX_WORD sizeof(uint64_t)
#define FCX_MOST_WORDS 3
/* The most bytes in one of these messages, and in all the parts that follow from a FIRST. */
#define FCX_PART_MAX ((size_t)15360)
#define FCX_PACKED_MAX ((size_t)128 << 10)

static inline size_t fcx_words_of(enum fcx_match_kind kind)
{
    static const uint8_t words[FCX_MATCH_KINDS] = {
        [FCX_EAGER] = 1,    [FCX_FIRST] = 2,     [FCX_ANNOUNCE] = 3,         [FCX_GRANT] = 3,
        [FCX_WITHDRAW] = 1, [FCX_WITHDRAWN] = 1, [FCX_ANNOUNCE_INDIRECT] = 3};
    return words[kind];
}

/* Messages begin at multiples of 8 bytes. */
typedef uint64_t __attribute__((may_alias)) fcx_wire_word;

static inline uint64_t fcx_read_word(const char *message, size_t index)
{
    return le64toh(((const fcx_wire_word *)message)[index]);
}

static inline void fcx_write_word(char *message, size_t index, uint64_t value)
{
    ((fcx_wire_word *)message)[index] = htole64(value);
}

#endif
