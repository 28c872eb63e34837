/* Preloaded by fabctx-psm2-shm. libfabric and libpsm2 look for an adapter's device node even when
 * they will use only shared memory, so this makes one seem to exist. As an adapter would, it also
 * gives each endpoint an id of its own. Nothing else is simulated. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static const char node[] = "/dev/hfi1_0";

/* Turns /dev/hfi1_N into /dev/null if a folder hfi1_N lies beside the one that HFI_SYSFS_PATH
 * names. Both names end in the unit's one digit. */
static const char *substitute_path(const char *path)
{
    const char *first = getenv("HFI_SYSFS_PATH");
    char folder[PATH_MAX];
    if (!first || !*first || strncmp(path, node, strlen(node) - 1) != 0)
        return path;
    snprintf(folder, sizeof(folder), "%.*s%s", (int)strlen(first) - 1, first,
             path + strlen(node) - 1);
    return access(folder, F_OK) == 0 ? "/dev/null" : path;
}

/* The assembler names keep the C library's own declarations and redirections out of the way. */
EXPORT int interposed_glob(const char *pattern, int flags, int (*on_error)(const char *, int),
                           glob_t *found) __asm__("glob");
EXPORT int interposed_stat(const char *path, struct stat *status) __asm__("stat");
EXPORT int interposed_stat64(const char *path, struct stat64 *status) __asm__("stat64");
/* What `stat` became in libraries built before glibc 2.33. */
EXPORT int __xstat(int version, const char *path, struct stat *status);

int interposed_glob(const char *pattern, int flags, int (*on_error)(const char *, int),
                    glob_t *found)
{
    if (strncmp(pattern, "/dev/hfi", strlen("/dev/hfi")) == 0 && fnmatch(pattern, node, 0) == 0)
        return NEXT(glob)(node, flags | GLOB_NOCHECK, on_error, found);
    return NEXT(glob)(pattern, flags, on_error, found);
}

int interposed_stat(const char *path, struct stat *status)
{
    return NEXT(stat)(substitute_path(path), status);
}

int interposed_stat64(const char *path, struct stat64 *status)
{
    return NEXT(stat64)(substitute_path(path), status);
}

int __xstat(int version, const char *path, struct stat *status)
{
    return NEXT(__xstat)(version, substitute_path(path), status);
}

/* libpsm2's header need not be installed. These are its prototypes, with opaque types. */
struct psm2_ep;
struct psm2_ep_open_opts;
EXPORT int psm2_init(int *major, int *minor);
EXPORT int psm2_ep_open(const uint8_t *key, const struct psm2_ep_open_opts *opts,
                        struct psm2_ep **ep, uint64_t *epid);
EXPORT pid_t interposed_getpid(void) __asm__("getpid");

enum {
    PSM2_OK = 0,
    PSM2_INTERNAL_ERR = 8,
    EPID_SHM_ONLY = 0xa, /* the low half of an id; the high half is what getpid says */
    PID_BITS = 24,       /* an alias is the process id with a count above these bits */
    MAX_ALIASES = 128
};

/* RTLD_NEXT would miss a libpsm2 that a plug-in has loaded with RTLD_LOCAL. */
#define LIBPSM2(function) ((__typeof__(function) *)find_in_libpsm2(#function))

static void *find_in_libpsm2(const char *name)
{
    void *library = dlopen("libpsm2.so.2", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : NULL;
}

/* Releases after 11.2 count no units unless PSM2_DEVICES names an adapter at this point, and
 * libfabric then offers no psm2. So the variable is hidden during the call. */
int psm2_init(int *major, int *minor)
{
    __typeof__(psm2_init) *init = LIBPSM2(psm2_init);
    const char *devices = getenv("PSM2_DEVICES");
    char *given = devices ? strdup(devices) : NULL;
    if (given)
        unsetenv("PSM2_DEVICES");
    int error = init ? init(major, minor) : PSM2_INTERNAL_ERR;
    if (given)
        setenv("PSM2_DEVICES", given, 1);
    free(given);
    return error;
}

/* Set while libpsm2 opens an endpoint. It makes the endpoint's id from getpid, and only then fills
 * the id's file. So getpid gives the alias while that file is empty, and the true id later. */
static _Thread_local struct {
    pid_t alias;
    char path[64];
} opening;

pid_t interposed_getpid(void)
{
    struct stat file;
    if (opening.alias && NEXT(stat)(opening.path, &file) == 0 && file.st_size == 0)
        return opening.alias;
    return (pid_t)syscall(SYS_getpid);
}

/* Creates the file of the next id that is free, and returns that id, or 0. Peers would take an id
 * that was used before for the closed endpoint. So a process counts on from its last, and starts
 * where an earlier one with its process id is unlikely to have started. */
static uint64_t claim_epid(void)
{
    static _Atomic pid_t owner, count;
    pid_t pid = interposed_getpid();
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (owner != pid)
        count = (pid_t)(now.tv_nsec / 1000 % MAX_ALIASES);
    owner = pid;
    for (int i = 0; i < MAX_ALIASES; i++) {
        pid_t alias = pid | count++ % MAX_ALIASES << PID_BITS;
        uint64_t epid = (uint64_t)alias << 32 | EPID_SHM_ONLY;
        snprintf(opening.path, sizeof(opening.path), "/dev/shm/psm2_shm.%u%016" PRIx64 "0",
                 getuid(), epid);
        int fd = open(opening.path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
        if (fd >= 0) {
            close(fd);
            opening.alias = alias;
            return epid;
        }
        if (errno != EEXIST)
            break;
    }
    return 0;
}

/* With no adapter an endpoint's id is the process id, which a second endpoint shares, and so may a
 * process in another container. The later endpoint would wipe the queues of the earlier. */
int psm2_ep_open(const uint8_t *key, const struct psm2_ep_open_opts *opts, struct psm2_ep **ep,
                 uint64_t *epid)
{
    __typeof__(psm2_ep_open) *open_endpoint = LIBPSM2(psm2_ep_open);
    uint64_t claimed = claim_epid();
    int error = open_endpoint ? open_endpoint(key, opts, ep, epid) : PSM2_INTERNAL_ERR;
    opening.alias = 0;
    if (claimed && (error != PSM2_OK || *epid != claimed))
        unlink(opening.path);
    return error;
}
