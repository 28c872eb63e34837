#include "spill_area.h"

#include "core/compiler.h"
#include "transport.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define KIB 1024
#define MIB ((size_t)1 << 20)
/* The smallest size that the user may set, and the smallest that fabctx chooses. */
#define MIN_SETTING MIB
#define MIN_DEFAULT (16 * MIB)
/* By default it takes the room under the process's own limits divided by the first, and under
 * strict overcommit at most the host's commit limit divided by the second. */
#define SHARE_OF_PROCESS 16
#define SHARE_OF_HOST 256
#define STRICT_OVERCOMMIT 2 /* in /proc/sys/vm/overcommit_memory */
#define RETRY_DIVISOR 4
/* So much stays committed, so that small truncations make no system call. */
#define KEPT MIB
#define PROC_LINE_MAX 128

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct iovec area;
static unsigned users;

/* The number after `label` at the start of a line, or 0. */
static uint64_t read_number(const char *path, const char *label)
{
    char line[PROC_LINE_MAX];
    unsigned long long number = 0;
    FILE *file = fopen(path, "re");
    while (file && !number && fgets(line, sizeof(line), file))
        if (strncmp(line, label, strlen(label)) == 0)
            number = strtoull(line + strlen(label), NULL, 10);
    if (file)
        fclose(file);
    return number;
}

static uint64_t room_under(int resource, const char *usage)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return UINT64_MAX;
    return limit.rlim_cur - fcx_min(limit.rlim_cur, read_number("/proc/self/status", usage) * KIB);
}

static size_t default_size(void)
{
    uint64_t room = fcx_min(room_under(RLIMIT_AS, "VmSize:"), room_under(RLIMIT_DATA, "VmData:"));
    uint64_t share = fcx_min(FCX_MESSAGE_LIMIT, room / SHARE_OF_PROCESS);
    if (read_number("/proc/sys/vm/overcommit_memory", "") == STRICT_OVERCOMMIT)
        share =
            fcx_min(share, (read_number("/proc/meminfo", "CommitLimit:") * KIB) / SHARE_OF_HOST);
    return share < MIN_DEFAULT ? MIN_DEFAULT : (size_t)share / MIB * MIB;
}

/* Stores 0 if the user has set no size. */
static int read_setting(size_t *len)
{
    *len = 0;
    int status = fcx_services.setting_size(FCX_SPILL_SETTING, len);
    *len = (size_t)fcx_min(*len, FCX_MESSAGE_LIMIT);
    if (!status && *len && *len < MIN_SETTING)
        return fcx_services.fail(-EINVAL, FCX_SPILL_SETTING " is %zu bytes; give it 1 MiB at least",
                                 *len);
    return status;
}

size_t fcx_spill_size(void)
{
    pthread_mutex_lock(&mutex);
    size_t len = area.iov_len;
    pthread_mutex_unlock(&mutex);
    return len || (read_setting(&len) == 0 && len) ? len : default_size();
}

/* After mlockall(MCL_FUTURE) a new mapping is locked, and so committed whole. So the area starts as
 * one page, which is unlocked, and then grown. */
static bool map_area(size_t len)
{
    void *page =
        mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (page == MAP_FAILED)
        return false;
    munlock(page, 1);
    void *base = mremap(page, 1, len, MREMAP_MAYMOVE);
    if (base == MAP_FAILED) {
        munmap(page, 1);
        return false;
    }
    madvise(base, len, MADV_DONTDUMP);
    area = (struct iovec){base, len};
    return true;
}

static int create_area(void)
{
    size_t set;
    int status = read_setting(&set);
    if (status)
        return status;
    size_t len = set ? set : default_size();
    /* Under an emulator or a memory checker there is less address space than any limit says. */
    while (!map_area(len)) {
        if (set || len / RETRY_DIVISOR < MIN_DEFAULT)
            return fcx_services.fail(
                -ENOMEM,
                "there is no address space for a spill area of %zu MiB, without which "
                "the provider cannot truncate safely; raise `ulimit -v`, or "
                "lower " FCX_SPILL_SETTING,
                len / MIB);
        len /= RETRY_DIVISOR;
    }
    return 0;
}

int fcx_spill_acquire(struct iovec *spill)
{
    pthread_mutex_lock(&mutex);
    int status = users ? 0 : create_area();
    if (!status) {
        users++;
        *spill = area;
    }
    pthread_mutex_unlock(&mutex);
    return status;
}

void fcx_spill_release(void)
{
    pthread_mutex_lock(&mutex);
    if (!--users) {
        munmap(area.iov_base, area.iov_len);
        area = (struct iovec){0};
    }
    pthread_mutex_unlock(&mutex);
}

void fcx_spill_discard(size_t len)
{
    if (len <= KEPT)
        return;
    pthread_mutex_lock(&mutex);
    if (area.iov_len > KEPT)
        madvise((char *)area.iov_base + KEPT, area.iov_len - KEPT, MADV_DONTNEED);
    pthread_mutex_unlock(&mutex);
}
