/* Preloaded by fabctx-psm2-shm. libfabric and libpsm2 look for a device node even when they will
 * use only shared memory, so this makes one seem to exist. Nothing else is simulated. */
#include <dlfcn.h>
#include <fnmatch.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#define EXPORT __attribute__((visibility("default")))
#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static const char node[] = "/dev/hfi1_0";

static const char *stand_in(const char *path)
{
    return strcmp(path, node) == 0 ? "/dev/null" : path;
}

/* The assembler names keep the C library's own declarations and redirections out of the way. */
EXPORT int answer_glob(const char *pattern, int flags, int (*on_error)(const char *, int),
                       glob_t *found) __asm__("glob");
EXPORT int answer_stat(const char *path, struct stat *status) __asm__("stat");
EXPORT int answer_stat64(const char *path, struct stat64 *status) __asm__("stat64");
/* What `stat` became in libraries built before glibc 2.33. */
EXPORT int __xstat(int version, const char *path, struct stat *status);

int answer_glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
    if (strncmp(pattern, "/dev/hfi", strlen("/dev/hfi")) == 0 && fnmatch(pattern, node, 0) == 0)
        return NEXT(glob)(node, flags | GLOB_NOCHECK, on_error, found);
    return NEXT(glob)(pattern, flags, on_error, found);
}

int answer_stat(const char *path, struct stat *status)
{
    return NEXT(stat)(stand_in(path), status);
}

int answer_stat64(const char *path, struct stat64 *status)
{
    return NEXT(stat64)(stand_in(path), status);
}

int __xstat(int version, const char *path, struct stat *status)
{
    return NEXT(__xstat)(version, stand_in(path), status);
}
