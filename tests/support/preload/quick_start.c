/* Preloaded by tests/run, to spare each of thousands of processes two costs of starting libfabric.
 * No provider under test sees a different setting or result. */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* libfabric links PSM1 and PSM2. As each is loaded, it times the processor's cycle counter over a
 * fixed period, which it passes in short sleeps. */
enum {
    PSM_SLEEP_US = 125,
    PSM_PERIOD_US = 100000
};

/* The assembler names keep the C library's own declarations and redirections out of the way. */
EXPORT FILE *quick_fopen(const char *path, const char *mode) __asm__("fopen");
EXPORT int quick_usleep(useconds_t time) __asm__("usleep");

/* The verbs provider of libfabric 1.17 reads all the kernel's symbols twice, which takes longer
 * than most tests. What it learns matters only on a host with an RDMA device. */
FILE *quick_fopen(const char *path, const char *mode)
{
    if (strcmp(path, "/proc/kallsyms") == 0 && access("/dev/infiniband", F_OK) != 0) {
        errno = ENOENT;
        return NULL;
    }
    return NEXT(fopen)(path, mode);
}

static bool is_in_psm(const void *code)
{
    Dl_info object;
    return dladdr(code, &object) &&
           (strstr(object.dli_fname, "libinfinipath.so") || strstr(object.dli_fname, "libpsm2.so"));
}

/* One sleep measures the same as hundreds, for far less processor time. */
int quick_usleep(useconds_t time)
{
    if (time == PSM_SLEEP_US && is_in_psm(__builtin_return_address(0)))
        time = PSM_PERIOD_US;
    return NEXT(usleep)(time);
}
