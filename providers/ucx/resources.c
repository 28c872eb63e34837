/* Descriptors and room in /dev/shm. Short of them, UCX aborts or fails with no cause. */
#include "ucx.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* What a context and a worker take with their first connection, and what each further NIC adds. */
#define DESCRIPTORS_TO_OPEN 13
#define DESCRIPTORS_PER_NIC 3
#define DESCRIPTORS_COUNTED 64
/* UCX takes /dev/shm in pieces of a little over 4 MiB. Others on the host may just have given some
 * back, having failed too. */
#define LITTLE_ROOM ((uint64_t)16 << 20)

static int count_free_descriptors(int at_most)
{
    int fds[DESCRIPTORS_COUNTED], count = 0;
    while (count < at_most && (fds[count] = open("/", O_PATH | O_CLOEXEC)) >= 0)
        count++;
    bool exhausted = count < at_most && (errno == EMFILE || errno == ENFILE);
    for (int i = 0; i < count; i++)
        close(fds[i]);
    return exhausted ? count : at_most;
}

static int require_descriptors(const struct fcx_services *services, int needed, const char *purpose)
{
    int left = count_free_descriptors(needed);
    return left == needed
               ? 0
               : services->fail(-EMFILE,
                                "UCX needs %d file descriptors to %s, and %d are left; close "
                                "some, or raise `ulimit -n`",
                                needed, purpose, left);
}

int fcx_ucx_check_descriptors(const struct fcx_services *services, const char *nic)
{
    char names[UCX_NICS_MAX];
    int needed = DESCRIPTORS_TO_OPEN;
    if (count_free_descriptors(DESCRIPTORS_COUNTED) == DESCRIPTORS_COUNTED)
        return 0;
    /* Listing the NICs takes some too. */
    int status = require_descriptors(services, needed, "open");
    if (status)
        return status;
    if (strcmp(nic, "all") == 0) {
        fcx_ucx_name_nics(names);
        nic = names;
    }
    for (; *nic && needed + DESCRIPTORS_PER_NIC <= DESCRIPTORS_COUNTED; nic++)
        needed += *nic == ',' ? DESCRIPTORS_PER_NIC : 0;
    return require_descriptors(services, needed, "open");
}

int fcx_ucx_blame_descriptors(const struct fcx_services *services)
{
    return require_descriptors(services, 2, "connect");
}

int fcx_ucx_blame_shm(const struct fcx_services *services, const char *what)
{
    struct statvfs folder;
    /* A file system with no limit has no blocks. */
    if (statvfs("/dev/shm", &folder) != 0 || !folder.f_blocks)
        return 0;
    uint64_t room = (uint64_t)folder.f_bavail * folder.f_frsize;
    return room >= LITTLE_ROOM
               ? 0
               : services->fail(-ENOSPC,
                                "%s, and /dev/shm has only %" PRIu64
                                " KiB free, where UCX takes over "
                                "4 MiB at a time; enlarge it, or set UCX_TLS=^posix",
                                what, room >> 10);
}
