#include "common/names.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

const char *fcx_names_find(const char *names, const char *name, size_t len)
{
    for (const char *at = names; *at; at += strspn(at, ", ")) {
        size_t known = strcspn(at, ",");
        if (known == len && strncasecmp(at, name, len) == 0)
            return at;
        at += known;
    }
    return NULL;
}

bool fcx_names_add(char names[FCX_NAMES_MAX], const char *name, size_t len)
{
    if (fcx_names_find(names, name, len))
        return false;
    size_t used = strlen(names);
    snprintf(names + used, FCX_NAMES_MAX - used, "%s%.*s", used ? ", " : "", (int)len, name);
    return true;
}
