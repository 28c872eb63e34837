#include "endpoint/process.h"

#include "core/sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* In /proc/PID/stat, counting from the state. */
#define THREAD_COUNT_FIELD 17

static bool read_text(const char *path, char *text, size_t room)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t len = read(fd, text, room - 1);
    close(fd);
    text[len > 0 ? len : 0] = '\0';
    return len > 0;
}

uint64_t fcx_host_id(void)
{
    char boot[64];
    struct stat pid_namespace;
    if (!read_text("/proc/sys/kernel/random/boot_id", boot, sizeof(boot)) ||
        stat("/proc/self/ns/pid", &pid_namespace) != 0)
        return 0;
    return fcx_hash(boot, strlen(boot)) ^ pid_namespace.st_ino;
}

bool fcx_process_ended(uint32_t pid)
{
    if (kill((pid_t)pid, 0) != 0)
        return errno == ESRCH;

    char path[32], text[512];
    snprintf(path, sizeof(path), "/proc/%u/stat", pid);
    const char *field = read_text(path, text, sizeof(text)) ? strrchr(text, ')') : NULL;
    if (!field || strncmp(field, ") Z", 3) != 0)
        return false;
    /* A process whose first thread has left is also shown as a zombie. */
    for (int i = 0; field && i <= THREAD_COUNT_FIELD; i++)
        field = strchr(field + 1, ' ');
    return field && strtol(field, NULL, 10) <= 1;
}
