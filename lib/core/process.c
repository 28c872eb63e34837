#include "core/process.h"

#include "core/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* In /proc/PID/stat, counting from the state. */
#define THREAD_COUNT_FIELD 17
#define TOKEN_NAME "fabctx-%08x-%02x"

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

/* The namespace's inode number has 32 bits, so the upper half of an id is the kernel's alone. */
bool fcx_same_kernel(uint64_t host, uint64_t other)
{
    return (host ^ other) >> 32 == 0;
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

static bool same_file_as_ours(uint32_t pid, const char *name)
{
    char path[64];
    struct stat ours, theirs;
    snprintf(path, sizeof(path), "/proc/thread-self/%s", name);
    if (stat(path, &ours) != 0)
        return false;
    snprintf(path, sizeof(path), "/proc/%u/%s", pid, name);
    return stat(path, &theirs) == 0 && ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

bool fcx_process_within_reach(uint32_t pid)
{
    return same_file_as_ours(pid, "ns/net") && same_file_as_ours(pid, "root/dev/shm");
}

struct fcx_token fcx_token_create(uint32_t domain_id)
{
    static atomic_uint serials;
    char name[32];
    uint8_t serial = (uint8_t)serials++;
    snprintf(name, sizeof(name), TOKEN_NAME, domain_id, serial);
    int fd = memfd_create(name, MFD_CLOEXEC);
    struct fcx_token token = {(uint16_t)fd, serial};
    /* /proc may belong to another namespace of process ids, or the number may not fit. */
    if (fcx_token_find((uint32_t)getpid(), domain_id, token) == FCX_TOKEN_HELD)
        return token;
    if (fd >= 0)
        close(fd);
    return (struct fcx_token){0};
}

void fcx_token_destroy(struct fcx_token token)
{
    if (token.fd)
        close(token.fd);
}

enum fcx_token_state fcx_token_find(uint32_t pid, uint32_t domain_id, struct fcx_token token)
{
    char path[48], name[32], target[64] = "";
    if (!token.fd)
        return FCX_TOKEN_UNKNOWN;
    snprintf(path, sizeof(path), "/proc/%u/fd/%u", pid, token.fd);
    snprintf(name, sizeof(name), TOKEN_NAME, domain_id, token.serial);
    if (readlink(path, target, sizeof(target) - 1) > 0)
        return strstr(target, name) ? FCX_TOKEN_HELD : FCX_TOKEN_GONE;
    if (errno != ENOENT)
        return FCX_TOKEN_UNKNOWN;
    /* A hidden process shows no descriptors either, nor does one whose first thread has left. */
    snprintf(path, sizeof(path), "/proc/%u/exe", pid);
    return readlink(path, target, sizeof(target)) > 0 ? FCX_TOKEN_GONE : FCX_TOKEN_UNKNOWN;
}
