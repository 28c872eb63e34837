#include <fabctx/base.h>

#define TEXT(number) #number
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *fabctx_version(void)
{
    return VERSION(FABCTX_VERSION_MAJOR, FABCTX_VERSION_MINOR, FABCTX_VERSION_PATCH);
}
