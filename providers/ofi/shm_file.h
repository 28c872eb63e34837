/* The file in /dev/shm that stands for an endpoint of shm. */
#ifndef FCX_OFI_SHM_FILE_H
#define FCX_OFI_SHM_FILE_H

#include "common/dev_shm.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHM_ADDRESS_MAX 256
/* The longest address that we make: an earlier one, a dot, and the time in hexadecimal. */
#define SHM_UNIQUE_ADDRESS_MAX 192
#define SHM_SUFFIX_ROOM 24

/* An address is "fi_shm://" and the name, which begins with the id of its process. */
static inline const char *shm_file_name(const char *address)
{
    const char *separator = strstr(address, "://");
    return separator ? separator + strlen("://") : address;
}

static inline pid_t shm_file_owner(const char *address)
{
    return (pid_t)strtol(shm_file_name(address), NULL, 10);
}

static inline void shm_file_path(const char *address, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, FCX_DEV_SHM "/%s", shm_file_name(address));
}

static inline bool shm_file_is_gone(const char *address)
{
    char path[PATH_MAX];
    shm_file_path(address, path);
    return access(path, F_OK) != 0 && errno == ENOENT;
}

static inline bool shm_file_owner_lives(const char *address)
{
    return !shm_file_is_gone(address) && (kill(shm_file_owner(address), 0) == 0 || errno != ESRCH);
}

/* fi_close removes the file. One that must stay gets a second name for the time of the call. */
struct shm_kept_file {
    bool kept;
    char path[PATH_MAX], spare[PATH_MAX + 1];
};

static inline void shm_file_keep(struct shm_kept_file *file, const char *address)
{
    shm_file_path(address, file->path);
    snprintf(file->spare, sizeof(file->spare), "%s~", file->path);
    file->kept = link(file->path, file->spare) == 0;
}

static inline void shm_file_put_back(const struct shm_kept_file *file)
{
    if (file->kept)
        rename(file->spare, file->path);
}

#endif
