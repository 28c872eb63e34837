/* An area is memory that is cut into equal blocks, and a lease is a run of them. */
#ifndef FCX_STAGING_AREA_H
#define FCX_STAGING_AREA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FCX_AREA_BLOCKS 256

struct fcx_area {
    char *base;
    size_t block;
    unsigned count, free; /* both 0 until it has memory */
    bool used[FCX_AREA_BLOCKS];
    int64_t full_since; /* when a holder found it full, or 0 if a block has come back since */
};

struct fcx_lease {
    struct fcx_area *area; /* NULL if it is none */
    unsigned *held;        /* its holder's count of blocks in the area, or NULL */
    unsigned first, blocks;
    char *spilled; /* ordinary memory in place of one block, or NULL */
};

/* Uses as much of the `room` as whole blocks cover, and returns the end of that. */
char *fcx_area_init(struct fcx_area *area, char *base, size_t room, size_t block);
/* The smallest multiple of `unit` with which an area covers all of `room`. */
size_t fcx_area_block_for(size_t room, size_t unit);

/* Takes from `least` to `most` blocks, or returns false. A holder never gets more than it leaves
 * free, so that those which stall leave room for others. */
bool fcx_lease_take(struct fcx_lease *lease, struct fcx_area *area, unsigned *held, unsigned least,
                    unsigned most);
/* For a holder that has been refused: whether it has nothing to wait for, because it holds no block
 * and none has come back for a while. Those that hold them may have stalled. */
bool fcx_area_is_stuck(struct fcx_area *area, const unsigned *held);
/* Takes `len` bytes of ordinary memory in place of one block, or returns false. */
bool fcx_lease_spill(struct fcx_lease *lease, struct fcx_area *area, unsigned *held, size_t len);
/* Does nothing if it is none. */
void fcx_lease_give(struct fcx_lease *lease);

static inline char *fcx_lease_bytes(const struct fcx_lease *lease)
{
    return lease->spilled ? lease->spilled : lease->area->base + lease->first * lease->area->block;
}

#endif
