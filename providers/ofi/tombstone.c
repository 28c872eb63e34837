/* Tombstones: keys that outlive their registration.
 *
 * A peer checks that a revocable registration exists before it uses the key, but the release can
 * come in between. With a stale key shm would never answer, psm2 would hang a long write, and tcp
 * would drop the connection. So the key is registered again, over scratch memory, and stays for a
 * while. This needs a provider that takes offsets, and keys of our choice. */
#include "ofi.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* How many later releases a key outlives. */
#define TOMBSTONES 1024
#define LARGEST_SCRATCH ((size_t)64 << 20)
#define SMALLEST_SCRATCH ((size_t)64 << 10)
/* Under `ulimit -v`, the scratch memory takes at most the limit divided by this. */
#define SHARE_OF_LIMIT 256

struct ofi_tombstones {
    struct iovec scratch; /* its pages are committed only by a late write */
    size_t next;
    struct fid_mr *fids[TOMBSTONES];
};

/* Mapped without access first, or a process that locks its memory would commit all of it. */
static void *map_lazily(size_t len)
{
    void *addr = mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (addr == MAP_FAILED)
        return NULL;
    munlock(addr, len);
    if (mprotect(addr, len, PROT_READ | PROT_WRITE) == 0)
        return addr;
    munmap(addr, len);
    return NULL;
}

/* Empty if there is no room. */
static struct iovec map_scratch(void)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    for (size_t len = LARGEST_SCRATCH; len >= SMALLEST_SCRATCH; len /= 2) {
        void *addr = len <= limit.rlim_cur / SHARE_OF_LIMIT ? map_lazily(len) : NULL;
        if (addr)
            return (struct iovec){addr, len};
    }
    return (struct iovec){0};
}

static struct ofi_tombstones *create_tombstones(void)
{
    struct ofi_tombstones *tombstones = calloc(1, sizeof(*tombstones));
    if (tombstones)
        tombstones->scratch = map_scratch();
    return tombstones;
}

void fcx_ofi_leave_tombstone(struct ofi_fabric *fabric, const struct ofi_mr *mr, uint64_t access)
{
    uint64_t key = fi_mr_key(mr->guarded);
    if (!fabric->tombstones)
        fabric->tombstones = create_tombstones();
    struct ofi_tombstones *tombstones = fabric->tombstones;
    struct iovec scratch = tombstones ? tombstones->scratch : (struct iovec){0};
    size_t len = mr->len < scratch.iov_len ? mr->len : scratch.iov_len;
    fi_close(&mr->guarded->fid);
    struct fid_mr *fid;
    if (!tombstones || !len ||
        fi_mr_reg(fabric->domain, scratch.iov_base, len, access, 0, key, 0, &fid, NULL))
        return;
    struct fid_mr **slot = &tombstones->fids[tombstones->next++ % TOMBSTONES];
    if (*slot)
        fi_close(&(*slot)->fid);
    *slot = fid;
}

void fcx_ofi_free_tombstones(struct ofi_fabric *fabric)
{
    struct ofi_tombstones *tombstones = fabric->tombstones;
    if (!tombstones)
        return;
    for (size_t i = 0; i < TOMBSTONES && tombstones->fids[i]; i++)
        fi_close(&tombstones->fids[i]->fid);
    if (tombstones->scratch.iov_len)
        munmap(tombstones->scratch.iov_base, tombstones->scratch.iov_len);
    free(tombstones);
}
