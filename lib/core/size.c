#include "core/size.h"

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The power of two that a unit stands for, or -1. */
static int unit_shift(const char *unit)
{
    static const char letters[] = "kmg";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 0;
    const char *letter = strchr(letters, tolower((unsigned char)*unit)), *rest = unit + 1;
    if (!letter || (*rest && strcasecmp(rest, "b") != 0 && strcasecmp(rest, "ib") != 0))
        return -1;
    return 10 * (int)(letter - letters + 1); /* each unit is 2^10 of the one before */
}

bool fcx_parse_size(const char *text, size_t *value)
{
    char *unit;
    errno = 0;
    unsigned long long number = strtoull(text, &unit, 10);
    int shift = unit_shift(unit + strspn(unit, " \t"));
    if (errno || !isdigit((unsigned char)*text) || shift < 0 || number > SIZE_MAX >> shift)
        return false;
    *value = (size_t)number << shift;
    return true;
}
