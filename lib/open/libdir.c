#include "open/libdir.h"

#ifndef FCX_LIBDIR
#define FCX_LIBDIR ""
#endif

const char fcx_installed_libdir[] = FCX_LIBDIR;
