#include "core/options.h"

#include "core/compiler.h"
#include "core/error.h"
#include "core/size.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Far larger than any public struct, so a `size` above it was left uninitialised. */
#define STRUCT_SIZE_MAX 4096

static int stated_size(const char *type, const void *theirs, size_t *size)
{
    memcpy(size, theirs, sizeof(*size));
    if (*size < sizeof(*size) || *size > STRUCT_SIZE_MAX)
        return fcx_fail(-EINVAL, "the size field of struct %s is %zu; set it to sizeof(struct %s)",
                        type, *size, type);
    return 0;
}

int fcx_options_read(const char *type, void *ours, size_t our_size, const void *theirs)
{
    memset(ours, 0, our_size);
    if (!theirs)
        return 0;
    size_t size;
    int status = stated_size(type, theirs, &size);
    if (status)
        return status;
    for (size_t i = our_size; i < size; i++)
        if (((const unsigned char *)theirs)[i])
            return fcx_fail(-EINVAL,
                            "struct %s sets a field that this library does not know; "
                            "zero it, or upgrade fabctx",
                            type);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return 0;
}

int fcx_options_write(const char *type, void *theirs, const void *ours, size_t our_size)
{
    if (!theirs)
        return fcx_fail(-EINVAL, "the struct %s to fill is NULL", type);
    size_t size;
    int status = stated_size(type, theirs, &size);
    if (status)
        return status;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof(size));
    return 0;
}

static const char *skip_blanks(const char *text)
{
    /* Some editors begin a file with this mark. */
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (text && strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    while (text && isspace((unsigned char)*text))
        text++;
    return text ? text : "";
}

int fcx_setting_text(const char *given, const char *variable, char *text, size_t room)
{
    const char *start = skip_blanks(given);
    if (!*start && variable)
        start = skip_blanks(getenv(variable));
    size_t len = strlen(start);
    while (len && isspace((unsigned char)start[len - 1]))
        len--;
    if (len >= room)
        return fcx_fail(-EINVAL, "\"%.40s...\" is too long for %s: the limit is %zu bytes", start,
                        variable ? variable : "a name", room - 1);
    memcpy(text, start, len);
    text[len] = '\0';
    return 0;
}

bool fcx_is_set(const char *given, const char *variable)
{
    return *skip_blanks(given) || (variable && *skip_blanks(getenv(variable)));
}

int fcx_setting_integer(const char *variable, int64_t *value)
{
    char text[64], *end;
    int status = fcx_setting_text(NULL, variable, text, sizeof(text));
    if (status || !*text)
        return status;
    errno = 0;
    long long parsed = strtoll(text, &end, 10);
    if (errno || *end)
        return fcx_fail(-EINVAL, "%s is \"%s\"; set it to a whole number", variable, text);
    *value = parsed;
    return 0;
}

int fcx_setting_size(const char *variable, size_t *value)
{
    char text[64];
    int status = fcx_setting_text(NULL, variable, text, sizeof(text));
    if (status || !*text || fcx_parse_size(text, value))
        return status;
    return fcx_fail(-EINVAL,
                    "%s is \"%s\"; set it to a number or a size, such as 65536, 64k or 16MiB",
                    variable, text);
}

int fcx_setting_size_or(const char *variable, size_t fallback, size_t *value)
{
    int status = *value ? 0 : fcx_setting_size(variable, value);
    if (!*value)
        *value = fallback;
    return status;
}

const char *fcx_feature_name(uint64_t features)
{
    static const char *const names[] = {"FABCTX_THREADS", "FABCTX_SLEEP",  "FABCTX_SOURCE",
                                        "FABCTX_RMA",     "FABCTX_ATOMIC", "FABCTX_AM",
                                        "FABCTX_DEVICE",  "FABCTX_MATCH"};
    for (size_t bit = 0; bit < FCX_COUNT(names); bit++)
        if (features >> bit & 1)
            return names[bit];
    return "an unknown feature";
}

int fcx_copy_out(const char *what, void *out, size_t *room, const void *bytes, size_t len)
{
    if (!room)
        return fcx_fail(-EINVAL, "the length of the %s is NULL", what);
    size_t given = out ? *room : 0;
    *room = len;
    if (!out || given < len)
        return fcx_fail(-ENOSPC, "the %s needs %zu bytes, and the buffer has %zu", what, len,
                        given);
    memcpy(out, bytes, len);
    return 0;
}
