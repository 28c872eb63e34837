/* A peer checks that a revocable registration exists before it uses the key, but the release can
 * come in between. shm would then never answer, psm2 would hang a long write, and tcp would drop
 * the connection. So the key lives on for a while, over scratch memory, and the peer learns of the
 * release from its next check. This needs a provider that takes offsets and keys of our choice. */
#include "ofi.h"

#include <stdlib.h>
#include <sys/mman.h>

/* How many later releases a key outlives. */
#define TOMBSTONES 1024
#define SMALLEST_SCRATCH ((size_t)1 << 16)

/* Each is at least twice the one before. Its pages are committed only by a late write. */
struct scratch {
    struct scratch *smaller;
    void *addr;
    size_t len;
};

struct ofi_tombstones {
    struct scratch *scratch;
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

static void *scratch_for(struct ofi_tombstones *tombstones, size_t len)
{
    struct scratch *largest = tombstones->scratch;
    if (largest && largest->len >= len)
        return largest->addr;
    size_t least = largest ? 2 * largest->len : SMALLEST_SCRATCH;
    struct scratch *scratch = malloc(sizeof(*scratch));
    if (!scratch)
        return NULL;
    *scratch = (struct scratch){.smaller = largest, .len = len > least ? len : least};
    scratch->addr = map_lazily(scratch->len);
    if (!scratch->addr) {
        free(scratch);
        return NULL;
    }
    tombstones->scratch = scratch;
    return scratch->addr;
}

void fcx_ofi_leave_tombstone(struct ofi_fabric *fabric, const struct ofi_mr *mr)
{
    uint64_t key = fi_mr_key(mr->fid);
    if (!fabric->tombstones)
        fabric->tombstones = calloc(1, sizeof(*fabric->tombstones));
    struct ofi_tombstones *tombstones = fabric->tombstones;
    void *scratch = tombstones ? scratch_for(tombstones, mr->len) : NULL;
    fi_close(&mr->fid->fid);
    struct fid_mr *fid;
    if (!scratch ||
        fi_mr_reg(fabric->domain, scratch, mr->len, mr->tombstone_access, 0, key, 0, &fid, NULL))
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
    while (tombstones->scratch) {
        struct scratch *scratch = tombstones->scratch;
        tombstones->scratch = scratch->smaller;
        munmap(scratch->addr, scratch->len);
        free(scratch);
    }
    free(tombstones);
}
