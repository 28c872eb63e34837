#include "support/shm_files.h"

#include <glob.h>
#include <stdio.h>
#include <unistd.h>

static void remove_matching(const char *pattern)
{
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
}

void shm_files_remove(pid_t pid)
{
    char pattern[96];
    snprintf(pattern, sizeof(pattern), "/dev/shm/%d:%d:*", (int)pid, (int)getuid());
    remove_matching(pattern);
    /* Without an adapter, PSM's endpoint ids hold the process id. */
    snprintf(pattern, sizeof(pattern), "/dev/shm/psm2_shm.%d??%06x?????????", (int)getuid(),
             (unsigned)pid);
    remove_matching(pattern);
    snprintf(pattern, sizeof(pattern), "/dev/shm/psm3_shm.%d.0x%x????????:*", (int)getuid(),
             (unsigned)pid);
    remove_matching(pattern);
}
