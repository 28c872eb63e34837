#include "endpoint/spill.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>

#define WANTED ((uint64_t)64 << 30)
#define LEAST ((size_t)16 << 20)
/* So much stays committed, so that small truncations make no system call. */
#define KEPT ((size_t)1 << 20)

static struct iovec area;

/* A limit on address space or on overcommitting makes it smaller, and max_message with it. It grows
 * from one unlocked page, because after mlockall(MCL_FUTURE) a new mapping is committed whole. */
static void map_area(void)
{
    void *page =
        mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (page == MAP_FAILED)
        return;
    munlock(page, 1);
    for (size_t len = WANTED > SIZE_MAX / 8 ? SIZE_MAX / 8 + 1 : (size_t)WANTED; len >= LEAST;
         len /= 4) {
        void *base = mremap(page, 1, len, MREMAP_MAYMOVE);
        if (base != MAP_FAILED) {
            madvise(base, len, MADV_DONTDUMP);
            area = (struct iovec){base, len};
            return;
        }
    }
    munmap(page, 1);
}

struct iovec fcx_spill(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_area);
    return area;
}

void fcx_spill_discard(size_t len)
{
    if (len > KEPT && area.iov_len)
        madvise((char *)area.iov_base + KEPT, area.iov_len - KEPT, MADV_DONTNEED);
}
