#include "program.h"

#include "../elf_file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Searches as execvp does. */
static bool find(const char *name, char path[PATH_MAX], struct stat *status)
{
    const char *folders = getenv("PATH");

    snprintf(path, PATH_MAX, "%s", name);
    if (strchr(name, '/'))
        return stat(path, status) == 0;
    while (folders) {
        int length = (int)strcspn(folders, ":");

        snprintf(path, PATH_MAX, "%.*s%s%s", length, folders, length ? "/" : "", name);
        if (stat(path, status) == 0 && S_ISREG(status->st_mode) && access(path, X_OK) == 0)
            return true;
        folders = folders[length] ? folders + length + 1 : NULL;
    }
    return false;
}

const char *program_why_not_run(const char *name, int error)
{
    char path[PATH_MAX];
    struct stat status;

    if (!find(name, path, &status))
        return error == ENOENT && !strchr(name, '/') ? "it is not on the PATH" : strerror(error);
    if (S_ISDIR(status.st_mode))
        return "it is a directory";
    if (error == ENOENT)
        return "the file is there, but the interpreter that it names is not";
    return error == EACCES ? "it is not executable" : strerror(error);
}

static bool is_static(const char *path)
{
    struct elf_file file;
    size_t count;

    if (!elf_open(&file, path))
        return false;
    const ElfW(Phdr) *segments = elf_segments(&file, &count);
    bool has_loader = !segments;
    for (size_t i = 0; segments && i < count; i++)
        has_loader |= segments[i].p_type == PT_INTERP;
    elf_close(&file);
    return !has_loader;
}

const char *program_why_not_preloaded(const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    if (!find(name, path, &status))
        return NULL;
    if ((status.st_mode & S_ISUID && status.st_uid != getuid()) ||
        (status.st_mode & S_ISGID && status.st_gid != getgid()))
        return "is set-user-ID or set-group-ID, so the checker cannot be loaded into it";
    if (is_static(path))
        return "is statically linked, so the checker cannot be loaded into it. Link it with the "
               "shared libfabric";
    return NULL;
}
