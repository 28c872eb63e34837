#include "harness/paths.h"

#include "harness/bench.h"

#include <fabctx/base.h>

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static char *path_beside(const char *file, const char *name)
{
    char *resolved = realpath(file, NULL), *path;
    if (!resolved)
        fatal("cannot find %s: %s", file, strerror(errno));
    *strrchr(resolved, '/') = '\0';
    if (asprintf(&path, "%s/%s", resolved, name) < 0)
        fatal("out of memory");
    free(resolved);
    return path;
}

char *path_beside_program(const char *name)
{
    return path_beside("/proc/self/exe", name);
}

void *load_beside_library(const char *name)
{
    Dl_info library;
    if (!dladdr(fabctx_version(), &library))
        fatal("cannot learn where libfabctx is");
    char *path = path_beside(library.dli_fname, name);
    void *handle = dlopen(path, RTLD_NOW);
    free(path);
    return handle;
}
