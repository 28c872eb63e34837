#include "harness/shm_files.h"

#include "harness/bench.h"

#include <glob.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What precedes the path on a line of /proc/PID/maps. */
#define MAPS_COLUMNS_SIZE 128

struct file {
    struct file *next;
    char path[];
};

static glob_t earlier;
static struct file *_Atomic tracked;

void shm_files_init(void)
{
    glob("/dev/shm/*", GLOB_NOSORT, NULL, &earlier);
}

static void remember(const char *path)
{
    for (const struct file *file = tracked; file; file = file->next)
        if (strcmp(file->path, path) == 0)
            return;
    size_t capacity = strlen(path) + 1;
    struct file *file = malloc(sizeof(*file) + capacity);
    if (!file)
        return;
    memcpy(file->path, path, capacity);
    file->next = tracked;
    tracked = file;
}

static bool existed_earlier(const char *path)
{
    for (size_t i = 0; i < earlier.gl_pathc; i++)
        if (strcmp(earlier.gl_pathv[i], path) == 0)
            return true;
    return false;
}

static void track_mapped(pid_t pid)
{
    char line[PATH_MAX + MAPS_COLUMNS_SIZE];
    snprintf(line, sizeof(line), "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    if (!maps)
        return;
    while (fgets(line, sizeof(line), maps)) {
        line[strcspn(line, "\n")] = '\0';
        const char *path = strstr(line, " /dev/shm/");
        if (path && strstr(line, " rw-s ") && !strstr(path, " (deleted)") &&
            !existed_earlier(path + 1))
            remember(path + 1);
    }
    fclose(maps);
}

static void track_matching(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (!existed_earlier(found.gl_pathv[i]))
            remember(found.gl_pathv[i]);
    globfree(&found);
}

void shm_files_track(pid_t pid)
{
    char pattern[NAME_SIZE];
    track_mapped(pid);
    /* The names that libfabric's shm provider and libpsm2 give their files. */
    snprintf(pattern, sizeof(pattern), "/dev/shm/%d:%u:*", pid, getuid());
    track_matching(pattern);
    snprintf(pattern, sizeof(pattern), "/dev/shm/psm2_shm.%u??%06x?????????", getuid(),
             (unsigned)pid);
    track_matching(pattern);
}

void shm_files_unlink(void)
{
    for (const struct file *file = tracked; file; file = file->next)
        unlink(file->path);
}

void shm_files_clear(void)
{
    shm_files_unlink();
    while (tracked) {
        struct file *file = tracked;
        tracked = file->next;
        free(file);
    }
}
