/* The folder in which providers keep their shared-memory files. */
#ifndef FCX_COMMON_DEV_SHM_H
#define FCX_COMMON_DEV_SHM_H

#include <stdint.h>
#include <sys/statvfs.h>

#define FCX_DEV_SHM "/dev/shm"

/* Both are more than any file needs. */
#define FCX_ROOM_UNLIMITED UINT64_MAX
#define FCX_ROOM_UNKNOWN (UINT64_MAX - 1)

/* The bytes that are free there. */
static inline uint64_t fcx_dev_shm_room(void)
{
    struct statvfs folder;
    if (statvfs(FCX_DEV_SHM, &folder) != 0)
        return FCX_ROOM_UNKNOWN;
    return folder.f_blocks ? (uint64_t)folder.f_bavail * folder.f_frsize : FCX_ROOM_UNLIMITED;
}

#endif
