#include "common/descriptors.h"

#include "common/ip.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROC_LINE_MAX 256
#define EPOLL_LINK "anon_inode:[eventpoll]"

int fcx_find_descriptor(bool (*visit)(void *arg, int fd), void *arg)
{
    int found = -1;
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return -1;
    for (const struct dirent *entry; found < 0 && (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && visit(arg, fd))
            found = fd;
    }
    closedir(folder);
    return found;
}

static bool listens_at(void *arg, int fd)
{
    union fcx_socket_address local = {.v6 = {0}};
    socklen_t len = sizeof(local), flag_len = sizeof(int);
    int listens = 0;
    return getsockname(fd, &local.any, &len) == 0 && fcx_ip_equal(&local, arg) &&
           getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_len) == 0 && listens;
}

int fcx_socket_find_listener(const union fcx_socket_address *address)
{
    union fcx_socket_address wanted = *address;
    return fcx_find_descriptor(listens_at, &wanted);
}

static uint64_t field_of(const char *line, const char *label, int base)
{
    const char *at = strstr(line, label);
    return at ? strtoull(at + strlen(label), NULL, base) : UINT64_MAX;
}

static bool has_socket(uint32_t pid, uint64_t inode)
{
    char path[sizeof("/proc/4294967295/fd")];
    struct stat file;
    bool found = false;
    snprintf(path, sizeof(path), "/proc/%u/fd", pid);
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));)
        found = fstatat(dirfd(folder), entry->d_name, &file, 0) == 0 && S_ISSOCK(file.st_mode) &&
                file.st_ino == inode;
    closedir(folder);
    return found;
}

/* proc(5) gives the format. Addresses are "host:port", in hexadecimal. */
uint16_t fcx_process_source_port(uint32_t pid, const union fcx_socket_address *to)
{
    enum {
        LOCAL = 1,
        REMOTE = 2,
        INODE = 9,
        COLUMNS
    };
    char line[PROC_LINE_MAX];
    unsigned count = 0;
    uint16_t port = 0;
    snprintf(line, sizeof(line), "/proc/%u/net/tcp%s", pid, fcx_ip_is_v6(to) ? "6" : "");
    FILE *table = fopen(line, "re");
    if (!table)
        return 0;
    while (fgets(line, sizeof(line), table)) {
        char *columns[COLUMNS], *rest = NULL;
        for (size_t i = 0; i < COLUMNS; i++)
            columns[i] = strtok_r(i ? NULL : line, " ", &rest);
        if (columns[INODE] && field_of(columns[REMOTE], ":", 16) == ntohs(fcx_ip_port(to)) &&
            has_socket(pid, field_of(columns[INODE], "", 10))) {
            port = (uint16_t)field_of(columns[LOCAL], ":", 16);
            count++;
        }
    }
    fclose(table);
    return count == 1 ? port : 0;
}

/* A socket's entry in an epoll set. */
struct watch {
    int fd;
    ino_t inode;
    struct epoll_event event;
    int error; /* of the search */
};

static bool is_epoll_set(int fd)
{
    char path[sizeof("/proc/self/fd/2147483647")], target[sizeof(EPOLL_LINK)] = "";
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return readlink(path, target, sizeof(target) - 1) > 0 && strcmp(target, EPOLL_LINK) == 0;
}

/* proc(5) gives the format: one line for each entry of the set. */
static bool watches(void *arg, int set)
{
    struct watch *watch = arg;
    char path[sizeof("/proc/self/fdinfo/2147483647")], line[PROC_LINE_MAX];
    if (!is_epoll_set(set))
        return false;
    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", set);
    FILE *info = fopen(path, "re");
    if (!info) {
        watch->error = errno == ENOENT ? watch->error : errno;
        return false;
    }
    bool found = false;
    while (!found && fgets(line, sizeof(line), info))
        found = field_of(line, "tfd:", 10) == (uint64_t)watch->fd &&
                field_of(line, "ino:", 16) == watch->inode;
    if (found)
        watch->event = (struct epoll_event){.events = (uint32_t)field_of(line, "events:", 16),
                                            .data.u64 = field_of(line, "data:", 16)};
    fclose(info);
    return found;
}

int fcx_socket_replace(int fd, int replacement)
{
    struct stat old;
    if (fstat(fd, &old) != 0)
        return -1;
    struct watch watch = {.fd = fd, .inode = old.st_ino};
    int set = fcx_find_descriptor(watches, &watch);
    if (set < 0 && watch.error) {
        errno = watch.error;
        return -1;
    }
    if (set >= 0)
        epoll_ctl(set, EPOLL_CTL_DEL, fd, NULL);
    if (dup3(replacement, fd, O_CLOEXEC) < 0)
        return -1;
    return set < 0 ? 0 : epoll_ctl(set, EPOLL_CTL_ADD, fd, &watch.event);
}
