/* Host memory that other processes map. It is a file with no name, which they open through /proc,
 * so that nothing is left when its last user has ended. */
#include "driver.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LABEL "fabctx-ring-%016" PRIx64

static int fail_with_errno(const char *action)
{
    return fcx_cu.fail(errno == ENOMEM ? -ENOMEM : -EIO, "cannot %s: %s", action, strerror(errno));
}

static int map(int fd, size_t len, void **addr)
{
    *addr = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (*addr == MAP_FAILED)
        return fail_with_errno("map shared memory");
    madvise(*addr, len, MADV_DONTFORK);
    return 0;
}

static int shared_create(size_t len, struct fcx_shared_name *name, void **addr)
{
    char label[32];
    if (getentropy(&name->id, sizeof(name->id)))
        return fail_with_errno("draw a random number");
    name->id |= 1;
    snprintf(label, sizeof(label), LABEL, name->id);
    int fd = memfd_create(label, MFD_CLOEXEC);
    if (fd < 0)
        return fail_with_errno("make shared memory");
    name->pid = (uint32_t)getpid();
    name->fd = (uint32_t)fd;
    int status =
        ftruncate(fd, (off_t)len) ? fail_with_errno("size shared memory") : map(fd, len, addr);
    if (status)
        close(fd);
    return status;
}

static int shared_open(const struct fcx_shared_name *name, size_t least, void **addr, size_t *len)
{
    char path[48], label[32], target[64] = "";
    struct stat file;
    snprintf(path, sizeof(path), "/proc/%" PRIu32 "/fd/%" PRIu32, name->pid, name->fd);
    /* The numbers may be another file's by now, which must not even be opened. */
    int pinned = open(path, O_PATH | O_CLOEXEC);
    if (pinned < 0)
        return fcx_cu.fail(-EIO, "cannot open %s: %s", path, strerror(errno));
    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", pinned);
    snprintf(label, sizeof(label), LABEL, name->id);
    bool is_ring = readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, label);
    int fd = is_ring ? open(path, O_RDWR | O_CLOEXEC) : -1;
    int status = !is_ring                       ? fcx_cu.fail(-EIO, "the peer has closed its ring")
                 : fd < 0 || fstat(fd, &file)   ? fail_with_errno("open shared memory")
                 : (size_t)file.st_size < least ? fcx_cu.fail(-EIO, "the peer's ring is cut short")
                                                : map(fd, (size_t)file.st_size, addr);
    *len = status ? 0 : (size_t)lseek(fd, 0, SEEK_END);
    if (fd >= 0)
        close(fd);
    close(pinned);
    return status;
}

static void shared_close(const struct fcx_shared_name *own, void *addr, size_t len)
{
    munmap(addr, len);
    if (own)
        close((int)own->fd);
}

void fcx_cuda_shared_slots(struct fcx_device *device)
{
    device->shared_create = shared_create;
    device->shared_open = shared_open;
    device->shared_close = shared_close;
}
