#include "staging/area.h"

#include "core/compiler.h"

#include <string.h>

char *fcx_area_init(struct fcx_area *area, char *base, size_t room, size_t block)
{
    unsigned count = (unsigned)fcx_min(room / block, FCX_AREA_BLOCKS);
    *area = (struct fcx_area){.base = base, .block = block, .count = count, .free = count};
    return base + count * block;
}

size_t fcx_area_block_for(size_t room, size_t unit)
{
    return ((room - 1) / FCX_AREA_BLOCKS / unit + 1) * unit;
}

bool fcx_lease_take(struct fcx_lease *lease, struct fcx_area *area, unsigned *held, unsigned least,
                    unsigned most)
{
    unsigned share = !held ? area->free : area->free > *held ? (area->free - *held + 1) / 2 : 0;
    unsigned first = 0, longest = 0;
    most = most < share ? most : share;
    if (most < least)
        return false;
    for (unsigned i = 0, run = 0; i < area->count && longest < most; i++) {
        run = area->used[i] ? 0 : run + 1;
        if (run > longest) {
            longest = run;
            first = i + 1 - run;
        }
    }
    if (longest < least)
        return false;
    memset(&area->used[first], true, longest);
    area->free -= longest;
    if (held)
        *held += longest;
    *lease = (struct fcx_lease){area, held, first, longest};
    return true;
}

void fcx_lease_give(struct fcx_lease *lease)
{
    if (!lease->area)
        return;
    memset(&lease->area->used[lease->first], false, lease->blocks);
    lease->area->free += lease->blocks;
    if (lease->held)
        *lease->held -= lease->blocks;
    lease->area = NULL;
}
