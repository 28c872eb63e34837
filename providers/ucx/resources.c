/* File descriptors and room in /dev/shm. Short of them, UCX aborts or fails with no cause. */
#include "ucx.h"

#include "common/dev_shm.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* What a context and a worker take with their first connection, and what each further NIC adds. */
#define FDS_TO_OPEN 13
#define FDS_PER_NIC 3
#define FDS_TO_CONNECT 2
#define FDS_COUNTED 64 /* so many free ones are taken to be enough */
/* UCX takes /dev/shm a little over 4 MiB at a time. The margin is wider, because other ranks that
 * failed too may just have given theirs back. */
#define LITTLE_ROOM ((uint64_t)16 << 20)

static int count_free_fds(int at_most)
{
    int fds[FDS_COUNTED], count = 0;
    for (; count < at_most; count++) {
        fds[count] = open("/", O_PATH | O_CLOEXEC);
        if (fds[count] < 0)
            break;
    }
    bool exhausted = count < at_most && (errno == EMFILE || errno == ENFILE);
    for (int i = 0; i < count; i++)
        close(fds[i]);
    return exhausted ? count : at_most;
}

static int require_fds(const struct fcx_services *services, int needed, const char *purpose)
{
    int left = count_free_fds(needed);
    return left == needed
               ? 0
               : services->fail(-EMFILE,
                                "UCX needs %d file descriptors to %s, and %d are left; close "
                                "some, or raise `ulimit -n`",
                                needed, purpose, left);
}

int fcx_ucx_check_fds(const struct fcx_services *services, const char *nic)
{
    char names[FCX_NAMES_MAX];
    int needed = FDS_TO_OPEN;
    if (count_free_fds(FDS_COUNTED) == FDS_COUNTED)
        return 0;
    /* Listing the NICs takes some too. */
    int status = require_fds(services, needed, "open");
    if (status)
        return status;
    if (strcmp(nic, "all") == 0) {
        fcx_ucx_name_nics(names);
        nic = names;
    }
    for (; *nic && needed + FDS_PER_NIC <= FDS_COUNTED; nic++)
        needed += *nic == ',' ? FDS_PER_NIC : 0;
    return require_fds(services, needed, "open");
}

int fcx_ucx_diagnose_fds(const struct fcx_services *services)
{
    return require_fds(services, FDS_TO_CONNECT, "connect");
}

int fcx_ucx_diagnose_shm(const struct fcx_services *services, const char *what)
{
    uint64_t room = fcx_dev_shm_room();
    return room >= LITTLE_ROOM
               ? 0
               : services->fail(-ENOSPC,
                                "%s, and /dev/shm has only %" PRIu64
                                " KiB free, where UCX takes over "
                                "4 MiB at a time; enlarge it, or set UCX_TLS=^posix",
                                what, room >> 10);
}
