#include "core/quote.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    DEL = 0x7f,
    SURROGATES_BEGIN = 0xd800,
    SURROGATES_END = 0xe000,
    CODE_POINT_MAX = 0x10ffff
};

/* The length of the well-formed UTF-8 sequence of two or more bytes at `text`, or 0. Its first byte
 * is 110xxxxx, 1110xxxx or 11110xxx, and each further one is 10xxxxxx. */
static size_t sequence_length(const unsigned char *text)
{
    /* A smaller code point has a shorter form, and must use it. */
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    size_t len = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fu >> len);
    for (size_t i = 1; i < len; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool is_surrogate = code >= SURROGATES_BEGIN && code < SURROGATES_END;
    return code < smallest[len] || code > CODE_POINT_MAX || is_surrogate ? 0 : len;
}

void fcx_write_quoted(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t len = *at <= DEL ? 1 : sequence_length(at);
        if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else if (*at < ' ' || *at == DEL)
            fprintf(out, "\\u%04x", *at);
        else if (len)
            fwrite(at, 1, len, out);
        else
            fputs("\\ufffd", out);
        at += len ? len : 1;
    }
    fputc('"', out);
}
